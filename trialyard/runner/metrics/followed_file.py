"""Reads the lines of a file that may appear, grow, and be written anew."""

from __future__ import annotations

import contextlib
import os
from typing import Callable

from trialyard.runner.secrets.masking import Masker, Secrets
from trialyard.runner.transport.mailbox import read_lines

START_BYTES = 4096  # So many bytes are compared, to tell whether it is still the same file.


class FollowedFile:
    """`take` gets each line once, also where a program writes its whole history again after each epoch."""

    def __init__(self, path: str, take: Callable[[str], None]) -> None:
        self._path = path
        self._take = take
        self._offset = 0
        self._start = b""  # The first bytes of what has been read.

    def read(self, to_end: bool) -> None:
        # Usually there is no file, and this is much cheaper than an exception.
        if not self._offset and not os.access(self._path, os.F_OK):
            return
        try:
            size = os.stat(self._path).st_size
            if size == self._offset and not to_end:
                return
            fd = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return
        with contextlib.suppress(OSError):
            if not self._start.startswith(os.pread(fd, len(self._start), 0)) or (to_end and size < self._offset):
                self._offset, self._start = 0, b""
            while self._offset < size:
                lines = read_lines(fd, self._offset) or (os.pread(fd, size, self._offset) if to_end else b"")
                self._offset += len(lines)
                self._start += lines[: START_BYTES - len(self._start)]
                for line in lines.splitlines():
                    if line.strip():
                        self._take(line.decode("utf-8-sig", errors="replace"))
                if not lines or not to_end:
                    break
        os.close(fd)

    def mask(self, secrets: Secrets) -> None:
        if self._offset:
            with contextlib.suppress(OSError), open(self._path, "r+b") as file:
                content = file.read()
                if any(value in content for value in secrets.values):
                    file.seek(0)
                    file.write(Masker(secrets.values).finish(content))
                    file.truncate()
