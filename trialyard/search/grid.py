"""Numbers the points of a grid over a nested space, so that any one is found without listing the others."""

import math
from collections import defaultdict

from trialyard.spec.space import Choice, Dimension, Point, Space

MAX_LISTED = 100  # a range with more values is refined round by round, like a continuous one


class Grid:
    """In round r a continuous axis has 2**r - 1 values. With `round_=None` every axis must be finite."""

    def __init__(self, space: Space, round_: int | None = None) -> None:
        self._dimensions = space.dimensions
        self._children: dict[tuple[int, int] | None, list[int]] = defaultdict(list)
        for index, dimension in enumerate(space.dimensions):
            self._children[dimension.parent].append(index)
        self._widths = [_width(dimension, round_) for dimension in space.dimensions]
        self._branches: dict[int, list[int]] = {}  # for a choice with branches: the points under each option
        self._sizes = list(self._widths)
        for index in sorted({parent[0] for parent in self._children if parent}, reverse=True):
            self._branches[index] = [self._size_of((index, n)) for n in range(self._widths[index])]
            self._sizes[index] = sum(self._branches[index])
        self.size = self._size_of(None)
        self.is_whole_space = self._widths == [dimension.domain.size for dimension in space.dimensions]

    def nth(self, number: int) -> Point:
        """For 0 <= number < size. The last parameter changes fastest."""
        point: list[float | None] = [None] * len(self._dimensions)
        self._fill(point, None, number)
        return tuple(point)

    def _size_of(self, parent: tuple[int, int] | None) -> int:
        return math.prod(self._sizes[index] for index in self._children.get(parent, ()))

    def _fill(self, point: list[float | None], parent: tuple[int, int] | None, number: int) -> None:
        for index in reversed(self._children.get(parent, ())):
            number, own = divmod(number, self._sizes[index])
            domain, width = self._dimensions[index].domain, self._widths[index]
            if index not in self._branches:
                point[index] = domain.nth(own) if width == domain.size else domain.quantile((own + 1) / (width + 1))
                continue
            for option, size in enumerate(self._branches[index]):
                if own < size:
                    point[index] = option
                    self._fill(point, (index, option), own)
                    break
                own -= size


def _width(dimension: Dimension, round_: int | None) -> int:
    size = dimension.domain.size
    refined: int = 2 ** (round_ or 1) - 1
    if size is None:
        return refined
    listed = round_ is None or size <= MAX_LISTED or isinstance(dimension.domain, Choice)
    return size if listed else min(size, refined)
