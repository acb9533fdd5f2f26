"""How other threads reach the manager's loop, and the clock that loop goes by."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

ASLEEP_S = 2.0  # a longer gap between two turns of the loop means that the process was not running
_MAX_BATCH = 200
_MAX_BATCH_S = 0.1  # a flood of reports must not keep the loop from committing, or from hearing a stop


class Inbox:
    """Threads only ever block on the outside world and post here. All state belongs to the loop's thread."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[..., None], tuple[Any, ...]]] = queue.SimpleQueue()
        self._last = time.monotonic()
        self.now = 0.0  # seconds spent awake: a sleeping laptop uses up no budget and loses no worker

    def post(self, function: Callable[..., None], *arguments: Any) -> None:
        """Safe in any thread, and in a signal handler."""
        self._calls.put((function, arguments))

    def serve(self, timeout_s: float) -> None:
        """Waits for a call, then runs those that are there."""
        with contextlib.suppress(queue.Empty):
            call = self._calls.get(timeout=timeout_s)
            self._advance()
            for _ in range(_MAX_BATCH):
                if time.monotonic() - self._last > _MAX_BATCH_S:
                    break
                call[0](*call[1])
                call = self._calls.get_nowait()
            call[0](*call[1])
        self._advance()

    def _advance(self) -> None:
        last, self._last = self._last, time.monotonic()
        if self._last - last < ASLEEP_S:
            self.now += self._last - last


def in_background(name: str, function: Callable[[], None]) -> None:
    """A daemon, so that a call that hangs cannot keep the process from ending."""
    threading.Thread(target=function, name=name, daemon=True).start()


def backoff_s(failures: int, longest: float = 30.0) -> float:
    return float(min(longest, 0.25 * 2 ** min(failures, 10)))
