"""Tells when trials are so short that the wait between two of them matters."""

from trialyard.spec.records import State, Trial

SHORT_S = 0.25
IN_A_ROW = 10
AHEAD = 4  # This many very short trials are queued at the runner for each one that runs.
# The shortest get a longer queue, as the manager takes in twenty of them for little more than the cost of five.
QUEUE_S, MAX_QUEUE = 0.3, 32


class QueueDepth:
    """From a trial's end to the next one's start takes some milliseconds, or a round trip to its worker.

    For very short trials that is much of the time, so the next ones are queued at the runner in advance.
    """

    def __init__(self) -> None:
        self._short = 0
        self._typical_s = SHORT_S

    def record(self, trial: Trial) -> None:
        seconds = trial.ended - trial.started if trial.started and trial.ended else SHORT_S
        self._short = self._short + 1 if seconds < SHORT_S and trial.state is State.SUCCEEDED else 0
        self._typical_s += (min(max(seconds, 1e-4), SHORT_S) - self._typical_s) / IN_A_ROW

    def ahead(self, concurrency: int) -> int:
        """How many to queue."""
        return max(AHEAD * concurrency, min(int(concurrency * QUEUE_S / self._typical_s), MAX_QUEUE))

    @property
    def is_quick(self) -> bool:
        return self._short >= IN_A_ROW
