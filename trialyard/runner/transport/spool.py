"""Numbers the runner's events, appends them to its spool file, and wakes the manager for them."""

from __future__ import annotations

import os
import time

from trialyard.runner.protocol import Event, encode
from trialyard.runner.transport.mailbox import Mailbox, Wakeup

BATCH_S = 0.25  # How long the manager may be left asleep while the runner has plenty of attempts queued.
_NOT_URGENT = ("started", "report", "note")  # These wait for a tick. For a short trial, its end comes sooner.


class Spool:
    def __init__(self, box: Mailbox) -> None:
        self._fd = os.open(box.spool, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._wakeup = Wakeup(box.spool_wakeup)
        self._events: list[Event] = []
        self._unwritten = b""
        self._number = 0
        self._has_news = False  # Events were written since the manager was last woken.
        self._is_urgent = False
        self._woken_at = 0.0

    @property
    def stuck(self) -> bool:
        """On a full disk, events wait in memory."""
        return bool(self._unwritten)

    def emit(self, event: Event) -> None:
        self._number += 1
        event["n"], event["time"] = self._number, time.time()
        self._events.append(event)
        self._is_urgent = self._is_urgent or event["type"] not in _NOT_URGENT

    def flush(self, is_tick: bool = False, has_backlog: bool = False) -> None:
        """Events are always written at once. With a backlog, the manager is woken for many of them together."""
        if self._events:
            self._unwritten += b"\n" + encode(self._events)  # The newline ends whatever else was left there.
            self._events.clear()
            self._has_news = True
        try:
            while self._unwritten:
                self._unwritten = self._unwritten[os.write(self._fd, self._unwritten) :]
        except OSError:
            return
        is_due = time.monotonic() - self._woken_at >= BATCH_S if has_backlog else is_tick or self._is_urgent
        if self._has_news and is_due:
            self._wakeup.notify()
            self._has_news = self._is_urgent = False
            self._woken_at = time.monotonic()
