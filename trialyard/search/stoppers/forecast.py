"""Stops a trial once even a hopeful forecast of its end is no gain on the best.

The forecast is that the trial gains as much as the best trial still gained from the same report. A margin allows
for a trial that is improving faster, that is noisy, or that has only just begun. Nothing is fitted: a search has
few whole curves to learn from, and the trial that wins is the one least like them.
"""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Sequence

from pydantic import Field, NonNegativeFloat

from trialyard.search.base import Stopper
from trialyard.search.best_curves import Best, BestCurves, last_finite
from trialyard.search.history import History
from trialyard.spec.records import State, Trial

# Shares of a full trial. Before the first a slow starter looks like a failure; after the second, the little
# that stopping saves is not worth the final report.
EARLIEST, LATEST = 0.06, 0.85

# The parts of the margin, for each unit of `caution`.
PACE = 0.375  # of what the trial would gain if it kept its recent pace
NOISE = 1.5  # times its mean setback from one report to the next
LAG = 0.02  # of what the best trial gained from half as many reports on
SURPRISE = 0.01  # of all that the best trial gained


class Forecast(Stopper):
    class Args(Stopper.Args):
        start_step: int | None = Field(None, ge=2)
        caution: NonNegativeFloat = 2.0
        min_gain: NonNegativeFloat = 0.0

    args: Args

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._best = BestCurves(history)
        self._lengths: dict[int, int] = {}  # of the trials that ran to their end, by sequence number
        self._length_counts: Counter[int] = Counter()
        self._last_losses: dict[int, float] = {}  # of all trials with a result

    def record(self, trial: Trial, curve: Sequence[float]) -> None:
        self._last_losses.pop(trial.sequence, None)
        if length := self._lengths.pop(trial.sequence, None):
            self._length_counts -= Counter([length])
        if trial.values and not trial.state.is_open and math.isfinite(last_finite(curve)):
            self._last_losses[trial.sequence] = last_finite(curve)
            if trial.state is not State.EARLY_STOPPED:
                self._lengths[trial.sequence] = len(curve)
                self._length_counts[len(curve)] += 1

    def judge(self, trial: Trial, curve: Sequence[float], judged: int) -> str | None:
        step, longest = len(curve), max(self._length_counts, default=0)
        start = self.args.start_step or max(2, round(EARLIEST * longest))
        if not start <= step <= LATEST * longest or not (best := self._best.find()):
            return None
        level = _level(curve, step)
        if math.isinf(level):
            return f"its value after {step} reports is not a finite number"
        if math.isinf(curve[-1]) and math.isfinite(curve[-2]):
            return None  # One report that is no number may be a passing fault, so the next one decides.
        # With repeats, it is enough that the trial may match one of the best setting's.
        rival = list(filter(math.isfinite, max(best.curves, key=last_finite)))
        target = rival[-1]
        forecast = level - _gain_after(rival, step)
        margin = self._pace_margin(curve) + self._late_start_margin(rival, step)
        hope = forecast - self.args.caution * (margin + self._noise_margin(trial, best))
        if hope <= target - self._least_gain(target):
            return None
        return f"after {step} reports it could hope for {self.shown(hope)}, and the best is {self.shown(target)}"

    def _horizon(self) -> float:
        """How many reports a trial may come to make. Where lengths differ, the longest may be yet to come."""
        longest = max(self._length_counts)
        return longest if len(self._length_counts) == 1 else longest * (1 + 1 / len(self._lengths))

    def _pace_margin(self, curve: Sequence[float]) -> float:
        """Curves flatten, so the pace is taken against the square root of the step."""
        step, before = len(curve), len(curve) // 2
        gained = max(_level(curve, before) - _level(curve, step), 0)
        pace = gained / (math.sqrt(step) - math.sqrt(before))
        return PACE * pace * (math.sqrt(self._horizon()) - math.sqrt(step))

    def _late_start_margin(self, rival: Sequence[float], step: int) -> float:
        """A curve that is flat so far has no pace, but may yet take off. That grows less likely as it goes on."""
        gain = LAG * _gain_after(rival, step // 2) + SURPRISE * _gain_after(rival, 1)
        return gain * math.log(self._horizon() / step)

    def _noise_margin(self, trial: Trial, best: Best) -> float:
        """A noisy trial may win by a lucky report, or settle lower once its learning rate drops."""
        losses = list(filter(math.isfinite, self.history.losses(trial)))
        setback = sum(max(later - earlier, 0) for earlier, later in itertools.pairwise(losses)) / len(losses)
        # The limit keeps the leaps of a diverging trial from passing for noise.
        return min(NOISE * setback, best.spread / 2)

    def _least_gain(self, target: float) -> float:
        if not self.args.min_gain:
            return 0
        gaps = [loss - target for loss in self._last_losses.values() if loss > target]
        return self.args.min_gain * statistics.median(gaps or [0])


def _level(curve: Sequence[float], step: int) -> float:
    """The lowest loss in the later half of the first `step` reports, so that one bad report decides nothing."""
    return min(curve[(step - 1) // 2 : step])


def _gain_after(curve: Sequence[float], step: int) -> float:
    """How far a whole curve still fell after that many reports."""
    return max(_level(curve, min(step, len(curve))) - curve[-1], 0)
