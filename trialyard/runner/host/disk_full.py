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
PATIENCE_S = 120.0  # Then a worker that its platform can replace leaves, as it may bill meanwhile.


class DiskWatch:
    def __init__(self, spool: str) -> None:
        self.full = False
        self._spool = os.open(spool, os.O_WRONLY)
        self._path = os.path.join(os.path.dirname(spool), "room")
        self._probed_at = self._had_room_at = time.monotonic()
        self._full_at = -math.inf

    def probe(self, stuck: bool = False) -> bool:
        """Returns whether it is full. Only a write shows a quota, so it tries one, unless the spool is `stuck`."""
        self._probed_at = time.monotonic()
        was_full, self.full = self.full, stuck or not self._takes_a_write()
        if self.full:
            self._full_at = self._probed_at
        if not (self.full and was_full):
            self._had_room_at = self._probed_at
        if self.full or was_full:
            with contextlib.suppress(OSError):
                fcntl.flock(self._spool, fcntl.LOCK_EX | fcntl.LOCK_NB if self.full else fcntl.LOCK_UN)
        return self.full

    def tick(self, now: float, busy: bool, stuck: bool) -> None:
        if (busy or stuck or self.full) and now - self._probed_at > PROBE_S:
            self.probe(stuck)

    def has_stayed_full(self, now: float) -> bool:
        return self.full and now - self._had_room_at > PATIENCE_S

    def was_full(self, began: float, code: int | None, errors: bytes) -> bool:
        """Whether it was full during an attempt. One that cleans up after a failed write leaves it only nearly full."""
        if code and not self.probe(self.full) and b"No space left on device" in errors:
            with contextlib.suppress(OSError):
                found = os.fstatvfs(self._spool)
                if found.f_bavail * found.f_frsize < NEARLY_FULL_BYTES:
                    self._full_at = self._probed_at
        return self._full_at >= began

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
