"""Moves a point at random inside the region that the constraints allow, so that no part of it is favoured."""

import bisect
import random
from collections import Counter
from collections.abc import Callable

from trialyard.spec.ranges import Range
from trialyard.spec.space import Choice, Point, Space

SWEEPS, BALANCED_SWEEPS, LAST_SWEEPS = 20, 8, 3
TRIES = 10  # for one move
RESOLUTION = 2**53

# Gives an allowed point that has the same value in that dimension, or None.
Balance = Callable[[Point, int], Point | None]


def mixed(space: Space, start: Point, allows: Callable[[Point], bool], balance: Balance, rng: random.Random) -> Point:
    """Slice sampling, one dimension at a time: a draw that is not allowed narrows the range of the next.

    Under an equality, a dimension cannot move alone. So those that have hardly moved get further moves, which
    `balance` makes up for in other dimensions. That favours the edges of an inequality, so a few plain moves follow.
    """

    def plain(point: Point, _: int) -> Point | None:
        return point if allows(point) else None

    walk = _Walk(space, start, rng)
    indices = list(range(len(space.dimensions)))
    moves = Counter(index for index in indices * SWEEPS if walk.move(index, plain))
    if pinned := [index for index in indices if moves[index] < SWEEPS / 4]:
        for index in pinned * BALANCED_SWEEPS:
            walk.move(index, balance)
        for index in indices * LAST_SWEEPS:
            walk.move(index, plain)
    return space.active(walk.values)


class _Walk:
    def __init__(self, space: Space, start: Point, rng: random.Random) -> None:
        self._space, self._rng = space, rng
        self._domains = [dimension.domain for dimension in space.dimensions]
        # An inactive dimension has a value too, in case a move makes its branch active.
        pairs = zip(self._domains, start, strict=True)
        self.values = [domain.quantile(rng.random()) if value is None else value for domain, value in pairs]
        self._shares: dict[tuple[int, float], float] = {}  # by dimension and value

    def move(self, index: int, settle: Balance) -> bool:
        """Returns whether the dimension has a new value."""
        low, high = 0.0, 1.0
        for _ in range(TRIES):
            share = self._rng.uniform(low, high)
            moved = [*self.values[:index], self._domains[index].quantile(share), *self.values[index + 1 :]]
            if moved == self.values:
                return False
            if settled := settle(self._space.active(moved), index):
                self.values = [old if new is None else new for old, new in zip(moved, settled, strict=True)]
                self._shares[index, moved[index]] = share
                return True
            low, high = (share, high) if share < self._share(index) else (low, share)
        return False

    def _share(self, index: int) -> float:
        key = index, self.values[index]
        if key not in self._shares:
            self._shares[key] = _share(self._domains[index], self.values[index])
        return self._shares[key]


def _share(domain: Range | Choice, value: float) -> float:
    """The reverse of `quantile`. For a discrete value it is the middle of the shares that give it."""
    ends = (
        find(range(RESOLUTION), value, key=lambda number: domain.quantile(number / RESOLUTION))
        for find in (bisect.bisect_left, bisect.bisect_right)
    )
    return sum(ends) / 2 / RESOLUTION
