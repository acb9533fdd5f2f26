"""Gives a forked trial the global random generators that a fresh process would have after the same imports."""

from __future__ import annotations

import random
import sys
from typing import Any


class Seeds:
    """Around the imports. A generator that one of them seeded keeps its state, and the others are seeded anew."""

    def __init__(self) -> None:
        self._seed = random.seed
        self._seeded = False
        self._state: Any = None
        self._numpy: Any = None
        self._torch: Any = None

    def __enter__(self) -> None:
        def seed(a: Any = None, version: int = 2) -> None:
            self._seeded = a is not None
            self._seed(a, version)

        self._state = random.getstate()
        random.seed = seed

    def __exit__(self, *_: object) -> None:
        random.seed = self._seed
        self._state = random.getstate() if self._seeded and random.getstate() != self._state else None
        numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
        if numpy and _unseeded(numpy):
            self._numpy = numpy
        if torch and hasattr(torch, "default_generator") and torch.initial_seed() >> 40:  # people pick shorter ones
            self._torch = torch

    def renew(self) -> None:
        """In the child."""
        if self._state:  # `random` seeds itself anew at every fork
            random.setstate(self._state)
        if self._numpy:
            self._numpy.seed()
        if self._torch:
            self._torch.default_generator.seed()  # CUDA's generators do not exist yet


def _unseeded(numpy_random: Any) -> bool:
    """`seed(x)` drops the seed sequence. So does `seed()`, which leaves this key and position behind."""
    bits = getattr(numpy_random.mtrand._rand, "_bit_generator", None)
    if getattr(bits, "_seed_seq", None) is not None:
        return True
    _, key, position, *_ = numpy_random.get_state()
    return bool(key[0] == 0x80000000 and position != 624)
