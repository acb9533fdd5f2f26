"""A search space as the unit cube, where the models work. A row has NaN for each inactive dimension."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialyard.spec.ranges import Range
from trialyard.spec.space import Choice, Point, Space

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

MAX_LEVELS = 512  # an axis with more values is treated as continuous, and rounded at the end
SIGMAS = 8  # the width that a normal axis is given


class Axis:
    """One dimension. A discrete one has `levels`: the positions of its values, ascending."""

    def __init__(self, domain: Range | Choice) -> None:
        self._range = domain if isinstance(domain, Range) else None
        self.normal = isinstance(domain, Range) and domain.sigma is not None
        self.ordered = True
        self._values: Sequence[float] = ()
        if isinstance(domain, Choice):
            options = domain.options
            self.ordered = all(isinstance(x, int | float) and not isinstance(x, bool) for x in options)
            # By rank, not by size: whoever lists 1e-4, 1e-3 and 1e-2 means equal steps.
            self._values = sorted(range(domain.size), key=lambda i: options[i] if self.ordered else i)
            self.levels = (np.arange(domain.size) + 0.5) / domain.size
        else:
            self._low, self._high = _ends(domain)
            self._values = self._few_values(domain)
            self.levels = np.array([self._position(domain, value) for value in self._values])
        self._positions = dict(zip(self._values, self.levels.tolist(), strict=True))
        self._borders = (self.levels[1:] + self.levels[:-1]) / 2

    def position(self, value: float) -> float:
        if self._range is None or value in self._positions:
            return float(self._positions[value])
        return self._position(self._range, value)

    def positions(self, values: Sequence[Any]) -> Array:
        """`position` of each, and NaN for None."""
        domain = self._range
        bounded = domain and domain.step is None and not (self.normal or domain.quantiles) and self._low != self._high
        if domain and bounded and None not in values:
            scaled: Array = np.array(list(map(math.log, values)) if domain.log else values, dtype=float)
            return np.clip((scaled - self._low) / (self._high - self._low), 0.0, 1.0)
        known = {value: math.nan if value is None else self.position(value) for value in set(values)}
        return np.array([known[value] for value in values])

    def value(self, position: float) -> float:
        if self._values or self._range is None:
            return self._values[int(np.searchsorted(self._borders, position))]
        if position in (0, 1) and not self.normal:  # exp(log(x)) is not quite x
            return self._range.snap(self._range.high if position else self._range.low)
        return self._unscaled(self._range, position)

    def level(self, positions: Array) -> Indices:
        """The index of the nearest level."""
        return np.searchsorted(self._borders, positions)

    def _unscaled(self, domain: Range, position: float) -> float:
        if domain.quantiles:
            return domain.quantile(position)
        x = (1 - position) * self._low + position * self._high
        return domain.snap(math.exp(x) if domain.log else x)

    def _position(self, domain: Range, value: float) -> float:
        if self._high == self._low:
            return 0.5
        if domain.quantiles:
            return domain.share(value)
        x = value if not domain.log else math.log(value) if value > 0 else -math.inf
        return min(max((x - self._low) / (self._high - self._low), 0.0), 1.0)

    def _few_values(self, domain: Range) -> list[float]:
        if domain.size is not None:
            return [domain.nth(n) for n in range(domain.size)] if domain.size <= MAX_LEVELS else []
        if domain.step is None:
            return []
        low, high = self._unscaled(domain, 0), self._unscaled(domain, 1)
        if (high - low) / domain.step > MAX_LEVELS:
            return []
        return [domain.snap(low + n * domain.step) for n in range(round((high - low) / domain.step) + 1)]


class Cube:
    def __init__(self, space: Space) -> None:
        self.space = space
        self.axes = [Axis(dimension.domain) for dimension in space.dimensions]
        self.width = len(self.axes)
        self.unordered = np.array([not axis.ordered for axis in self.axes], dtype=bool)
        self.counts = np.array([len(axis.levels) for axis in self.axes], dtype=np.intp)  # 0: continuous
        self.normal = np.array([axis.normal for axis in self.axes], dtype=bool)
        # A parameter that several branches declare alike is one parameter to the trial. Its twin is the first.
        alike = [(dimension.name, repr(dimension.domain)) for dimension in space.dimensions]
        first = {entry: index for index, entry in reversed(list(enumerate(alike)))}
        self.twins = np.array([first[entry] for entry in alike], dtype=np.intp)
        self._copies = np.flatnonzero(self.twins != np.arange(self.width))

    def row(self, point: Point) -> list[float]:
        return [math.nan if x is None else axis.position(x) for axis, x in zip(self.axes, point, strict=True)]

    def point(self, row: Array) -> Point:
        pairs = zip(self.axes, row.tolist(), strict=True)
        return self.space.active([None if math.isnan(x) else axis.value(x) for axis, x in pairs])

    def random(self, count: int, rng: np.random.Generator) -> Array:
        """Raw rows, which `snap` makes real."""
        rows = rng.random((count, self.width))
        if self.normal.any():
            rows[:, self.normal] = rng.normal(0.5, 1 / SIGMAS, (count, int(self.normal.sum())))
        return rows

    def filled(self, rows: Array, rng: np.random.Generator) -> Array:
        """Random values in place of NaN, for a change of branch to bring to life."""
        return np.where(np.isnan(rows), self.random(len(rows), rng), rows)

    def shared(self, rows: Array) -> Array:
        """With an active parameter's value given to its twins in the other branches."""
        if not len(self._copies):
            return rows
        rows = rows.copy()
        for index in self._copies:
            rows[:, self.twins[index]] = np.fmax(rows[:, self.twins[index]], rows[:, index])
        return rows[:, self.twins]

    def snap(self, rows: Array) -> Array:
        """Raw rows as real points: inside the cube, on the levels, and NaN where inactive."""
        rows = np.clip(rows, 0, 1)
        for index, (axis, dimension) in enumerate(zip(self.axes, self.space.dimensions, strict=True)):
            if len(axis.levels):
                rows[:, index] = axis.levels[axis.level(rows[:, index])]
            if dimension.parent:
                parent, option = dimension.parent
                rows[rows[:, parent] != self.axes[parent].position(option), index] = np.nan
        return rows


def _ends(domain: Range) -> tuple[float, float]:
    """What positions 0 and 1 stand for; on a log axis, its logarithm."""
    if domain.mean is not None and domain.sigma is not None:
        return domain.mean - domain.sigma * SIGMAS / 2, domain.mean + domain.sigma * SIGMAS / 2
    if domain.log:
        return math.log(domain.low), math.log(domain.high)
    margin = (domain.step or 0) / 2 if domain.anchored else 0  # so that the end values get a full share
    return domain.low - margin, domain.high + margin
