"""Where a race stands. It follows from the confirming runs alone, and is worked out anew after each of them.

So a candidate that was dropped comes back by itself if the one that had beaten it fails or is excluded.
"""

import itertools
import json
import math
import statistics
import zlib
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from functools import cached_property

from trialyard.search import settings
from trialyard.search.confirming import intervals
from trialyard.search.confirming.intervals import Interval, Noise
from trialyard.search.settings import Outcome
from trialyard.spec.constraints import Constraint
from trialyard.spec.records import State, Trial
from trialyard.spec.search import SearchSpec

MIN_RUNS = 3  # Nothing is decided on fewer seeds.
MIN_FAILURES = 2  # One failure may be a passing fault.
# So many values must have come again before the seed is taken to change nothing. Coarse ones also do so by chance.
SAME_VALUES, SAME_COARSE_VALUES = 2, 12
CLOSE = 0.5  # A difference does not matter below this share of a run's standard deviation.
WILD = 5  # A candidate that scatters this many times as much as the usual one says nothing of the others' noise.
BEYOND_LUCK = 3  # in standard deviations of a run


class Status(StrEnum):
    LEADING = "leading"
    OPEN = "open"  # It cannot be told from the leader yet.
    CLOSE = "close"  # It is too close to the leader to matter.
    TRADE_OFF = "trade_off"  # With several objectives, it is known how it compares with each of the others.
    BEHIND = "behind"
    UNSTABLE = "unstable"
    INFEASIBLE = "infeasible"
    EXCLUDED = "excluded"


def goal_of(spec: SearchSpec) -> int:
    """Stands for what makes a setting the best. A race counts only under the goal that it was run for."""
    objectives = [(objective.metric, objective.sign, objective.use) for objective in spec.objective]
    return zlib.crc32(json.dumps([objectives, spec.metric_constraints]).encode())


def latest_runs(spec: SearchSpec, runs: Sequence[Trial]) -> list[Trial]:
    """Those of an experiment's confirming runs that count: the latest race's, unless the goal has changed since."""
    latest, goal = max((run.tag["race"] for run in runs), default=0), goal_of(spec)
    return [run for run in runs if run.tag["race"] == latest and run.tag["goal"] == goal]


class Entrant:
    """A candidate and its fresh runs. `number` is that of its trial in the search, which is `origin`."""

    def __init__(self, spec: SearchSpec, number: int, origin: Trial | None, runs: Sequence[Trial]) -> None:
        self.number, self.origin, self.runs = number, origin, runs
        self.is_excluded = bool(origin and origin.excluded)
        outcomes = list(map(settings.outcome_of, runs))
        self.failed, self.running = outcomes.count(Outcome.FAILURE), outcomes.count(Outcome.OPEN)
        self.results = settings.results_among(runs)
        self.is_stable = not settings.instability(len(self.results), self.failed)
        # For each objective, the loss by seed.
        self.losses = [
            {run.repeat: goal.sign * settings.bounded(run.values[index]) for run in self.results if run.values}
            for index, goal in enumerate(spec.objective)
        ]
        self._constraints = list(map(Constraint, spec.metric_constraints))
        self.is_feasible = not self.results or self._meets_constraints(self.results)

    @property
    def may_win(self) -> bool:
        return bool(self.results) and self.is_stable and self.is_feasible and not self.is_excluded

    @property
    def is_out(self) -> bool:
        """It gets no more runs, whatever the others do."""
        if self.is_excluded or (self.failed >= MIN_FAILURES and not self.is_stable):
            return True
        if not self.results:  # Its runs are skipped if the command now needs a parameter that it lacks.
            return sum(run.state is State.SKIPPED for run in self.runs) >= MIN_FAILURES
        return len(self.results) >= MIN_RUNS and not any(self._meets_constraints([run]) for run in self.results)

    @property
    def matches_origin(self) -> bool | None:
        """Whether its first fresh result is the one that the search got. None if the two do not compare."""
        origin, first = self.origin, next(iter(self.results), None)
        if not (first and origin and origin.state is State.SUCCEEDED and origin.params == first.params):
            return None
        return origin.values == first.values

    def sample(self, objective: int) -> list[float]:
        return list(self.losses[objective].values())

    def minus(self, other: "Entrant", objective: int) -> list[float]:
        """Its loss less the other's, on each seed that both have a result for."""
        theirs = other.losses[objective]
        return [loss - theirs[seed] for seed, loss in self.losses[objective].items() if seed in theirs]

    def _meets_constraints(self, runs: Sequence[Trial]) -> bool:
        if not self._constraints:
            return True
        return all(met for met, _ in settings.checked(self._constraints, runs[0].params, [r.metrics for r in runs]))


class _Scatter:
    """How one objective varies from run to run."""

    def __init__(self, entrants: Sequence[Entrant], objective: int) -> None:
        deviations = {one: settings.spread(one.sample(objective)) or 0.0 for one in entrants}
        self.has_varied = any(deviations.values())
        limit = WILD * statistics.median_low([x for x in deviations.values() if x] or [0])
        usual = [one for one in entrants if deviations[one] <= limit]
        self.of_run = Noise.of(one.sample(objective) for one in usual)
        self.step = intervals.coarse_step([loss for one in entrants for loss in one.sample(objective)])
        # A few runs of a coarse metric often agree by chance, and would seem to have no noise.
        self.least_variance = (self.step or 0) ** 2 / 4 if self.has_varied else 0.0
        # Each candidate is in several pairs, so these have fewer degrees of freedom than they seem to.
        pairs = Noise.of(a.minus(b, objective) for a, b in itertools.combinations(usual, 2))
        self.of_difference = Noise(pairs.variance, 2 * pairs.degrees // max(len(usual), 2))


class Race:
    """`origins` has the search's trial of each candidate, by its number. It is None where that is not at hand.

    `margin` is the difference in the first objective that is too small to matter, if the user has named one.
    """

    def __init__(
        self, spec: SearchSpec, origins: Mapping[int, Trial | None], runs: Iterable[Trial], margin: float | None = None
    ) -> None:
        self._objectives = range(len(spec.objective))
        self._margin = margin
        self.runs = list(runs)
        self.entrants = [
            Entrant(spec, number, origin, [run for run in self.runs if run.confirms == number])
            for number, origin in origins.items()
        ]
        self._measured = [one for one in self.entrants if one.results and not one.is_excluded]
        self._scatter = [_Scatter(self._measured, objective) for objective in self._objectives]
        self.has_varied = any(scatter.has_varied for scatter in self._scatter)
        self._differences: dict[tuple[int, int, int], Interval] = {}

    @cached_property
    def ignores_seed(self) -> bool:
        """Whether every candidate gives one value, whatever the seed."""
        running = [one for one in self.entrants if not one.is_out]
        if self.has_varied or not all(one.results and one.is_stable for one in running):
            return False
        # A value that differs from the search's may be due to the seed, or to a change of the code.
        if any(one.matches_origin is False and len(one.results) == 1 for one in running):
            return False
        same = sum(len(one.results) - 1 + bool(one.matches_origin) for one in running)
        is_coarse = all(scatter.step is not None for scatter in self._scatter)
        return same >= (SAME_COARSE_VALUES if is_coarse else SAME_VALUES)

    @property
    def seems_random(self) -> bool:
        return self.has_varied or any(one.matches_origin is False for one in self.entrants)

    @property
    def counts(self) -> bool:
        """Whether there are enough fresh results for the ranking to go by them. One each is no better than before."""
        twice = sum(len(one.results) >= 2 for one in self._measured)
        return self.ignores_seed or twice >= (2 if sum(not one.is_out for one in self.entrants) > 1 else 1)

    @cached_property
    def leaders(self) -> list[Entrant]:
        """Those that may win and are not clearly behind, best first. They are compared on the seeds that they share."""
        able = [one for one in self.entrants if one.may_win]
        left = [one for one in able if not any(self._beats(other, one) for other in able)] or able
        if not left:
            return []
        longest = max(left, key=lambda one: (len(one.results), -one.number))

        def order(one: Entrant) -> tuple[float, ...]:
            has_just_joined = not self.ignores_seed and 2 * len(one.results) <= len(longest.results)
            gaps = (self.difference(one, longest, objective).mean for objective in self._objectives)
            return has_just_joined, *gaps, one.number

        return sorted(left, key=order)

    @cached_property
    def statuses(self) -> dict[Entrant, Status]:
        return {one: self._status(one) for one in self.entrants}

    @cached_property
    def undecided(self) -> list[Entrant]:
        """Those that need more runs. The race is over when there are none."""
        if self.ignores_seed:
            return []
        doubtful = [one for one in self.entrants if not one.is_out and self.statuses[one] is not Status.BEHIND]
        settled = (Status.LEADING, Status.CLOSE, Status.TRADE_OFF)
        found = [one for one in doubtful if self.statuses[one] not in settled]
        if self.leaders:
            leader, is_alone = self.leaders[0], len(self.entrants) == 1
            if found or is_alone or len(leader.results) < MIN_RUNS:
                found.append(leader)
        return sorted(found, key=self.entrants.index)

    def mean(self, one: Entrant, objective: int) -> Interval:
        """Of its losses."""
        sample, scatter = one.sample(objective), self._scatter[objective]
        if self.ignores_seed:
            return Interval(sample[0], sample[0], sample[0])
        if not self.has_varied:
            return Interval(sample[0], -math.inf, math.inf)
        return intervals.of_mean(sample, scatter.of_run, scatter.least_variance, len(self._measured))

    def difference(self, one: Entrant, other: Entrant, objective: int) -> Interval:
        """By how much it is behind the other. Both have results."""
        key = one.number, other.number, objective
        if key not in self._differences:
            self._differences[key] = self._difference(one, other, objective)
        return self._differences[key]

    def margin(self, objective: int) -> float:
        """A difference below this is too small to matter."""
        if objective == 0 and self._margin is not None:
            return self._margin
        return CLOSE * math.sqrt(self._scatter[objective].of_run.variance)

    @property
    def loss_to_overtake(self) -> float:
        """What a setting that is found later must report to pass the leader, which luck alone would hardly give."""
        sample = self.leaders[0].sample(0)
        deviation = max(settings.spread(sample) or 0, math.sqrt(self._scatter[0].of_run.variance))
        return settings.mean(sample) - BEYOND_LUCK * deviation * math.sqrt(1 + 1 / len(sample))

    def _difference(self, one: Entrant, other: Entrant, objective: int) -> Interval:
        sample, scatter = one.minus(other, objective), self._scatter[objective]
        if len(sample) >= MIN_RUNS and self.has_varied:
            least_variance = 2 * scatter.least_variance
            return intervals.of_difference(sample, scatter.of_difference, least_variance, len(self._measured))
        gap = settings.mean(sample or [settings.mean(one.sample(objective)) - settings.mean(other.sample(objective))])
        return Interval(gap, gap, gap) if self.ignores_seed else Interval(gap, -math.inf, math.inf)

    def _beats(self, one: Entrant, other: Entrant) -> bool:
        """Whether it is clearly ahead in some objective, and clearly not behind in any."""
        if one is other or not other.results:
            return False
        lows = [self.difference(other, one, objective).low for objective in self._objectives]
        return min(lows) >= 0 and max(lows) > 0

    def _is_close(self, one: Entrant, other: Entrant, objective: int) -> bool:
        gap = self.difference(one, other, objective)
        return max(-gap.low, gap.high) <= self.margin(objective)

    def _is_known(self, one: Entrant, other: Entrant, objective: int) -> bool:
        gap = self.difference(one, other, objective)
        return gap.low > 0 or gap.high < 0 or self._is_close(one, other, objective)

    def _status(self, one: Entrant) -> Status:
        if one.is_excluded:
            return Status.EXCLUDED
        if one in self.leaders[:1]:
            return Status.LEADING
        rivals = self.leaders if len(self._objectives) > 1 else self.leaders[:1]
        if any(self._beats(rival, one) for rival in rivals) and not one.is_out:
            return Status.BEHIND
        if not (one.is_stable and one.is_feasible):
            return Status.INFEASIBLE if one.is_stable else Status.UNSTABLE
        if not one.results:
            return Status.OPEN
        if all(self._is_close(one, self.leaders[0], objective) for objective in self._objectives):
            return Status.CLOSE
        pairs = itertools.product((other for other in self.leaders if other is not one), self._objectives)
        is_known = (
            len(self._objectives) > 1 and one in self.leaders and all(self._is_known(one, *pair) for pair in pairs)
        )
        return Status.TRADE_OFF if is_known else Status.OPEN
