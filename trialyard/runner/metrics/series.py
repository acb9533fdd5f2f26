"""The points of one metric from one source: which of them make its curve, and what they come to in the end."""

from __future__ import annotations

import bisect
import math
from array import array
from typing import Iterator, NamedTuple

from trialyard.runner.metrics.curves import Position
from trialyard.runner.metrics.values import Value


class Point(NamedTuple):
    step: float
    value: Value
    batch: float = 0  # The global step, where `step` is the epoch. It tells apart the measurements of one epoch.


class Series:
    """Holds all the points, in the order in which they were written. There may be millions, so they are in arrays."""

    def __init__(self) -> None:
        self.steps = array("d")  # On the trial's curve, where they never go back.
        self._given_steps = array("d")
        self._batches = array("d")
        self._numbers = array("d")
        self._texts: dict[int, str] = {}
        self._position = Position()

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> Point:
        return Point(self._given_steps[index], self._texts.get(index, self._numbers[index]), self._batches[index])

    def append(self, point: Point) -> None:
        if isinstance(point.value, str):
            self._texts[len(self)] = point.value
        self._numbers.append(math.nan if isinstance(point.value, str) else point.value)
        self._given_steps.append(point.step)
        self._batches.append(point.batch)
        self.steps.append(self._position.at(point.step))

    def cut(self, length: int) -> None:
        """Removes the points from this index on."""
        for column in (self.steps, self._given_steps, self._batches, self._numbers):
            del column[length:]
        self._texts = {index: text for index, text in self._texts.items() if index < length}
        self._position = Position.after(self._given_steps[-1], self.steps[-1]) if length else Position()

    def has_at(self, index: int, point: Point) -> bool:
        own = self[index]
        return own.step == point.step and repr(own.value) == repr(point.value)  # As numbers, two NaNs would differ.

    def count_before(self, step: float) -> int:
        """How many points at the start have a lower step than this."""
        return next((index for index, given in enumerate(self._given_steps) if given >= step), len(self))

    def order_by_batch(self) -> list[int] | None:
        """The indices of the points by their global steps, or None if they are in that order already."""
        order = sorted(range(len(self)), key=self._batches.__getitem__)
        return None if order == list(range(len(self))) else order

    def aggregate(self, how: str, skip_first: int, skip_last: int) -> Value | None:
        """None if no point is left."""
        indices = range(skip_first, len(self) - skip_last)
        if not indices:
            return None
        if how == "last" or indices[-1] in self._texts:
            return self[indices[-1]].value
        numbers = [self._numbers[index] for index in indices if index not in self._texts]
        known = [number for number in numbers if not math.isnan(number)]
        if how in ("min", "max"):  # As with `use: best`, a training that diverged keeps what it had reached.
            return (min if how == "min" else max)(known, default=math.nan)
        if len(known) < len(numbers):
            return math.nan
        if how == "median":
            import statistics  # It is slow to import.

            return statistics.median(numbers)
        return sum(numbers) / len(numbers)


class CurveRules(NamedTuple):
    skip_first: int
    skip_last: int
    in_full: int | None  # So many steps are sent before thinning begins. With None, every point is sent.
    sign: int  # For an objective with `use: best`, a value times this is a loss. Otherwise it is 0.
    repeats_replace: bool  # A point with the same step and batch as the one before it replaces that.


class CurvePicker:
    """Picks the points of a growing series that are sent as its curve.

    Successive points form groups, and each group is sent as one point: its last, or its best under `use: best`. At
    first a group is one step. Then groups double in width again and again, so the curve grows only as the logarithm
    of the series. Widths depend on nothing but the number of steps so far, so stoppers still compare like with like.
    """

    def __init__(self, series: Series, rules: CurveRules) -> None:
        self._series = series
        self._rules = rules
        self._next = rules.skip_first  # The first point that has not been looked at.
        self._starts = array("q")  # The first point of each group.
        self._room = 0  # How many more steps fit into the last group.
        self._pick = 0  # The point that stands for the last group.
        self._is_pick_sent = True
        self._steps_repeat = False

    def due(self, at_end: bool = False) -> Iterator[int]:
        """The indices of the points that are to be sent now."""
        steps = self._series.steps
        while self._next < len(steps) - self._rules.skip_last:
            index = self._next
            self._next += 1
            if self._starts and steps[index] == steps[index - 1]:
                self._steps_repeat = True
            elif self._room:
                self._room -= 1
            else:
                yield from self._unsent_pick()
                self._room = self._width() - 1
                self._starts.append(index)
            if index == self._starts[-1] or not self._pick_beats(index):
                self._pick, self._is_pick_sent = index, False
            # Where an epoch has many points, it is whole only when the next has begun.
            if self._rules.in_full is None or not (self._room or self._steps_repeat):
                yield from self._unsent_pick()
        if at_end and self._starts:
            yield from self._unsent_pick()
            if steps[self._next - 1] != steps[self._pick]:
                yield self._next - 1

    def go_back(self, length: int) -> float | None:
        """Call it before the series is cut to this length. Returns the step from which the sent curve is void."""
        limit = length - self._rules.skip_last
        if not self._starts or self._next <= limit:
            return None
        group = max(0, bisect.bisect_left(self._starts, limit) - 1)
        self._next, self._room, self._is_pick_sent = self._starts[group], 0, True
        del self._starts[group:]
        return self._series.steps[self._next]

    def _width(self) -> int:
        """The number of steps in the next group."""
        in_full, groups = self._rules.in_full, len(self._starts)
        if in_full is None or groups < in_full:
            return 1
        return 2 << (groups - in_full) // (in_full // 2)

    def _pick_beats(self, index: int) -> bool:
        if not self._rules.sign:
            return False
        pick, point = self._series[self._pick], self._series[index]
        if self._rules.repeats_replace and (pick.step, pick.batch) == (point.step, point.batch):
            return False
        return self._loss(pick.value) < self._loss(point.value)

    def _loss(self, value: Value) -> float:
        return self._rules.sign * value if isinstance(value, float) and math.isfinite(value) else math.inf

    def _unsent_pick(self) -> Iterator[int]:
        if not self._is_pick_sent:
            self._is_pick_sent = True
            yield self._pick
