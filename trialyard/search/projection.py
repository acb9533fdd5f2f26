"""Moves a point onto a region that is too thin to hit by chance, such as a + b + c == 1, by Newton's method."""

import ast
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from trialyard.search.intervals import Comparison, IntervalConstraint
from trialyard.spec.constraints import Constraint
from trialyard.spec.ranges import Range
from trialyard.spec.space import Point, Space, flatten

MAX_STEPS = 12
# As shares of a parameter's range: the step that measures a slope, and how far inside an inequality to aim.
PROBE, INSIDE = 1e-7, 1e-12
_INWARDS = {ast.Lt: -1, ast.LtE: -1, ast.Gt: 1, ast.GtE: 1, ast.Eq: 0}  # the sign of left - right where it holds


class Projection:
    """Only ranges move; choices stay as they are. Each method gives None if it finds no way to meet the constraints."""

    def __init__(self, space: Space, constraints: Sequence[Constraint]) -> None:
        self._space = space
        self._constraints = [IntervalConstraint(constraint.text) for constraint in constraints]

    def nearest(self, point: Point) -> Point | None:
        """Moves every parameter of a broken comparison a little."""
        values, ranges = flatten(self._space.params(point)), self._ranges(point)
        if not self._solve(values, ranges):
            return None
        # Rounding one parameter to its step may break a constraint again, which those that are left make up for.
        for name in [name for name, domain in ranges.items() if domain.step]:
            values[name] = ranges.pop(name).snap(values[name])
            if not self._solve(values, ranges):
                return None
        return self._with(point, values)

    def balanced(self, point: Point, moved: int, rng: random.Random) -> Point | None:
        """The dimension `moved` stays, and for each broken comparison one other parameter makes up for it."""
        values, ranges = flatten(self._space.params(point)), self._ranges(point)
        ranges.pop(self._space.dimensions[moved].name, None)
        return self._with(point, values) if self._solve(values, ranges, rng) else None

    def _ranges(self, point: Point) -> dict[str, Range]:
        active = (one for one, value in zip(self._space.dimensions, point, strict=True) if value is not None)
        return {one.name: one.domain for one in active if isinstance(one.domain, Range)}

    def _with(self, point: Point, values: dict[str, Any]) -> Point:
        return tuple(
            one.domain.snap(values.get(one.name, old)) if old is not None and isinstance(one.domain, Range) else old
            for one, old in zip(self._space.dimensions, point, strict=True)
        )

    def _solve(self, values: dict[str, Any], ranges: dict[str, Range], rng: random.Random | None = None) -> bool:
        """Changes `values` until no comparison is broken. With `rng`, each comparison moves only one of its names."""
        # A comparison that was once broken stays in the system, or solving the next one would break it again.
        held: list[Comparison] = []
        free: dict[str, Range] = {}
        for _ in range(MAX_STEPS):
            unmet = [one for constraint in self._constraints for one in constraint.unmet(values)]
            if not unmet:
                return True
            for comparison in (one for one in unmet if one not in held):
                held.append(comparison)
                names = [name for name in comparison.names if name in ranges and name not in free]
                free |= {name: ranges[name] for name in ([rng.choice(names)] if rng and names else names)}
            if not free:
                return False
            try:
                moves = _newton_step(held, values, free)
            except (ArithmeticError, TypeError, ValueError):  # such as the logarithm of zero
                return False
            for name, move in moves.items():
                domain, wanted = free[name], values[name] + move
                values[name] = min(max(wanted, domain.low), domain.high)
                if values[name] != wanted:  # it has reached the end of its range
                    del free[name]
        return False


def _newton_step(held: Sequence[Comparison], values: dict[str, Any], free: dict[str, Range]) -> dict[str, float]:
    """The shortest move that would meet the comparisons if they were linear."""
    widths = {name: _width(domain, values[name]) for name, domain in free.items()}
    slopes, changes = [], []
    for comparison in held:
        gap = comparison.gap(values)
        row = [
            (comparison.gap(values | {name: values[name] + PROBE * width}) - gap) / PROBE
            if name in comparison.names
            else 0.0
            for name, width in widths.items()
        ]
        # Each row is scaled to length 1, so that comparisons of large and of small numbers weigh the same.
        length = math.hypot(*row) or 1.0
        slopes.append([slope / length for slope in row])
        changes.append(_INWARDS[type(comparison.op)] * INSIDE - gap / length)
    if not np.isfinite(slopes).all() or not np.isfinite(changes).all():
        raise OverflowError
    shares = np.linalg.lstsq(slopes, changes, rcond=None)[0].tolist()
    return {name: share * width for (name, width), share in zip(widths.items(), shares, strict=True)}


def _width(domain: Range, value: float) -> float:
    """How wide the range is, on its own scale at this value."""
    if domain.sigma is not None:
        return 4 * domain.sigma * (value if domain.log else 1)
    return value * math.log(domain.high / domain.low) if domain.log else domain.high - domain.low
