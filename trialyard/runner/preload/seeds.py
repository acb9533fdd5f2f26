"""Gives a forked trial the random generators that a fresh process would have after the same imports."""

from __future__ import annotations

import contextlib
import gc
import os
import random
import sys
from typing import Any


class Seeds:
    """A context for the imports. A generator that they seeded keeps its state, and the others are seeded anew."""

    def __init__(self) -> None:
        self._seed = random.seed
        self._seeded = False
        self._state: Any = None
        self._numpy: Any = None
        self._torch: Any = None
        self._own: dict[int, random.Random] = {}  # The generators that modules made for themselves without a seed.
        self._own_bits: list[Any] = []  # The same for numpy.
        self._entropy: set[int] = set()  # The random numbers that the system gave to seed them.
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> None:
        def seed(a: Any = None, version: int = 2) -> None:
            self._seeded = a is not None
            self._seed(a, version)

        def seed_own(own: random.Random, a: Any = None, version: int = 2) -> None:
            self._own.pop(id(own), None)
            if a is None:
                self._own[id(own)] = own
            real_seed(own, a, version)

        def restore_own(own: random.Random, state: Any) -> None:
            self._own.pop(id(own), None)
            real_restore(own, state)

        def urandom(size: int) -> bytes:
            self._entropy.add(int.from_bytes(drawn := os.urandom(size), "big"))
            return drawn

        real_seed, real_restore = random.Random.seed, random.Random.setstate
        self._state = random.getstate()
        for owner, name, stand_in in [
            (random, "seed", seed),
            (random.Random, "seed", seed_own),
            (random.Random, "setstate", restore_own),
            (random, "_urandom", urandom),  # numpy gets its seeds from `secrets`, which calls this.
        ]:
            self._undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, stand_in)

    def __exit__(self, *_: object) -> None:
        self._undo.close()
        self._state = random.getstate() if self._seeded and random.getstate() != self._state else None
        numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
        if numpy and _unseeded(numpy):
            self._numpy = numpy
        if kind := getattr(numpy, "BitGenerator", None):
            found = [one for one in gc.get_objects() if issubclass(type(one), kind)]
            self._own_bits = [bits for bits in found if _began_with(bits, self._entropy)]
        # A seed of more than 40 bits was not picked by a person.
        if torch and hasattr(torch, "default_generator") and torch.initial_seed() >> 40:
            self._torch = torch

    def renew(self) -> None:
        """Called in the child, after the fork."""
        if self._state:  # `random` seeds itself anew at every fork.
            random.setstate(self._state)
        for own in self._own.values():
            random.Random.seed(own)
        for bits in self._own_bits:
            bits.__init__()
        if self._numpy:
            self._numpy.seed()
        if self._torch:
            self._torch.default_generator.seed()  # CUDA's generators do not exist yet


def _began_with(bits: Any, entropy: set[int]) -> bool:
    """Whether a numpy generator was seeded by the system, and has been given no other state since.

    Once numbers have been drawn, only the increment of a PCG generator still shows that.
    """
    with contextlib.suppress(Exception):
        if bits._seed_seq.entropy in entropy:
            now, first = bits.state["state"], type(bits)(bits._seed_seq).state["state"]
            return bool(now["inc"] == first["inc"]) if "inc" in now else repr(now) == repr(first)
    return False


def _unseeded(numpy_random: Any) -> bool:
    """`seed(x)` drops the seed sequence. So does `seed()`, which leaves this key and position behind."""
    bits = getattr(numpy_random.mtrand._rand, "_bit_generator", None)
    if getattr(bits, "_seed_seq", None) is not None:
        return True
    _, key, position, *_ = numpy_random.get_state()
    return bool(key[0] == 0x80000000 and position != 624)
