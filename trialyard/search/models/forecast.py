"""Where a stopped trial's curve would have ended, learnt from how the curves before it went on.

Losses are measured as the (signed) logarithm of their gap to the best, where a power law is a straight line.
At each of a few checkpoints, a small regression predicts what is still to come from the slope and the level.
The checkpoints are fitted last to first, so a trial that was stopped late teaches the earlier ones through
its own forecast.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trialyard.search.history import History
from trialyard.search.models.cube import Array
from trialyard.search.models.warp import KNEE
from trialyard.search.settings import bounded
from trialyard.spec.records import State

MAX_TEACHERS = 200  # the latest curves that a checkpoint learns from
# Without evidence, a curve keeps most of its present slope. The weights are of its slope, level and the usual slope.
PRIOR, PRIOR_SPREAD = np.array([0.7, 0, 0]), np.array([0.3, 0.03, 0.15])
PRIOR_ERROR, PRIOR_CURVES = 0.4, 3


@dataclass(frozen=True)
class _Curve:
    observation: int
    finished: bool
    length: int
    last: float
    reported: float  # the trial's own loss, which may be measured otherwise than its curve
    levels: Array  # at each checkpoint that it reached: the loss then, and a little before


class _Rule:
    """Predicts how a curve goes on after one checkpoint, by Bayesian linear regression."""

    def __init__(self, step: int, horizon: int, levels: Array, ends: Array, doubts: Array) -> None:
        self._behind, self._ahead = max(math.log2(step / _before(step)), 0.1), math.log2(horizon / step)
        self._usual = float(np.median(np.abs(levels[:, 1] - levels[:, 0]))) / self._behind + 1e-3
        terms, scale = self._terms(levels)
        to_come, precision, self._error = levels[:, 0] - ends, np.diag(PRIOR_SPREAD**-2), PRIOR_ERROR
        for _ in range(2):  # the weights and the error each depend on the other
            weighted = terms.T / ((self._error * scale) ** 2 + doubts**2)
            self._covariance = np.linalg.inv(precision + weighted @ terms)
            self._weights = self._covariance @ (precision @ PRIOR + weighted @ to_come)
            misses = np.minimum(((to_come - terms @ self._weights) ** 2 + doubts**2) / scale**2, 9).sum()
            self._error = math.sqrt((misses + PRIOR_CURVES * PRIOR_ERROR**2) / (len(ends) + PRIOR_CURVES))

    def predict(self, levels: Array) -> tuple[Array, Array]:
        terms, scale = self._terms(levels)
        variance = (self._error * scale) ** 2 + (terms @ self._covariance * terms).sum(axis=1)
        return levels[:, 0] - terms @ self._weights, np.sqrt(variance)

    def _terms(self, levels: Array) -> tuple[Array, Array]:
        slope, gap = (levels[:, 1] - levels[:, 0]) / self._behind, np.maximum(levels[:, 0], 0)
        terms = np.column_stack([slope, gap, np.full(len(gap), self._usual)])
        # A curve that still moves fast, or has far to go, is harder to foresee than one that has settled.
        return self._ahead * terms, self._ahead * (np.abs(slope) + 0.6 * self._usual + 0.05 * gap)


class Forecaster:
    """Call `catch_up` before reading. It knows nothing until one trial has run to its end."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._curves: dict[tuple[int, int], _Curve] = {}  # by observation and repeat
        self._read = 0
        self._unit = 1.0
        self._horizon = 0  # reports in a full trial
        self._best = math.inf  # the lowest end of a full trial's curve
        self.stopped: dict[int, tuple[float, float]] = {}  # observation -> its final loss, and the error

    def catch_up(self) -> None:
        changes, touched = self._history.changes, False
        for index in sorted(set(changes[self._read :])):
            for repeat, trial in self._history.observations[index].trials.items():
                touched |= self._curves.pop((index, repeat), None) is not None
                curve = self._history.curve(trial)
                if curve and trial.values and not trial.excluded and math.isfinite(curve[-1]):
                    loss = self._history.spec.objective[0].sign * bounded(trial.values[0])
                    finished = trial.state is not State.EARLY_STOPPED
                    self._curves[index, repeat] = _Curve(index, finished, len(curve), curve[-1], loss, _levels(curve))
                    touched = True
        self._read = len(changes)
        if touched:
            self._fit(list(self._curves.values()))

    def _loss(self, scaled: float) -> float:
        """The reverse of the logarithmic scale."""
        return self._best + self._unit * math.sinh(min(max(scaled, -50), 50))

    def _scaled(self, losses: Array) -> Array:
        return np.arcsinh((losses - self._best) / self._unit)

    def _fit(self, curves: list[_Curve]) -> None:
        self.stopped = {}
        finished = [curve for curve in curves if curve.finished]
        self._horizon = max((curve.length for curve in finished), default=0)
        self._best = min((curve.last for curve in finished), default=math.inf)
        if not finished:
            return
        lasts = np.array([curve.last for curve in curves])
        gaps = lasts[lasts > self._best] - self._best
        self._unit = float(np.quantile(gaps, KNEE) if len(gaps) else 0.3 * np.ptp(finished[0].levels)) or 1e-9
        ends, doubts = self._scaled(lasts), np.zeros(len(curves))
        reached = np.array([len(curve.levels) for curve in curves])
        whole = np.array([curve.finished for curve in curves])
        for number, step in reversed(list(enumerate(_checkpoints(self._horizon - 1)))):
            teachers = np.flatnonzero(reached > number + np.where(whole, 0, 1))[-MAX_TEACHERS:]
            pupils = np.flatnonzero(~whole & (reached == number + 1))
            taught, asked = (
                self._scaled(np.array([curves[i].levels[number] for i in part]).reshape(-1, 2))
                for part in (teachers, pupils)
            )
            rule = _Rule(step, self._horizon, taught, ends[teachers], doubts[teachers])
            ends[pupils], doubts[pupils] = rule.predict(asked)
        self._publish(curves, ends.tolist(), doubts.tolist())

    def _publish(self, curves: list[_Curve], ends: list[float], doubts: list[float]) -> None:
        offset = float(np.median([curve.reported - curve.last for curve in curves if curve.finished]))
        cut = {curve.observation for curve in curves if not curve.finished}
        repeats: dict[int, list[tuple[float, float]]] = defaultdict(list)
        for curve, end, doubt in zip(curves, ends, doubts, strict=True):
            if curve.observation in cut:
                # The error is measured towards better losses, as only that side changes what the tuner does.
                error = self._loss(end) - self._loss(end - doubt)
                loss = curve.reported if curve.finished else self._loss(end) + offset
                repeats[curve.observation].append((loss, error))
        for index, parts in repeats.items():
            losses, errors = zip(*parts, strict=True)
            self.stopped[index] = sum(losses) / len(parts), sum(errors) / len(parts)


def _checkpoints(reports: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 11, 16, ... as far as `reports`."""
    steps = {round(2 ** (n / 2)) for n in range(2 * reports.bit_length() + 1)}
    return sorted(step for step in steps if step <= reports)


def _before(step: int) -> int:
    return max(1, int(0.8 * step))


def _levels(curve: Sequence[float]) -> Array:
    """Later levels are means over a few reports, to even out noise."""
    losses = np.array(curve)
    finite = np.isfinite(losses)
    losses[~finite] = losses[finite].max() if finite.any() else 0
    pairs = [(step, _before(step)) for step in _checkpoints(len(curve))]
    return np.array([[losses[step - 1 - step // 10 : step].mean() for step in pair] for pair in pairs])
