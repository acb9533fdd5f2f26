"""Objectives whose truth is known, and searches of them, for honesty.py."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from trialyard.search.source import Source, resolve
from trialyard.spec.records import Params, Proposal, State, Trial
from trialyard.spec.search import SearchSpec
from trialyard.spec.space import Space


@dataclass(frozen=True)
class Problem:
    space: dict[str, Any]
    loss: Callable[[Params], float]
    is_rough: bool = False

    @cached_property
    def gap(self) -> float:
        """Between the median setting and one that only 1% beat."""
        rng, space = random.Random(0), Space(self.space)
        losses = sorted(self.loss(space.params(_random_point(space, rng))) for _ in range(1000))
        return losses[500] - losses[10]


def _of(kind: str, *value: Any) -> dict[str, Any]:
    return {"_type": kind, "_value": list(value)}


def _on_cube(width: int, loss: Callable[[list[float]], float], is_rough: bool = False) -> Problem:
    """`loss` gets each parameter's distance from a point inside the cube."""
    space = {f"x{i}": _of("uniform", 0, 1) for i in range(width)}
    return Problem(space, lambda p: loss([p[f"x{i}"] - 0.3 - 0.4 * i / width for i in range(width)]), is_rough)


def _network(p: Params) -> float:
    optimizer = p["optimizer"]
    loss = 0.3 + 0.08 * (math.log10(p["lr"]) + 3) ** 2 + 0.5 * (p["dropout"] - 0.2) ** 2 + 0.01 * (p["layers"] - 4) ** 2
    return float(loss + (0.25 + 0.45 * (0.99 - optimizer["momentum"]) if optimizer["_name"] == "sgd" else 0))


def _cliff(x: list[float]) -> float:
    """Training diverges just beyond the best learning rate."""
    return 2.3 if x[0] > 0.35 else 0.5 - x[0] + x[1] ** 2 + 0.3 * x[2] ** 2


_NETWORK = {
    "lr": _of("loguniform", 1e-5, 1e-1),
    "dropout": _of("uniform", 0, 0.6),
    "layers": _of("randint", 1, 7),
    "optimizer": _of("choice", {"_name": "adam"}, {"_name": "sgd", "momentum": _of("uniform", 0, 0.99)}),
}
PROBLEMS = {
    "bowl": _on_cube(3, lambda x: sum(v * v * 2**i for i, v in enumerate(x))),
    "valley": _on_cube(2, lambda x: 20 * (x[1] - x[0] - 2 * x[0] ** 2) ** 2 + x[0] ** 2),
    "few of eight": _on_cube(8, lambda x: 1 - math.exp(-6 * x[0] ** 2 - 3 * x[4] ** 2) + 0.3 * x[7] ** 2),
    "network": Problem(_NETWORK, _network),
    "cusp": _on_cube(4, lambda x: sum(abs(v) ** 0.5 / (i + 1) for i, v in enumerate(x)), True),
    "stairs": _on_cube(3, lambda x: sum(abs(round(8 * v)) / (i + 1) for i, v in enumerate(x)), True),
    "cliff": _on_cube(3, _cliff, True),
    "ripples": _on_cube(2, lambda x: sum(4 * v * v - 0.1 * math.cos(40 * v) for v in x), True),
}


def cut_short(problem: Problem) -> Problem:
    """With its first range ending below the optimum."""
    name = next(iter(problem.space))
    shorter = _of("loguniform", 1e-6, 1e-4) if name == "lr" else _of("uniform", 0, 0.15)
    return replace(problem, space=problem.space | {name: shorter})


def searched(
    problem: Problem, tuner: str, count: int, noise: float, seed: int, repeats: int = 1
) -> tuple[SearchSpec, list[Trial]]:
    """`noise` is the standard deviation of a result, as a share of the problem's `gap`."""
    given = {"searchSpace": problem.space, "objective": [{"mode": "minimize"}], "tuner": {"name": tuner}}
    spec = resolve(SearchSpec.model_validate(given | {"seed": seed, "repeats": repeats}))[0]
    rng, source = random.Random(seed), Source(spec)
    trials: list[Trial] = []
    while len(trials) < count and isinstance(proposal := source.suggest(), Proposal):
        trial = Trial(f"t{len(trials)}", len(trials), proposal.params, repeat=proposal.repeat, tag=proposal.tag)
        value = problem.loss(trial.params) + rng.gauss(0, noise * problem.gap)
        trials.append(replace(trial, state=State.SUCCEEDED, values=(value,)))
        source.observe(trials[-1])
    return spec, trials


def true_shares(problem: Problem) -> dict[str, float]:
    """Each parameter's total effect, by Jansen's estimator on the objective itself."""
    rng, space = random.Random(0), Space(problem.space)
    effects = dict.fromkeys((dimension.name for dimension in space.dimensions), 0.0)
    for _ in range(4000):
        base, other = _random_point(space, rng), _random_point(space, rng)
        before = problem.loss(space.params(base))
        for index, dimension in enumerate(space.dimensions):
            redrawn = [*base[:index], other[index], *base[index + 1 :]]
            effects[dimension.name] += (problem.loss(space.params(redrawn)) - before) ** 2
    return {name: effect / sum(effects.values()) for name, effect in effects.items()}


def _random_point(space: Space, rng: random.Random) -> list[float | None]:
    return [dimension.domain.quantile(rng.random()) for dimension in space.dimensions]
