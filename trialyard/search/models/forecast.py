"""Where a learning curve will end, learnt from how the curves before it went on.

At each of a few checkpoints, a small regression predicts what is still to come from the recent fall and the
level. The checkpoints are fitted last to first, so a trial that was stopped late teaches the earlier ones
through its own forecast.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trialyard.search.history import History
from trialyard.search.models.cube import Array
from trialyard.spec.records import State

MAX_TEACHERS = 200  # the latest curves that a checkpoint learns from
P = dict(beta=0.5, bsd=0.5, gsd=0.05, lam=0.5, s0=0.5, w0=3, gap=0.1, gain=0.1, q=0.35, back=0.7)


@dataclass(frozen=True)
class _Curve:
    observation: int
    finished: bool
    length: int
    last: float
    reported: float  # the trial's own loss, which may be measured otherwise than its curve
    shapes: Array  # (level, fall) at each checkpoint that it reached


@dataclass(frozen=True)
class _Rule:
    """What is to come after one checkpoint."""

    doublings: float  # of the step, until the end
    best: float
    usual_fall: float
    weights: Array
    covariance: Array
    error: float  # in units of `terms`' scale

    def terms(self, shapes: Array) -> tuple[Array, Array]:
        level, fall = shapes.T
        gap = np.maximum(level - self.best, 0)
        terms = np.column_stack([fall, gap, np.full(len(level), self.usual_fall)])
        # A curve that still moves fast is harder to foresee than one that has settled.
        scale = np.abs(fall) + P["lam"] * self.usual_fall + P["gap"] * gap
        return self.doublings * terms, self.doublings * scale

    def predict(self, shapes: Array) -> tuple[Array, Array]:
        terms, scale = self.terms(shapes)
        variance = (self.error * scale) ** 2 + np.einsum("ij,jk,ik->i", terms, self.covariance, terms)
        return shapes[:, 0] - terms @ self.weights, np.sqrt(variance)


class Forecaster:
    """Call `catch_up` before reading. It knows nothing until one trial has run to its end."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._curves: dict[tuple[int, int], _Curve] = {}  # by observation and repeat
        self._rules: dict[int, _Rule] = {}  # by the checkpoint's number
        self._read = 0
        self.horizon = 0  # reports in a full trial
        self.best = math.inf  # the lowest end of a full trial's curve
        self.stopped: dict[int, tuple[float, float]] = {}  # observation -> its final loss and deviation

    def catch_up(self) -> None:
        changes, touched = self._history.changes, False
        for index in sorted(set(changes[self._read :])):
            observation = self._history.observations[index]
            for repeat, trial in observation.trials.items():
                touched |= self._curves.pop((index, repeat), None) is not None
                curve = self._history.curve(trial)
                if curve and trial.values and not trial.excluded and math.isfinite(curve[-1]):
                    loss = self._history.spec.objective[0].sign * trial.values[0]
                    finished = trial.state is not State.EARLY_STOPPED
                    shapes = _shapes(curve)
                    self._curves[index, repeat] = _Curve(index, finished, len(curve), curve[-1], loss, shapes)
                    touched = True
        self._read = len(changes)
        if touched:
            self._fit(list(self._curves.values()))

    def predict(self, curve: Sequence[float]) -> tuple[float, float] | None:
        """The curve's end and its standard deviation, as seen from the last checkpoint that it has passed."""
        shapes = _shapes(curve)
        rule = self._rules.get(len(shapes) - 1)
        if rule is None:
            return None
        mean, deviation = rule.predict(shapes[-1:])
        return float(mean[0]), float(deviation[0])

    def _fit(self, curves: list[_Curve]) -> None:
        self._rules, self.stopped = {}, {}
        finished = [curve for curve in curves if curve.finished]
        self.horizon = max((curve.length for curve in finished), default=0)
        self.best = min((curve.last for curve in finished), default=math.inf)
        if not finished:
            return
        ends, doubts = np.array([curve.last for curve in curves]), np.zeros(len(curves))
        reached = np.array([len(curve.shapes) for curve in curves])
        whole = np.array([curve.finished for curve in curves])
        for number, step in reversed(list(enumerate(checkpoints(self.horizon - 1)))):
            teachers = np.flatnonzero(reached > number + np.where(whole, 0, 1))[-MAX_TEACHERS:]
            shapes = np.array([curves[i].shapes[number] for i in teachers])
            doublings = math.log2(self.horizon / step)
            rule = self._rules[number] = _fit_rule(shapes, ends[teachers], doubts[teachers], doublings)
            pupils = np.flatnonzero(~whole & (reached == number + 1))
            if len(pupils):
                ends[pupils], doubts[pupils] = rule.predict(np.array([curves[i].shapes[number] for i in pupils]))
        gaps = ends[ends > self.best] - self.best
        self.gap = float(np.quantile(gaps, P["q"])) if len(gaps) else 0
        offset = float(np.median([curve.reported - curve.last for curve in finished]))
        repeats: dict[int, list[tuple[float, float]]] = {c.observation: [] for c in curves if not c.finished}
        for curve, end, doubt in zip(curves, ends.tolist(), doubts.tolist(), strict=True):
            if curve.observation in repeats:
                repeats[curve.observation].append((curve.reported if curve.finished else end + offset, doubt))
        for index, parts in repeats.items():
            self.stopped[index] = (sum(p[0] for p in parts) / len(parts), sum(p[1] for p in parts) / len(parts))


def checkpoints(reports: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 11, 16, ... as far as `reports`."""
    steps = {round(2 ** (n / 2)) for n in range(2 * reports.bit_length() + 1)}
    return sorted(step for step in steps if step <= reports)


def _shapes(curve: Sequence[float]) -> Array:
    """At each checkpoint, the level and how far it fell since half the step. Windows even out noise."""
    losses = np.array(curve)
    finite = np.isfinite(losses)
    losses[~finite] = losses[finite].max(initial=0) if finite.any() else 0

    def level(step: int) -> float:
        return float(losses[step - 1 - step // 8 : step].mean())

    def back(step: int) -> int:
        return max(1, int(step * P["back"]))

    steps = checkpoints(len(curve))
    return np.array(
        [(level(step), (level(back(step)) - level(step)) / max(math.log2(step / back(step)), 0.1)) for step in steps]
    ).reshape(-1, 2)


def _fit_rule(shapes: Array, ends: Array, doubts: Array, doublings: float) -> _Rule:
    """Bayesian linear regression. Without evidence, a curve goes on falling at half its recent rate."""
    to_come = shapes[:, 0] - ends
    usual = float(np.median(np.abs(shapes[:, 1]))) or float(np.abs(to_come).mean()) / doublings or 1e-12
    prior, precision = np.array([P["beta"], 0, 0]), np.diag(np.array([P["bsd"], P["gsd"], P["bsd"] / 2]) ** -2)
    rule = _Rule(doublings, float(ends.min()), usual, prior, precision, P["s0"])
    terms, scale = rule.terms(shapes)
    error = P["s0"]
    for _ in range(2):
        weighted = terms.T / ((error * scale) ** 2 + doubts**2)
        covariance = np.linalg.inv(precision + weighted @ terms)
        weights = covariance @ (precision @ prior + weighted @ to_come)
        misses = ((to_come - terms @ weights) ** 2 + doubts**2) / scale**2
        error = math.sqrt((np.minimum(misses, 9).sum() + P["w0"] * P["s0"] ** 2) / (len(ends) + P["w0"]))
    return _Rule(doublings, rule.best, usual, weights, covariance, error)
