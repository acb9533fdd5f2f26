"""One run of the search benchmark: a tuner on a problem under some conditions, and its cached result."""

import json
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from problems import SCALES, Params, Problem
from search_tuners import contestant


@dataclass(frozen=True)
class Conditions:
    trials: int = 100
    at_once: int = 1
    noise: float = 0  # the standard deviation, in units of regret
    failing: bool = False


CONDITIONS = {
    "plain": Conditions(),
    "parallel": Conditions(at_once=8),
    "noisy": Conditions(noise=0.5),
    "failing": Conditions(failing=True),
    "long": Conditions(trials=500),
}


def run(tuner: str, problem: Problem, conditions: Conditions, seed: int) -> list[float]:
    """After each trial, the true loss of the trial that has reported the lowest so far."""
    rng = random.Random(f"{problem.name} {seed}")
    fails = _failing_region(problem.space, rng)
    optimum, by_chance = SCALES[problem.name] if conditions.noise else (0, 0)
    search = contestant(tuner, problem.space, seed)
    running: list[tuple[float, Any, Params]] = []
    now, best = 0.0, (math.inf, math.inf)
    losses: list[float] = []
    while len(losses) < conditions.trials:
        while len(running) < min(conditions.at_once, conditions.trials - len(losses)):
            running.append((now + rng.uniform(0.5, 1.5), *search.ask()))
        running.sort(key=lambda entry: entry[0])
        now, handle, params = running.pop(0)
        noise = rng.gauss(0, conditions.noise * (by_chance - optimum))
        if conditions.failing and fails(params):
            search.tell(handle, None)
        else:
            loss = problem.evaluate(params)
            search.tell(handle, loss + noise)
            best = min(best, (loss + noise, loss))
        losses.append(best[1])
    return losses


def cached(folder: Path, name: str, compute: Callable[[], Any]) -> Any:
    path = folder / f"{name}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        aside = path.with_suffix(".part")
        aside.write_text(json.dumps(compute()))
        aside.replace(path)
    return json.loads(path.read_text())


def _failing_region(space: Params, rng: random.Random) -> Callable[[Params], bool]:
    """A corner of two of the parameters, about 30% of the space: as when a large batch meets a wide layer."""
    names = rng.sample([name for name, node in space.items() if not isinstance(node["_value"][0], dict)], 2)
    flips = {name: rng.random() < 0.5 for name in names}
    return lambda p: sum(abs(flip - _position(space[name], p[name])) for name, flip in flips.items()) > 1.225


def _position(node: Params, value: Any) -> float:
    """Where a value lies in its range, from 0 to 1."""
    kind, bounds = node["_type"], node["_value"]
    if kind == "choice":
        return float((bounds.index(value) + 0.5) / len(bounds))
    if kind == "loguniform":
        return math.log(value / bounds[0]) / math.log(bounds[1] / bounds[0])
    return float((value + 0.5 * (kind == "randint") - bounds[0]) / (bounds[1] - bounds[0]))
