"""How long a trial of a setting takes, learnt from the trials that have ended.

The logarithm of the time is taken to be a sum of each parameter's effect, as when it doubles with the depth and halves
with the batch size. That needs few trials, and it extrapolates to the slow settings that have been avoided so far.
"""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from trialyard.search.models.cube import Array, Cube
from trialyard.spec.records import State, Trial

# These are standard deviations of the logarithm of a time.
SLOPES = 1.5  # before any trial, of the change from the centre of the space to a corner
BEND = 0.3  # of a parameter's bend, as a share of its slope
SERVICES = 0.7  # of a service's speed
SET_UP = 0.3  # of the power by which the time of a stopped trial departs from its share of the reports
ERROR = 0.15  # of what the sum leaves unexplained
ROUNDS = 4
SHORTEST_S = 1e-6


class Durations:
    def __init__(self, cube: Cube, rows: Array, trials: Sequence[Trial]) -> None:
        """`trials` have times, and `rows` are their settings."""
        self._cube = cube
        services = list(dict.fromkeys(trial.service for trial in trials))
        ran_on = SERVICES * np.array([[trial.service == name for name in services] for trial in trials])
        self._usual = np.append(ran_on.mean(axis=0), 0)
        shares = _log_shares(trials)
        logs = np.log([seconds_of(trial) or SHORTEST_S for trial in trials]) - shares
        # The other times are only lower bounds. A later attempt may have gone on from a checkpoint.
        is_exact = (shares < 0) | np.array([trial.state is State.SUCCEEDED and trial.attempts <= 1 for trial in trials])
        inputs = self._inputs(rows, np.column_stack([ran_on, SET_UP * shares]))
        trust = np.where(is_exact, 1.0, 1e-3)
        for _ in range(ROUNDS):
            weighted = inputs.T * trust / ERROR**2
            self._weights = np.linalg.solve(weighted @ inputs + np.eye(inputs.shape[1]), weighted @ logs)
            errors = logs - inputs @ self._weights
            # An odd time counts for less, such as that of the first trial, which had to download the data.
            # A lower bound counts only if the setting would otherwise be taken for faster than that.
            trust = np.where(is_exact | (errors > 0), 1 / (1 + (errors / (3 * ERROR)) ** 2), 1e-3)

    def seconds(self, rows: Array) -> Array:
        """For a trial that runs to its end, on the usual mix of services."""
        inputs = self._inputs(rows, np.tile(self._usual, (len(rows), 1)))
        seconds: Array = np.exp(inputs @ self._weights)
        return seconds

    def _inputs(self, rows: Array, circumstances: Array) -> Array:
        """Each column is scaled to the size that its effect may have. The last is the constant, which is free."""
        cube = self._cube
        places = np.nan_to_num(2 * cube.shared(rows)[:, ~cube.unordered] - 1)
        options = [rows[:, [index]] == cube.axes[index].levels for index in np.flatnonzero(cube.unordered)]
        effects = np.hstack([places, BEND * places**2, *options]) * SLOPES / math.sqrt(cube.width)
        return np.hstack([effects, circumstances, np.full((len(rows), 1), 30.0)])


def seconds_of(trial: Trial) -> float | None:
    """How long its last attempt ran, without the time in a queue. None if that says nothing about its setting."""
    if trial.started is None or trial.ended is None or trial.state.is_open or trial.lost or trial.excluded:
        return None
    return max(trial.ended - trial.started, SHORTEST_S)


def most_at_once(trials: Sequence[Trial]) -> int:
    """How many of these trials ran at the same time."""
    starts, ends = np.sort([[trial.started, trial.ended] for trial in trials], axis=0).T
    running = np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts, side="right")
    return max(int(running.max()), 1)


def idle_seconds(trials: Sequence[Trial], at_once: int) -> float:
    """The usual time from the end of one trial to the start of the next, which queues and set-up take."""
    starts = sorted(trial.started or 0 for trial in trials)
    ends = sorted(trial.ended or 0 for trial in trials)
    gaps = [start - end for start, end in zip(starts[at_once:], ends, strict=False)]
    # The median passes over the pause before a resume.
    return max(statistics.median_low(gaps), 0) if gaps else 0


def _log_shares(trials: Sequence[Trial]) -> Array:
    """For a trial that was stopped early, the logarithm of its share of a whole trial's reports. Else 0."""
    lengths = [len(trial.intermediate) for trial in trials if trial.state is State.SUCCEEDED and trial.intermediate]
    whole = statistics.median(lengths) if lengths else 1
    reports = [len(trial.intermediate) if trial.state is State.EARLY_STOPPED else 0 for trial in trials]
    shares: Array = np.log([min(count / whole, 1) or 1 for count in reports])
    return shares
