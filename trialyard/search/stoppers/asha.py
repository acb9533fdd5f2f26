"""Asynchronous successive halving."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pydantic import Field, PositiveInt

from trialyard.search.base import Stopper
from trialyard.search.history import History
from trialyard.spec.records import Trial


class ASHA(Stopper):
    """At reports start_step, start_step * eta, ..., only the best 1/eta of those that got there go on."""

    class Args(Stopper.Args):
        start_step: PositiveInt = 3
        eta: float = Field(3, ge=2)

    args: Args

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._entered: dict[int, dict[int, float]] = {}  # per trial, its loss at each rung
        self._rungs: dict[int, list[float]] = defaultdict(list)  # per rung, the losses in order

    def record(self, trial: Trial, curve: Sequence[float]) -> None:
        for step, loss in self._entered.pop(trial.sequence, {}).items():
            del self._rungs[step][bisect.bisect_left(self._rungs[step], loss)]
        self._entered[trial.sequence] = {step: curve[step - 1] for step in self._steps(len(curve))}
        for step, loss in self._entered[trial.sequence].items():
            bisect.insort(self._rungs[step], loss)

    def judge(self, trial: Trial, curve: Sequence[float], judged: int) -> str | None:
        # If several rungs were passed at once, the highest knows best.
        step = max(self._steps(len(curve)), default=0)
        rung = self._rungs[step]
        if step <= judged:
            return None
        # The other repeats of its own setting are no rivals.
        entered = (self._entered.get(sequence, {}) for sequence in self.history.siblings(trial))
        own = [losses[step] for losses in entered if step in losses]
        count, loss = len(rung) - len(own), curve[step - 1]
        if count < self.args.eta:
            return None
        place = bisect.bisect_left(rung, loss) - sum(other < loss for other in own) + 1
        places = math.ceil(count / self.args.eta)
        if place <= places:
            return None
        return f"after {step} reports it was number {place} of {count}, and the best {places} go on"

    def _steps(self, reports: int) -> Iterator[int]:
        step = self.args.start_step
        while step <= reports:
            yield step
            step = round(step * self.args.eta)
