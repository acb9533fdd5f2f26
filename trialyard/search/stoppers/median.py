"""NNI's median rule."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Sequence

from pydantic import NonNegativeInt

from trialyard.search.base import Stopper
from trialyard.search.history import History
from trialyard.spec.records import State, Trial


class Medianstop(Stopper):
    """Stops a trial whose best so far is worse than the median of the successful trials' means so far."""

    class Args(Stopper.Args):
        start_step: NonNegativeInt = 0

    args: Args

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._means: dict[int, list[float]] = {}  # per successful trial, its mean up to each step
        self._sorted: dict[int, list[float]] = defaultdict(list)  # the same per step

    def record(self, trial: Trial, curve: Sequence[float]) -> None:
        for step, mean in enumerate(self._means.pop(trial.sequence, ()), 1):
            del self._sorted[step][bisect.bisect_left(self._sorted[step], mean)]
        if trial.state is State.SUCCEEDED:
            means = [total / step for step, total in enumerate(itertools.accumulate(curve), 1)]
            self._means[trial.sequence] = means
            for step, mean in enumerate(means, 1):
                bisect.insort(self._sorted[step], mean)

    def judge(self, trial: Trial, curve: Sequence[float], judged: int) -> str | None:
        # Only the latest step counts: a trial that has recovered by now is worth keeping.
        step, best = len(curve), min(curve)
        others = self._sorted.get(step)
        if step < self.args.start_step or not others or best <= others[len(others) // 2]:
            return None
        median = self.shown(others[len(others) // 2])
        return f"its best after {step} reports, {self.shown(best)}, is worse than the median {median}"
