"""Stops a trial whose own curve, extended, falls short of the best result."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from trialyard.search.base import Stopper
from trialyard.search.history import History
from trialyard.spec.records import State, Trial

MAX_FITTED = 200  # reports; a longer curve is thinned
MIN_FITTED = 4  # each shape has three unknowns


class Curvefitting(Stopper):
    class Args(Stopper.Args):
        epoch_num: PositiveInt = 20
        start_step: NonNegativeInt = 6
        threshold: float = Field(0.95, ge=0)
        gap: PositiveInt = 1

    args: Args

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self._finals: dict[int, float] = {}  # per successful trial, its last loss

    def record(self, trial: Trial, curve: Sequence[float]) -> None:
        self._finals.pop(trial.sequence, None)
        if trial.state is State.SUCCEEDED and curve and math.isfinite(curve[-1]):
            self._finals[trial.sequence] = curve[-1]

    def judge(self, trial: Trial, curve: Sequence[float], judged: int) -> str | None:
        start, gap, step = max(self.args.start_step, MIN_FITTED), self.args.gap, len(curve)
        due = step >= start and (step - start) // gap > (judged - start) // gap
        if not due or step >= self.args.epoch_num or not self._finals:
            return None
        if math.isinf(curve[-1]):
            return f"its value after {step} reports is not a finite number"
        best = min(self._finals.values())
        # For a positive score to maximize, this is NNI's threshold * best.
        limit = best + (1 - self.args.threshold) * abs(best)
        final = extrapolate(curve, self.args.epoch_num)
        if min(final, curve[-1]) <= limit:
            return None
        return f"its curve points to {self.shown(final)} at the end, and the best is {self.shown(best)}"


def extrapolate(curve: Sequence[float], step: int) -> float:
    """The loss at a later step: a + b * shape(step) for many shapes, averaged by how well each fits."""
    steps = np.flatnonzero(np.isfinite(curve))[:: -math.ceil(len(curve) / MAX_FITTED)] + 1
    if len(steps) < MIN_FITTED:
        return -math.inf
    losses = np.array(curve)[steps - 1]
    scale = float(np.abs(losses).max()) or 1
    losses, t = losses / scale, np.append(steps, step).astype(float)
    powers, spans = np.geomspace(0.02, 3, 16)[:, None], np.geomspace(0.5, 4 * step, 24)[:, None]
    shapes = np.vstack([t**-powers, np.exp(-t / spans), spans / (spans + t), 1 / (1 + (t / spans) ** 2)])
    shapes -= shapes[:, :-1].mean(axis=1, keepdims=True)
    seen, centred = shapes[:, :-1], losses - losses.mean()
    slopes = seen @ centred / ((seen**2).sum(axis=1) + 1e-300)
    errors = ((centred - slopes[:, None] * seen) ** 2).sum(axis=1) + 1e-30
    weights = (errors.min() / errors) ** (len(steps) / 2)
    return scale * float(losses.mean() + weights @ (slopes * shapes[:, -1]) / weights.sum())
