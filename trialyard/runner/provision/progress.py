"""What a worker that is being prepared has to say: what it does, which files it waits for, or why it has failed."""

from __future__ import annotations

import time
from typing import Callable

from trialyard.runner.protocol import FileSet

CHECKING = "checking its packages and data"
COUNT_EVERY_S = 30.0  # Each new figure is a line on the user's screen.


class Failure(Exception):
    """The text names the cause and the fix."""


class Progress:
    """`tell` gets what is being done, and the digests of the file sets that the manager is to send."""

    def __init__(self, tell: Callable[[str, list[str]], None]) -> None:
        self._tell = tell
        self._doing = CHECKING
        self._awaited: list[str] = []
        self._counted: tuple[str, float] = ("", 0.0)

    def say(self, doing: str) -> None:
        self._doing = doing
        self._tell(self._doing, self._awaited)

    def count(self, doing: str, done: int, total: int) -> None:
        if doing != self._counted[0] or time.monotonic() - self._counted[1] > COUNT_EVERY_S:
            self._counted = doing, time.monotonic()
            self.say(f"{doing}: {done / 2**20:,.0f} of {total / 2**20:,.0f} MB")

    def ask_for(self, files: FileSet) -> None:
        if files["digest"] not in self._awaited:
            self._awaited.append(files["digest"])
            self.say(self._doing)

    def has_got(self, files: FileSet) -> None:
        if files["digest"] in self._awaited:
            self._awaited.remove(files["digest"])
            self.say(self._doing)
