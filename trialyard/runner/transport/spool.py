"""The runner's numbered events."""

from __future__ import annotations

import os
import time
from typing import Any

from trialyard.runner.protocol import encode
from trialyard.runner.transport.mailbox import Mailbox, Wakeup


class Spool:
    def __init__(self, box: Mailbox) -> None:
        self._fd = os.open(box.spool, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._wakeup = Wakeup(box.spool_wakeup)
        self._events: list[dict[str, Any]] = []
        self._unwritten = b""
        self._number = 0
        self._urgent = False
        self._unheard = False

    @property
    def stuck(self) -> bool:
        return bool(self._unwritten)

    def emit(self, kind: str, **fields: Any) -> None:
        self._number += 1
        self._events.append({"n": self._number, "type": kind, "time": time.time(), **fields})
        # The manager need not be woken for these: `ring` follows soon, and for a short trial its end comes first.
        self._urgent = self._urgent or kind not in ("started", "report", "note")

    def flush(self, ring: bool = False, can_wait: bool = False) -> None:
        """With `can_wait`, only `ring` wakes the manager. On a full disk, events wait in memory."""
        if self._events:
            self._unwritten += b"\n" + encode(self._events)  # the newline ends whatever else was left there
            self._events.clear()
            self._unheard = True
        try:
            while self._unwritten:
                self._unwritten = self._unwritten[os.write(self._fd, self._unwritten) :]
        except OSError:
            return
        if self._unheard and (ring or (self._urgent and not can_wait)):
            self._wakeup.notify()
            self._unheard = self._urgent = False
