"""How much time a search has."""

import time
from collections.abc import Callable
from typing import NamedTuple


class TimeBudget(NamedTuple):
    seconds: float
    spent: Callable[[], float]  # so far, also before a resume. It is called from the tuner's thread.

    @property
    def left(self) -> float:
        return max(self.seconds - self.spent(), 0)


class Stopwatch:
    """The time of a search in memory, from its first trial on.

    Once a caller has said how long a trial took, time passes only as trials end, so that a search over recorded or
    simulated trials goes the same way on any machine.
    """

    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None  # when the first trial started, by the date and the steady clock
        self._open: dict[int, tuple[float, float]] = {}  # by trial, when it started, in time spent and by that clock
        self._last_end = 0.0
        self._is_told = False

    def spent(self) -> float:
        return self._last_end if self._is_told or not self._first else time.monotonic() - self._first[1]

    def start(self, number: int) -> float:
        """Returns the trial's start as a date, in seconds."""
        started, now = self.spent(), time.monotonic()
        self._first = self._first or (round(time.time()), now)
        self._open[number] = started, now
        return self._first[0] + started

    def stop(self, number: int, seconds: float | None) -> float:
        """Returns the trial's end as a date."""
        assert self._first
        started, at = self._open.pop(number)
        ended = started + (time.monotonic() - at if seconds is None else seconds)
        self._last_end = max(self._last_end, ended)
        self._is_told |= seconds is not None
        return self._first[0] + ended
