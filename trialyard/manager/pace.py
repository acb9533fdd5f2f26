"""Tells when trials are so short that the wait between two of them matters."""

from trialyard.spec.records import State, Trial

SHORT_S = 0.25
IN_A_ROW = 10


class Pace:
    """From a trial's end to the next one's start takes some milliseconds, or a round trip to its worker.

    For very short trials that is much of the time, so the next ones are queued at the runner in advance.
    """

    def __init__(self) -> None:
        self._short = 0

    def record(self, trial: Trial) -> None:
        short = trial.started and trial.ended and trial.ended - trial.started < SHORT_S
        self._short = self._short + 1 if short and trial.state is State.SUCCEEDED else 0

    @property
    def is_quick(self) -> bool:
        return self._short >= IN_A_ROW
