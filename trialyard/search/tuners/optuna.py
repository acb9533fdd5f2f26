"""Any of Optuna's samplers as a tuner."""

import inspect
import pkgutil
import random
from typing import Any

import numpy as np
from pydantic import Field

from trialyard.errors import InputError, did_you_mean
from trialyard.search.base import Tuner
from trialyard.search.history import History, Observation
from trialyard.search.models.cube import Axis, Cube
from trialyard.search.settings import bounded
from trialyard.spec.search import SearchSpec
from trialyard.spec.space import Point

try:
    import optuna
except ImportError as error:
    raise ImportError("Optuna is not installed. Run: pip install 'optuna>=4.0'") from error

KEY = ("tuner", "classArgs")
TRIES = 5  # Optuna may repeat a point or break a constraint; after these, a random point is used


class Optuna(Tuner):
    """Keeps a study in memory, in step with the history. Its parameters are the axes of the unit cube."""

    class Args(Tuner.Args):
        sampler: str = "TPESampler"
        sampler_args: dict[str, Any] = Field(default_factory=dict)

    args: Args

    def __init__(self, history: History, checkpoints: str = "") -> None:
        super().__init__(history, checkpoints)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._cube = Cube(self.space)
        self._names = [f"{index}:{dimension.name}" for index, dimension in enumerate(self.space.dimensions)]
        self._distributions = [_distribution(axis) for axis in self._cube.axes]
        self._start_study()

    @classmethod
    def check(cls, spec: SearchSpec) -> list[str]:
        _sampler(cls.Args.model_validate(spec.tuner.class_args), 0)
        return []

    def choose(self, rng: random.Random) -> Point | None:
        self._catch_up()
        for _ in range(TRIES):
            trial = self._study.ask()
            try:
                point = self.sampler.moved_inside(self._sample(trial))
            except ImportError as error:  # some samplers import what they need only once they need it
                raise InputError(f"it needs a package that is missing: {error}", (*KEY, "sampler")) from error
            if self.sampler.admits(point):
                self._asked[point] = trial
                return point
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return None

    def _start_study(self) -> None:
        # With the seed alone, a resumed sampler would propose its first points again.
        sampler = _sampler(self.args, self.rng().getrandbits(32))
        self._study = optuna.create_study(sampler=sampler, directions=["minimize"] * len(self.spec.objective))
        self._asked: dict[Point, Any] = {}
        self._told: set[int] = set()
        self._worst = np.full(len(self.spec.objective), -np.inf)
        self._read = 0

    def _catch_up(self) -> None:
        changes = self.history.changes
        if self._told.intersection(changes[self._read :]):  # Optuna cannot take a result back
            self._start_study()
        for index in sorted(set(changes[self._read :])):
            observation = self.history.observations[index]
            if not observation.pending and observation.point is not None:
                self._tell(observation, observation.point)
                self._told.add(index)
        self._read = len(changes)

    def _tell(self, observation: Observation, point: Point) -> None:
        values, state = None, optuna.trial.TrialState.FAIL
        if observation.losses is not None:
            losses = list(map(bounded, observation.losses))
            self._worst = np.maximum(self._worst, losses)
            # Not every sampler knows constraints, but all of them avoid the worst results.
            values = losses if observation.feasible and not observation.failed else self._worst.tolist()
            state = optuna.trial.TrialState.COMPLETE
        if point in self._asked:
            self._study.tell(self._asked.pop(point), values, state)
            return
        params, distributions = {}, {}
        parts = zip(self._names, self._distributions, self._cube.axes, point, strict=True)
        for name, distribution, axis, value in parts:
            if value is not None:
                position = axis.position(value)
                params[name] = int(axis.level(np.array(position))) if _by_level(axis) else position
                distributions[name] = distribution
        self._study.add_trial(
            optuna.trial.create_trial(state=state, values=values, params=params, distributions=distributions)
        )

    def _sample(self, trial: Any) -> Point:
        point: list[float | None] = []
        for name, axis, dimension in zip(self._names, self._cube.axes, self.space.dimensions, strict=True):
            if dimension.parent and point[dimension.parent[0]] != dimension.parent[1]:
                point.append(None)
            elif not axis.ordered:
                point.append(trial.suggest_categorical(name, range(len(axis.levels))))
            elif _by_level(axis):
                point.append(axis.value(axis.levels[trial.suggest_int(name, 0, len(axis.levels) - 1)]))
            else:
                point.append(axis.value(trial.suggest_float(name, 0, 1)))
        return tuple(point)


def _by_level(axis: Axis) -> bool:
    """Values that are evenly spaced are numbered. Others, as on a log scale, are rounded from a position."""
    return len(axis.levels) > 0 and bool(np.allclose(np.diff(axis.levels, n=2), 0))


def _distribution(axis: Axis) -> Any:
    if not axis.ordered:
        return optuna.distributions.CategoricalDistribution(range(len(axis.levels)))
    if _by_level(axis):
        return optuna.distributions.IntDistribution(0, len(axis.levels) - 1)
    return optuna.distributions.FloatDistribution(0, 1)


def _sampler(args: Optuna.Args, seed: int) -> Any:
    kind = _sampler_class(args.sampler)
    seeded = {"seed": seed} if "seed" in inspect.signature(kind).parameters else {}
    try:
        return kind(**(seeded | args.sampler_args))
    except (TypeError, ValueError, ImportError) as error:
        raise InputError(f"{kind.__name__} cannot be built: {error}", (*KEY, "sampler_args")) from error


def _sampler_class(name: str) -> Any:
    key = (*KEY, "sampler")
    if "." in name:
        try:
            kind = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot import '{name}': {error}", key) from error
    else:
        own = [n for n in optuna.samplers.__all__ if n.endswith("Sampler") and not n.startswith("Base")]
        found = [n for n in own if name.lower() in (n.lower(), n.lower().removesuffix("sampler"))]
        if not found:
            raise InputError(f"Optuna has no sampler '{name}'.{did_you_mean(name, own)}", key)
        kind = getattr(optuna.samplers, found[0])
    if not isinstance(kind, type) or not issubclass(kind, optuna.samplers.BaseSampler):
        raise InputError(f"'{name}' is not an Optuna sampler.", key)
    if issubclass(kind, optuna.samplers.GridSampler | optuna.samplers.BruteForceSampler):
        raise InputError(f"{kind.__name__} must end the study itself. Use the tuner GridSearch.", key)
    return kind
