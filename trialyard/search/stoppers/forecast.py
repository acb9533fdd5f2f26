"""Stops a trial once its forecast leaves little chance of a new best."""

import math
from collections.abc import Sequence
from statistics import NormalDist

from pydantic import Field

from trialyard.search.base import Stopper
from trialyard.search.history import History
from trialyard.search.models.forecast import Forecaster, checkpoints
from trialyard.spec.records import Trial


class Forecast(Stopper):
    """Auto learns from the same forecasts, so a stopped trial still tells it where the trial was heading."""

    class Args(Stopper.Args):
        start_step: int = Field(2, ge=2)
        min_gain: float = Field(0.1, gt=0)

    args: Args

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._forecaster = Forecaster(history)

    def judge(self, trial: Trial, curve: Sequence[float], judged: int) -> str | None:
        step = checkpoints(len(curve))[-1]
        if step <= judged or step < self.args.start_step:
            return None
        self._forecaster.catch_up()
        forecast, best = self._forecaster.predict(curve), self._forecaster.best
        if forecast is None or len(curve) >= self._forecaster.horizon or curve[-1] <= best:
            return None
        if math.isinf(curve[-1]):
            return f"its value after {len(curve)} reports is not a finite number"
        end, deviation = forecast
        z = (best - end) / deviation
        if deviation * (z * NormalDist().cdf(z) + NormalDist().pdf(z)) >= self.args.min_gain * self._forecaster.gap:
            return None
        return (
            f"after {step} reports it was heading for {self.shown(end)} (give or take {deviation:.2g}), "
            f"and the best is {self.shown(best)}"
        )
