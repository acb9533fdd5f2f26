"""Keeps every stopper from ending a trial that is doing as well as the best one did."""

import math
from collections.abc import Sequence

from trialyard.search.best_curves import Best, BestCurves, last_finite
from trialyard.search.history import History
from trialyard.spec.records import State, Trial


class Guard:
    """Says which trials no stopper may end: those that are level with or ahead of the best at the same report.

    A stopper judges settings, so a trial is never compared with the other repeats of its own setting.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._best = BestCurves(history)
        self._running: dict[int, Sequence[float]] = {}  # the curves, by sequence number
        self._reported: set[int] = set()

    def record(self, trial: Trial, curve: Sequence[float]) -> None:
        """Call whenever a trial reports, ends, reopens or is excluded."""
        self._running.pop(trial.sequence, None)
        if trial.intermediate:
            self._reported.add(trial.sequence)
        if trial.state.is_open and not trial.excluded and any(map(math.isfinite, curve)):
            self._running[trial.sequence] = curve

    def spares(self, trial: Trial, curve: Sequence[float]) -> bool:
        best, own = self._best.find(), {trial.sequence, *self._history.siblings(trial)}
        if self._is_committed(trial, best):
            return True
        if rivals := self._rivals(own, best):
            return any(curve[-1] <= _loss_to_match(rival, len(curve)) for rival in rivals)
        # Without a rival it is the leader, so a stopper can only have compared it with trials that cannot win, such
        # as failed ones. But if no other trial has reported, the stopper made no comparison, and its verdict stands.
        return math.isfinite(curve[-1]) and len(self._reported) > 1

    def _is_committed(self, trial: Trial, best: Best | None) -> bool:
        """Whether its setting needs all its repeats in full: one of them ran to its end, or they are winning."""
        setting = self._history.observation(trial)
        if any(other.state is not State.EARLY_STOPPED for other in setting.counted):
            return True
        if not setting.losses or not setting.feasible:
            return False
        return best is None or setting.losses[:1] <= (best.setting.losses or ())[:1]

    def _rivals(self, own: set[int], best: Best | None) -> Sequence[Sequence[float]]:
        """The curves of the best setting's repeats, and that of a running trial which has overtaken them."""
        curves = best.curves if best else []
        others = (curve for sequence, curve in self._running.items() if sequence not in own)
        leader = min(others, key=last_finite, default=None)
        if leader is None or any(last_finite(curve) <= last_finite(leader) for curve in curves):
            return curves
        if best and best.stopped_early:
            # The worst trials are stopped first, so such a trial ranks best only because the others still run.
            return [leader]
        return [*curves, leader]


def _loss_to_match(rival: Sequence[float], reports: int) -> float:
    """The rival's loss after as many reports. Its last will do as well: it may be shorter, or have got worse."""
    last = last_finite(rival)
    return max(rival[reports - 1], last) if reports <= len(rival) else last
