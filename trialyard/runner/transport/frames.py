"""What travels on a stream channel: a line of JSON, then as many bytes as its `size` says."""

from __future__ import annotations

import json
from typing import Any, Callable


def frame(header: dict[str, Any], body: bytes = b"") -> bytes:
    return json.dumps({**header, "size": len(body)}).encode() + b"\n" + body


class Garbled(EOFError):
    """Something else has written to the stream, so it is of no more use."""


class Frames:
    """`read` blocks for some bytes, and returns none at the end of the stream."""

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read = read
        self._buffer = bytearray()

    def line(self) -> bytes:
        while (end := self._buffer.find(b"\n")) < 0:
            self._fill()
        return self._take(end + 1)

    def next(self) -> tuple[dict[str, Any], bytes]:
        line = self.line()
        try:
            header = json.loads(line)
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict) or type(header.get("size")) is not int or header["size"] < 0:
            raise Garbled(line[:80].decode(errors="replace").strip())
        while len(self._buffer) < header["size"]:
            self._fill()
        return header, self._take(header["size"])

    def _fill(self) -> None:
        data = self._read()
        if not data:
            raise EOFError(self._take(len(self._buffer)).decode(errors="replace"))
        self._buffer += data

    def _take(self, count: int) -> bytes:
        taken = bytes(self._buffer[:count])
        del self._buffer[:count]
        return taken
