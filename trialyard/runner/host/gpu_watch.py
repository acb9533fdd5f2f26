"""Asks nvidia-smi now and then which cards others are using. It can take seconds, so it runs in the background."""

from __future__ import annotations

import contextlib
import subprocess
import time

from trialyard.runner.host import gpus

PAUSE_S = 3.0


class GpuWatch:
    """`path` is a file for its output. The runner reaps its process, and sets its `returncode`."""

    def __init__(self, pool: gpus.GpuPool, path: str) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._pool = pool
        self._path = path
        self._since = time.monotonic()  # when its process started, or else when the last one ended

    def tick(self, now: float) -> bool:
        """True if the pool has been refreshed."""
        if self.process is None and now - self._since > PAUSE_S:
            self._since = now
            with contextlib.suppress(OSError), open(self._path, "wb") as file:
                self.process = subprocess.Popen(gpus.QUERY, stdout=file, stderr=subprocess.DEVNULL)
        elif self.process and self.process.returncode is not None:
            asked_at, self.process, self._since = self._since, None, now
            with contextlib.suppress(OSError, gpus.GpuError), open(self._path, errors="replace") as listing:
                self._pool.refresh(listing.read(), asked_at)
                return True
        return False
