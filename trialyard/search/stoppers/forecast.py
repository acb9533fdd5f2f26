"""Stops a trial once even a hopeful forecast of its end is no real gain on the best."""

import math
from collections.abc import Sequence

from pydantic import Field, NonNegativeFloat

from trialyard.search.base import Stopper
from trialyard.search.history import History
from trialyard.search.models.forecast import Forecaster, checkpoints
from trialyard.spec.records import Trial

# Shares of a full trial. Before the first a slow starter looks like a failure; after the second, the little
# that stopping saves is not worth the final report.
EARLIEST, LATEST = 0.11, 0.85
# Short trials find the right region, but then favour its fast learners. So the earliest stop moves later as
# the search goes on: it doubles with each so many settings, up to a limit.
DOUBLING, MAX_DOUBLINGS = 25, 2


class Forecast(Stopper):
    """Auto learns from the same forecasts, so a stopped trial still tells it where the trial was heading."""

    class Args(Stopper.Args):
        start_step: int | None = Field(None, ge=2)
        caution: NonNegativeFloat = 2.0
        min_gain: NonNegativeFloat = 0.2

    args: Args

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._forecaster = Forecaster(history)

    def judge(self, trial: Trial, curve: Sequence[float], judged: int) -> str | None:
        step, forecaster = checkpoints(len(curve))[-1], self._forecaster
        if step <= judged:
            return None
        forecaster.catch_up()
        share = EARLIEST * 2 ** min(len(self.history.observations) // DOUBLING, MAX_DOUBLINGS)
        start = self.args.start_step or max(2, share * forecaster.horizon)
        if not start <= step <= len(curve) <= LATEST * forecaster.horizon or curve[-1] < forecaster.best:
            return None
        if math.isinf(curve[-1]):
            return f"its value after {len(curve)} reports is not a finite number"
        outlook = forecaster.outlook(curve)
        if outlook is None or outlook.mean - self.args.caution * outlook.deviation < -self.args.min_gain:
            return None
        end, best = self.shown(forecaster.loss(outlook.mean)), self.shown(forecaster.best)
        return f"after {step} reports it was heading for {end}, and the best is {best}"
