"""Estimates when a run will end, from how long its recent trials took and how many of them ran at once."""

import bisect
import itertools
import math
import statistics
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trialyard.spec.records import State, Trial

RECENT = 50  # The durations of this many trials count. A search moves on, and its first trials say little later.
OVERDUE = 0.25  # A trial that has outlasted all of them is given this share of its time again.
MEMORY_TRIALS, MEMORY_S = 3, 10.0  # How many ran at once is averaged over the longer of these two times.
STALLED_S = 10.0  # When no trial has run for this long, nobody knows when the next will.


class Outlook(NamedTuple):
    """What is still to be done."""

    to_start: float  # how many trials; infinite if only time limits them
    budget_s: float  # for how much longer trials may start; infinite without a time budget
    concurrency: int
    longest_s: float  # a trial's time limit
    may_end_sooner: bool


class TimeLeft:
    def __init__(self, earlier: Iterable[Trial]) -> None:
        self._durations: deque[float] = deque(maxlen=RECENT)
        self._last: tuple[float, float] | None = None  # the time of the last estimate, and the trial time by then
        self._ran_at = -math.inf
        # The trial time that was gained, and the time that this took. Older parts of both fade.
        self._gained_s = self._passed_s = 0.0
        self._concurrency = self._most_at_once = 0
        for trial in earlier:
            self.record(trial)

    def record(self, trial: Trial) -> None:
        """Trials that failed or were stopped early count too, as some of those to come will do the same."""
        if trial.started and trial.ended and not (trial.state.is_open or trial.state is State.CANCELLED or trial.lost):
            self._durations.append(max(trial.ended - trial.started, 1e-4))

    def estimate(self, now: float, trial_s: float, running_s: Sequence[float], outlook: Outlook) -> float | None:
        """`trial_s` is the time that all attempts have run, and `running_s` that of each one that still does."""
        self._follow(now, trial_s, len(running_s), outlook.concurrency)
        if not self._durations or now - self._ran_at > STALLED_S:
            # With a budget of trials as well, the time budget may be far beyond the end.
            is_timed = math.isinf(outlook.to_start) and 0 < outlook.budget_s < math.inf
            return outlook.budget_s if is_timed else None
        to_go = self._to_go(running_s, outlook.longest_s)
        last_running = max(to_go, default=0.0)
        if not outlook.to_start or outlook.budget_s <= 0:
            return last_running if to_go else None
        # Short trials are the first to end, so those that still run belong in the mean.
        usual = (sum(self._durations) + sum(running_s) + sum(to_go)) / (len(self._durations) + len(to_go))
        at_once = self._gained_s / self._passed_s if self._gained_s > 0 else max(len(to_go), 1)
        slots = min(outlook.concurrency, max(len(to_go), math.ceil(at_once - 0.1), 1))
        # A slot also spends time between its trials, as it waits for the tuner or for a machine.
        cycle = usual * max(1.0, slots / at_once)
        free_at = sorted([*to_go, *[0.0] * slots], reverse=True)[:slots][::-1]
        # When the time is up, running trials finish. The last of them has most of its way to go.
        by_time = outlook.budget_s + usual * slots / (slots + 1) * (free_at[0] < outlook.budget_s)
        by_count = _last_end(free_at, outlook.to_start, cycle)
        left = max(last_running, min(by_time, by_count))
        return left if math.isfinite(left) else None

    def _follow(self, now: float, trial_s: float, running: int, concurrency: int) -> None:
        then, before_s = self._last or (now, trial_s)
        self._last = now, trial_s
        if running or trial_s > before_s:
            self._ran_at = now
        if concurrency != self._concurrency or running > self._most_at_once or now - self._ran_at > STALLED_S:
            # The time before there was this much room says nothing of the time to come.
            self._concurrency, self._most_at_once = concurrency, running
            self._gained_s = self._passed_s = 0.0
        elif self._ran_at > -math.inf and now > then:
            memory_s = max(MEMORY_S, MEMORY_TRIALS * statistics.fmean(self._durations or [0]))
            kept = math.exp((then - now) / memory_s)
            # A resumed manager hears all at once of the trials that ran without it.
            gained_s = min(max(trial_s - before_s, 0.0), 2 * concurrency * (now - then))
            self._gained_s = kept * self._gained_s + gained_s
            self._passed_s = kept * self._passed_s + now - then

    def _to_go(self, running_s: Sequence[float], longest_s: float) -> list[float]:
        """Each running trial is taken to last as long as the mean of the trials that lasted longer than it has."""
        durations = sorted(self._durations)
        sums = [0.0, *itertools.accumulate(durations)]
        found = []
        for seconds in running_s:
            shorter = bisect.bisect_right(durations, seconds)
            longer = len(durations) - shorter
            end = (sums[-1] - sums[shorter]) / longer if longer else seconds * (1 + OVERDUE)
            found.append(max(0.0, min(end, longest_s) - seconds))
        return found


def _last_end(free_at: Sequence[float], count: float, cycle: float) -> float:
    """When the last of `count` more trials ends, if the slots take them in turn. `free_at` is in rising order."""
    if math.isinf(count):
        return math.inf
    rounds, extra = divmod(int(count), len(free_at))
    # Where one slot is held up for long, the others do its share.
    evenly = (sum(free_at) + count * cycle) / len(free_at) + cycle * (1 - 1 / len(free_at))
    return min(evenly, max(free + cycle * (rounds + (slot < extra)) for slot, free in enumerate(free_at)))
