"""Moves a point at random inside the region that the constraints allow, so that no part of it is favoured."""

import bisect
import random
from collections.abc import Callable

from trialyard.spec.ranges import Range
from trialyard.spec.space import Choice, Point, Space

SWEEPS = 20
MAX_CHECKS = 2000
RESOLUTION = 2**53


def mixed(space: Space, start: Point, allows: Callable[[Point], bool], rng: random.Random) -> Point:
    """Slice sampling, one dimension at a time: a draw that is not allowed narrows the range of the next."""
    domains = [dimension.domain for dimension in space.dimensions]
    # An inactive dimension has a value too, in case a move brings its branch to life.
    values = [domain.quantile(rng.random()) if x is None else x for domain, x in zip(domains, start, strict=True)]
    shares = list(map(_share, domains, values))
    checks = 0
    for index in list(range(len(domains))) * SWEEPS:
        low, high = 0.0, 1.0
        while checks < MAX_CHECKS:
            checks += 1
            share = rng.uniform(low, high)
            moved = [*values[:index], domains[index].quantile(share), *values[index + 1 :]]
            if moved == values or allows(space.active(moved)):
                values, shares[index] = moved, share
                break
            low, high = (share, high) if share < shares[index] else (low, share)
    return space.active(values)


def _share(domain: Range | Choice, value: float) -> float:
    """The reverse of `quantile`. For a discrete value it is the middle of the shares that give it."""
    ends = (
        find(range(RESOLUTION), value, key=lambda number: domain.quantile(number / RESOLUTION))
        for find in (bisect.bisect_left, bisect.bisect_right)
    )
    return sum(ends) / 2 / RESOLUTION
