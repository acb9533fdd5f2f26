"""Attempts whose folders, files and environment are made before their turn.

Between two very short trials the runner's caches are cold, so a dozen at once cost half of what they cost one by one.
"""

from __future__ import annotations

import contextlib
import itertools
from typing import Any, Callable, Iterable

from trialyard.runner.attempt.attempt import Attempt, is_plain

BATCH = 16  # each holds its log open


class Ahead:
    def __init__(self) -> None:
        self._attempts: dict[str, Attempt] = {}

    def fill(self, orders: Iterable[dict[str, Any]], make: Callable[[dict[str, Any]], Attempt]) -> None:
        """Does nothing while some are left. What goes wrong here does so again at the attempt's turn."""
        if not self._attempts:
            with contextlib.suppress(OSError, ValueError):
                for order in filter(is_plain, itertools.islice(orders, BATCH)):
                    self._attempts[order["attempt"]] = make(order)

    def take(self, name: str) -> Attempt | None:
        return self._attempts.pop(name, None)

    def drop(self, name: str) -> None:
        if attempt := self.take(name):
            attempt.output.close()

    def clear(self) -> None:
        for name in list(self._attempts):
            self.drop(name)
