"""Which settings of a search are worth racing."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from trialyard.errors import InputError
from trialyard.search.estimates import estimate
from trialyard.search.history import History, Observation
from trialyard.search.models.forecast import Forecaster
from trialyard.search.tuners.hyperband import BUDGET
from trialyard.search.tuners.pbt import SAVE
from trialyard.spec.records import Params, State, Trial
from trialyard.spec.search import SearchSpec

MODELLED_BEST, MODELLED_OTHERS = 110, 40
HOPE = 2  # A stopped trial might have won if it is this many errors of its forecast from the leaders.


class Candidates:
    """Each is given as the number of its first trial with a result. Raises InputError if there is nothing to race."""

    def __init__(self, spec: SearchSpec, trials: Sequence[Trial]) -> None:
        self._spec = spec
        self._history = History(spec, trials)
        self._ranked = self._history.ranked()
        if not self._ranked:
            raise InputError("No trial ranks yet, so there is nothing to confirm.")
        if SAVE in self._ranked[0].params:
            raise InputError(
                "A result of PBT comes from a chain of checkpoints and not from one setting, so it cannot be run "
                "again on another seed. To check it, run the experiment again with another `seed`, and compare the two."
            )
        budgets = [trial.params[BUDGET] for trial in trials if "rung" in trial.tag]
        self.full_budget: Params = {BUDGET: max(budgets)} if budgets else {}

    def baseline(self) -> int | None:
        """The defaults, or else the first starting point, if the search has tried it. It races even if it failed."""
        spec = self._spec
        try:
            point = spec.space.complete(spec.defaults, ()) if spec.defaults else spec.first_point
        except InputError:  # An imported experiment's starting points were never checked against its space.
            return None
        tried = [o for o in self._history.observations if point is not None and o.point == point]
        tried = [o for o in tried if not all(trial.excluded for trial in o.runs)]
        return _number(max(tried, key=self._training)) if tried else None

    def leading(self, count: int, without: Collection[int] = ()) -> list[int]:
        """The best as reported, those that the model expects most of, and stopped trials that might have won."""
        distinct: dict[str, Observation] = {}
        for o in sorted(self._ranked, key=self._training, reverse=True):
            distinct.setdefault(repr(o.params | self.full_budget), o)
        ranked = [o for o in distinct.values() if not any(trial.sequence in without for trial in o.runs)]
        ranked = [o for o in ranked if not o.failed] or ranked
        if not ranked:
            return []
        if len(self._spec.objective) > 1:
            order = [*_spread_out(self._history.front(ranked), count), *ranked]
        elif self.full_budget:
            order = ranked
        else:  # The two orders take turns, as a report may be lucky and the model may be wrong.
            order = list(chain.from_iterable(zip(ranked, self._by_expectation(ranked), strict=True)))
        chosen = list(dict.fromkeys(order))[:count]
        stopped = self._might_have_won(chosen, without)[: (count + 1) // 3]
        return list(map(_number, chosen[: count - len(stopped)] + stopped))

    def _training(self, o: Observation) -> float:
        """Under Hyperband, a value from a lower rung does not compare with one from a higher."""
        return float(o.params.get(BUDGET, 0)) if self.full_budget else 0

    def _by_expectation(self, ranked: Sequence[Observation]) -> list[Observation]:
        """The model sees the best settings and an even sample of the others."""
        known = [o for o in self._history.best_first(self._history.observations) if o.point is not None]
        others = known[MODELLED_BEST:]
        modelled = known[:MODELLED_BEST] + others[:: len(others) // MODELLED_OTHERS + 1]
        estimates = estimate(self._history, modelled, self._forecasts)
        expected = dict(zip(modelled, estimates.mean, strict=True)) if estimates else {}
        return sorted(ranked, key=lambda o: expected.get(o, np.inf))

    @cached_property
    def _forecasts(self) -> dict[int, tuple[float, float]]:
        """By the index of each stopped trial's observation, the loss that it would have ended at, and its error."""
        if not self._spec.assessor:
            return {}
        forecaster = Forecaster(self._history)
        forecaster.catch_up()
        return forecaster.stopped

    def _might_have_won(self, chosen: Sequence[Observation], without: Collection[int]) -> list[Observation]:
        """Other trials that were stopped early, and whose curves could have ended among the chosen. Likeliest first."""
        ends = [o.losses[0] for o in chosen if o.losses and not _was_stopped(o)]
        if not ends:
            return []
        hopes = {}
        for index, (end, error) in self._forecasts.items():
            o = self._history.observations[index]
            # It may have been stopped before it measured what a metric constraint asks for.
            is_feasible = o.feasible or not any(margin > 0 for margin in o.margins)
            if _was_stopped(o) and is_feasible and o not in chosen and _number(o) not in without:
                hopes[o] = end - HOPE * error
        return sorted((o for o in hopes if hopes[o] <= np.median(ends)), key=hopes.__getitem__)


def _number(o: Observation) -> int:
    return (o.counted or [trial for trial in o.runs if not trial.excluded])[0].sequence


def _was_stopped(o: Observation) -> bool:
    return any(trial.state is State.EARLY_STOPPED for trial in o.counted)


def _spread_out(front: Sequence[Observation], count: int) -> list[Observation]:
    """Members from all along a Pareto front, with both of its ends."""
    return [front[round(place)] for place in np.linspace(0, len(front) - 1, min(count, len(front)))]
