"""Auto as a sampler for Optuna: `optuna.create_study(sampler=trialyard.optuna.Sampler(seed=0))`."""

import numbers
import random
import threading
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

try:
    from optuna import Study
except ImportError as error:
    raise ImportError("Optuna is not installed. Run: pip install 'optuna>=4.0'") from error
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.samplers._base import _process_constraints_after_trial
from optuna.trial import FrozenTrial, TrialState

from trialyard.errors import InputError
from trialyard.optuna.planner import Planner

__all__ = ["Sampler"]


class Sampler(BaseSampler):
    """Proposes a study's trials with Auto, Trialyard's default tuner. All that it knows it reads from the study.

    With a `seed`, a study that runs one trial at a time is repeatable. Workers that share a study may have the same
    seed. `constraints_func` is as in Optuna's samplers: a trial is feasible if none of its values is above 0.
    """

    def __init__(
        self, seed: int | None = None, *, constraints_func: Callable[[FrozenTrial], Sequence[float]] | None = None
    ) -> None:
        if seed is not None and (not isinstance(seed, numbers.Integral) or seed < 0):
            raise InputError(f"expected a whole number from 0 up, or None, not {seed!r}.", ("seed",))
        self._seed = _any_seed() if seed is None else int(seed)
        self._constraints_func = constraints_func
        self._lock = threading.Lock()
        self._planners: WeakKeyDictionary[Study, Planner] = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {"seed": self._seed, "constraints_func": self._constraints_func}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Sampler.__init__(self, **state)

    def reseed_rng(self) -> None:
        self._seed = _any_seed()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Empty, although all parameters are modelled together.

        Optuna then calls `sample_independent` for each, which so learns when a trial departs from its plan.
        """
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {name: self.sample_independent(study, trial, name, one) for name, one in search_space.items()}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        study = _whole(study)
        with self._lock:
            if study not in self._planners:
                self._planners[study] = Planner(study.directions, self._seed)
            return self._planners[study].value(study, trial, param_name, param_distribution, self._seed)

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        with self._lock:
            if planner := self._planners.get(_whole(study)):
                planner.end(trial)
        if self._constraints_func:
            _process_constraints_after_trial(self._constraints_func, study, trial, state)


def _whole(study: Study) -> Study:
    """HyperbandPruner shows a sampler one bracket of the study. Auto forecasts pruned trials, so it can use all."""
    whole: Study = getattr(study, "_study", study)
    return whole


def _any_seed() -> int:
    return random.SystemRandom().randrange(2**31)
