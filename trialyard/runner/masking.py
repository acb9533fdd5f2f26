"""Keeps the secrets that a trial prints out of its log, and so out of all that quotes the log."""

from __future__ import annotations

import os
import re
from typing import Iterable, Mapping

MASK = b"***"
SHORTEST = 6  # a value of fewer bytes may be part of anything


def values_of(names: Iterable[str], env: Mapping[str, str]) -> list[bytes]:
    """The longest first, as one may begin with another."""
    values = {os.fsencode(env.get(name, "")).strip() for name in names}
    return sorted((value for value in values if len(value) >= SHORTEST), key=len, reverse=True)


class Masker:
    """For one stream. It holds back only what could be the start of a secret. A short one counts only as a word."""

    def __init__(self, values: list[bytes]) -> None:
        self._values = values
        forms = (re.escape(one) if len(one) >= SHORTEST else rb"(?<!\w)%b(?!\w)" % re.escape(one) for one in values)
        self._pattern = re.compile(b"|".join(forms) or b"(?!)")
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        cut = min((_unfinished(data, value) for value in self._values), default=len(data))
        if not any(value in data for value in self._values):  # many times quicker than the pattern
            self._held = data[cut:]
            return data[:cut]
        cut = next((m.start() for m in self._pattern.finditer(data) if m.start() < cut < m.end()), cut)
        self._held = data[cut:]
        return self._pattern.sub(MASK, data[:cut])

    def finish(self, data: bytes = b"") -> bytes:
        data, self._held = self._held + data, b""
        return self._pattern.sub(MASK, data)


def _unfinished(data: bytes, value: bytes) -> int:
    """Where a start of `value` runs to the end of `data`; or else that end."""
    at = data.find(value[:1], max(0, len(data) - len(value) + 1))
    while at >= 0 and not value.startswith(data[at:]):
        at = data.find(value[:1], at + 1)
    return len(data) if at < 0 else at
