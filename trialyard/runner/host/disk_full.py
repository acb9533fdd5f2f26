"""Notices that the runner's disk is full, and says so in a way that needs no room: with a lock on its spool."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import math
import os
import time

FULL = frozenset([errno.ENOSPC, errno.EDQUOT, errno.EFBIG])
PROBE_BYTES = 1 << 16
NEARLY_FULL_BYTES = 1 << 26
PROBE_S = 1.0
PATIENCE_S = 120.0  # for a worker that a platform can replace, and that may bill meanwhile


class DiskWatch:
    def __init__(self, spool: str) -> None:
        self.full = False
        self._flag = os.open(spool, os.O_WRONLY)
        self._path = os.path.join(os.path.dirname(spool), "room")
        self._probed = self._had_room = time.monotonic()
        self._lacked = -math.inf

    def probe(self, stuck: bool = False) -> bool:
        """True if it is full. It tries a write, as only that shows a quota. `stuck`: the spool takes no more."""
        self._probed = time.monotonic()
        was_full, self.full = self.full, stuck or not self._takes_a_write()
        if self.full:
            self._lacked = self._probed
        if not (self.full and was_full):
            self._had_room = self._probed
        if self.full or was_full:
            with contextlib.suppress(OSError):
                fcntl.flock(self._flag, fcntl.LOCK_EX | fcntl.LOCK_NB if self.full else fcntl.LOCK_UN)
        return self.full

    def watch(self, now: float, busy: bool, stuck: bool) -> None:
        if (busy or stuck or self.full) and now - self._probed > PROBE_S:
            self.probe(stuck)

    def hopeless(self, now: float) -> bool:
        return self.full and now - self._had_room > PATIENCE_S

    def verdict(self, began: float, code: int | None, errors: bytes) -> dict[str, bool]:
        """More fields for an attempt's last event. A trial that cleans up after a failed write frees a little."""
        if code and not self.probe(self.full) and b"No space left on device" in errors:
            with contextlib.suppress(OSError):
                found = os.fstatvfs(self._flag)
                if found.f_bavail * found.f_frsize < NEARLY_FULL_BYTES:
                    self._lacked = self._probed
        return {"diskFull": True} if self._lacked >= began else {}

    def _takes_a_write(self) -> bool:
        try:
            with open(self._path, "wb") as file:
                file.write(bytes(PROBE_BYTES))
        except OSError as error:
            return error.errno not in FULL
        finally:
            with contextlib.suppress(OSError):
                os.unlink(self._path)
        return True
