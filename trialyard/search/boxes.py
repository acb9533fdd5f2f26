"""Finds points in a region that is too small for random draws to hit.

The space is split again and again, and a part in which a constraint cannot hold is dropped whole. So a search that
runs out of parts has shown that no point is left.
"""

import random
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from trialyard.search.intervals import Interval, IntervalConstraint
from trialyard.spec.constraints import Constraint, first_broken
from trialyard.spec.ranges import Range
from trialyard.spec.space import Choice, Point, Space, flatten

Box = tuple[tuple[int, int], ...]  # for each dimension, the numbers of its first and last value
SHARES = 2**53  # how many values a continuous range is taken to have


class Boxes:
    """A point is only given if `admits` accepts it."""

    def __init__(self, space: Space, constraints: Sequence[Constraint], admits: Callable[[Point], bool]) -> None:
        self._space = space
        self._constraints = constraints
        self._over_intervals = [IntervalConstraint(constraint.text) for constraint in constraints]
        self._admits = admits
        self._domains = [dimension.domain for dimension in space.dimensions]
        self.whole: Box = tuple((0, _count(domain) - 1) for domain in self._domains)
        # For each name in a constraint, the dimensions that bear on its value.
        self._sources = {
            name: [index for index, dimension in enumerate(space.dimensions) if _overlap(name, dimension.name)]
            for constraint in constraints
            for name in constraint.names
        }

    def search(self, stack: list[Box], rng: random.Random, steps: int, cut: float = 0.5) -> Point | None:
        """Works through `stack` depth first. The box of the point that it gives stays there, for the next call.

        Each side is split at the share `cut`. It is the same for all, as parts that line up are dropped much sooner.
        """
        while stack and steps:
            steps -= 1
            box = stack[-1]
            wide = self._wide(box)
            deciding = self._deciding(box, wide)
            if deciding is None:
                stack.pop()
                continue
            if not deciding and self._admits(point := self._point([rng.randint(*side) for side in box])):
                return point
            stack.pop()
            if choices := deciding or sorted(wide):
                stack += self._parts(box, choices, cut, rng)
        return None

    def _wide(self, box: Box) -> set[int]:
        """The dimensions that are known to be active, and that still have several values."""
        active: list[bool] = []
        for dimension in self._space.dimensions:
            parent = dimension.parent
            active.append(parent is None or (active[parent[0]] and box[parent[0]] == (parent[1], parent[1])))
        return {index for index, (first, last) in enumerate(box) if active[index] and first < last}

    def _deciding(self, box: Box, wide: set[int]) -> list[int] | None:
        """The dimensions of the first constraint that may or may not hold in the box. None if one cannot hold."""
        corner = flatten(self._space.params(self._point([first for first, _ in box])))
        depends = {name: [index for index in sources if index in wide] for name, sources in self._sources.items()}
        values: dict[str, Any] = {}
        for name, indices in depends.items():
            if not indices and name in corner:
                values[name] = corner[name]
            elif len(indices) == 1 and (interval := self._interval(name, indices[0], box)):
                values[name] = interval
        deciding: list[int] = []
        for constraint, over_intervals in zip(self._constraints, self._over_intervals, strict=True):
            indices = [index for name in constraint.names for index in depends[name]]
            holds = over_intervals.verdict(values) if indices else not first_broken([constraint], corner)
            if holds is False:
                return None
            if holds is None and not deciding:
                deciding = indices
        return deciding

    def _interval(self, name: str, index: int, box: Box) -> Interval | None:
        domain, (first, last) = self._domains[index], box[index]
        if self._space.dimensions[index].name != name:
            return None
        if isinstance(domain, Range):
            return Interval(float(_nth(domain, first)), float(_nth(domain, last)))
        options = domain.options[first : last + 1]
        numbers = all(isinstance(option, int | float) and abs(option) < 1e300 for option in options)
        return Interval(float(min(options)), float(max(options))) if numbers else None

    def _parts(self, box: Box, choices: list[int], cut: float, rng: random.Random) -> list[Box]:
        """Splits the box across the dimension that has been narrowed least, and gives the parts in random order."""
        index = max(choices, key=lambda at: (box[at][1] - box[at][0] + 1) / (self.whole[at][1] + 1))
        first, last = box[index]
        middle = first + int(cut * (last - first))
        sides = rng.sample([(first, middle), (middle + 1, last)], 2)
        return [(*box[:index], side, *box[index + 1 :]) for side in sides]

    def _point(self, numbers: Sequence[int]) -> Point:
        return self._space.active(list(map(_nth, self._domains, numbers)))


def _overlap(one: str, other: str) -> bool:
    """Whether two dotted names are the same, or one lies inside the other."""
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _count(domain: Range | Choice) -> int:
    if domain.size is not None or isinstance(domain, Choice):
        return domain.size or 1
    return round((domain.quantile(1) - domain.quantile(0)) / domain.step) + 1 if domain.step else SHARES + 1


def _nth(domain: Range | Choice, number: int) -> float:
    """Like `domain.nth`, but also for a range with infinitely many values. The values rise with `number`."""
    return domain.nth(number) if isinstance(domain, Choice) else _nth_of_range(domain, number)


@lru_cache(4096)  # A search asks for the same few values again and again.
def _nth_of_range(domain: Range, number: int) -> float:
    if domain.size is not None:
        return domain.nth(number)
    return domain.snap(domain.quantile(0) + number * domain.step) if domain.step else domain.quantile(number / SHARES)
