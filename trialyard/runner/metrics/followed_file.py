"""Reads the lines of a file that may appear, grow, and be written anew."""

from __future__ import annotations

import contextlib
import os
import zlib
from typing import Callable

from trialyard.runner.secrets.masking import Masker, Secrets
from trialyard.runner.transport.mailbox import CHUNK, read_lines

COMPARED_BYTES = 4096  # So many bytes at each end of what has been read tell whether it is still the same file.


class FollowedFile:
    """`take` gets each line. If the file is written anew, `rewound` is called, and the lines come from the first."""

    def __init__(self, path: str, take: Callable[[str], None], rewound: Callable[[], None] = lambda: None) -> None:
        self.offset = 0
        self._path = path
        self._take = take
        self._rewound = rewound
        self._start = self._end = b""  # The first and the last bytes of what has been read.
        self._skipped = 0  # The bytes at the start that were never read.
        self._checksum = 0  # Of all the bytes that were.
        self._read_state: tuple[int, int] | None = None  # Its size and time of change, when nothing was left to read.

    def skip_to_end(self) -> None:
        """What the file holds now is not read, unless it is written anew. Raises OSError."""
        with open(self._path, "rb") as file:
            self.offset = self._skipped = os.fstat(file.fileno()).st_size
            length = min(self.offset, COMPARED_BYTES)
            self._start, self._end = (os.pread(file.fileno(), length, at) for at in (0, self.offset - length))

    def rewind(self) -> None:
        self.offset = self._skipped = self._checksum = 0
        self._start = self._end = b""
        self._rewound()

    def read(self, to_end: bool, ends_whole: bool = True) -> None:
        """With `to_end` and `ends_whole`, a last line that has no line break is read too."""
        # Usually there is no file, and this is much cheaper than an exception.
        if not self.offset and not os.access(self._path, os.F_OK):
            return
        try:
            status = os.stat(self._path)
            state = status.st_size, status.st_mtime_ns
            if state == self._read_state and not to_end:
                return
            fd = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return
        with contextlib.suppress(OSError):
            if to_end and not self._is_wholly_the_same(fd):
                self.rewind()
            while self._read_chunk(fd, status.st_size if to_end and ends_whole else 0):
                if not to_end or self.offset >= status.st_size:
                    break
            else:
                self._read_state = state
        os.close(fd)

    def mask(self, secrets: Secrets) -> None:
        if self.offset:
            with contextlib.suppress(OSError), open(self._path, "r+b") as file:
                content = file.read()
                if any(value in content for value in secrets.values):
                    file.seek(0)
                    file.write(Masker(secrets.values).finish(content))
                    file.truncate()

    def _read_chunk(self, fd: int, unbroken: int) -> bool:
        """Returns False if there was nothing to read. Up to `unbroken` bytes are taken without a line break."""
        lines = read_lines(fd, self.offset) or os.pread(fd, unbroken, self.offset)
        # This comes after the reading, as the file may be written anew at any moment.
        ends = os.pread(fd, len(self._start), 0), os.pread(fd, len(self._end), self.offset - len(self._end))
        if ends != (self._start, self._end):
            self.rewind()
            return self._read_chunk(fd, unbroken)
        self.offset += len(lines)
        self._start += lines[: COMPARED_BYTES - len(self._start)]
        self._end = (self._end + lines[-COMPARED_BYTES:])[-COMPARED_BYTES:]
        self._checksum = zlib.crc32(lines, self._checksum)
        for line in text_lines(lines):
            self._take(line)
        return bool(lines)

    def _is_wholly_the_same(self, fd: int) -> bool:
        """A value in the middle may have changed for one of the same length."""
        checksum = 0
        for at in range(self._skipped, self.offset, CHUNK):
            checksum = zlib.crc32(os.pread(fd, min(CHUNK, self.offset - at), at), checksum)
        return checksum == self._checksum


def text_lines(data: bytes) -> list[str]:
    """The lines that are not blank."""
    return [line.decode("utf-8-sig", errors="replace") for line in data.splitlines() if line.strip()]
