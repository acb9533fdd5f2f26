"""The curves of the best setting so far, which running trials are compared with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from trialyard.search.history import History, Observation
from trialyard.spec.records import State


@dataclass(frozen=True)
class Best:
    setting: Observation
    curves: list[list[float]]  # one for each repeat that has a result and a curve
    stopped_early: bool  # none of them ran to its end
    spread: float  # between the highest and the lowest loss that they reported


class BestCurves:
    """Follows the best of the settings that have ended and have a curve, at a constant cost per trial."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._read = 0
        self._best: Best | None = None

    def find(self) -> Best | None:
        history = self._history
        changed = {history.observations[index] for index in history.changes[self._read :]}
        self._read = len(history.changes)
        if self._best and self._best.setting in changed:
            # It was excluded or retried, so any other may take its place.
            self._best, changed = None, set(history.observations)
        if candidates := [setting for setting in changed if setting.ranks and not setting.pending]:
            holder = [self._best.setting] if self._best else []
            self._best = next(filter(None, map(self._read_curves, history.ranked(holder + candidates))), None)
        return self._best

    def _read_curves(self, setting: Observation) -> Best | None:
        if self._best and self._best.setting is setting:
            return self._best
        history = self._history
        trials = [trial for trial in setting.counted if any(map(math.isfinite, history.losses(trial)))]
        if not trials:
            return None
        losses = [loss for trial in trials for loss in history.losses(trial) if math.isfinite(loss)]
        stopped_early = all(trial.state is State.EARLY_STOPPED for trial in trials)
        return Best(setting, [history.curve(trial) for trial in trials], stopped_early, max(losses) - min(losses))


def last_finite(curve: Sequence[float]) -> float:
    return next(filter(math.isfinite, reversed(curve)), math.inf)
