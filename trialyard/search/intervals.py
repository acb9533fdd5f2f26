"""Judges a constraint for whole ranges of values at once, by interval arithmetic."""

import ast
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from trialyard.spec.constraints import Constraint, equal
from trialyard.spec.expressions import Term, Values, as_number


class Interval(NamedTuple):
    low: float
    high: float


# True or False where it is so for all the values, and None where it may be either.
Verdict = bool | None


class Comparison(NamedTuple):
    """One equality or inequality of numbers in a constraint."""

    left: Term
    op: ast.cmpop
    right: Term
    names: tuple[str, ...]  # those that it uses

    def gap(self, values: Values) -> float:
        """Its left side less its right side."""
        return _interval(self.left(values)).low - _interval(self.right(values)).low


class IntervalConstraint(Constraint):
    """The value of a name may be an Interval as well. Its terms raise where no bounds are known."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._term_of = functools.cache(self.term)

    def term(self, node: ast.expr) -> Term:
        return operator.itemgetter(node.id) if isinstance(node, ast.Name) else super().term(node)

    def arithmetic(self, function: Callable[..., float], *arguments: ast.expr) -> Term:
        return self.call(lambda *operands: _bounds(function, *map(_interval, operands)), *arguments)

    def verdict(self, values: Values, part: ast.expr | None = None) -> Verdict:
        """Nothing is known of a name that `values` leaves out."""
        match part or self.tree:
            case ast.BoolOp(op=op, values=parts):
                verdicts = [self.verdict(values, one) for one in parts]
                return _all(verdicts) if isinstance(op, ast.And) else _any(verdicts)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _not(self.verdict(values, operand))
            case ast.Compare(left=left, ops=ops, comparators=rights):
                return _all([self._compared(*pair, values) for pair in zip([left, *rights], ops, rights, strict=False)])
            case ast.Name(id=name) if name in values and not isinstance(values[name], Interval):
                return bool(values[name])
        return None

    def unmet(self, values: Values, part: ast.expr | None = None) -> list[Comparison]:
        """The comparisons of numbers that one point fails, and has to meet for the constraint to hold."""
        match part or self.tree:
            case ast.BoolOp(op=ast.And(), values=parts):
                return [comparison for one in parts for comparison in self.unmet(values, one)]
            case ast.BoolOp(values=parts) if self.verdict(values, part) is False:
                return next(filter(None, (self.unmet(values, one) for one in parts)), [])
            case ast.Compare(left=first, ops=ops, comparators=rights):
                return [
                    Comparison(self._term_of(left), op, self._term_of(right), _names(self, left, right))
                    for left, op, right in zip([first, *rights], ops, rights, strict=False)
                    if not isinstance(op, ast.NotEq | ast.In | ast.NotIn)
                    and self._compared(left, op, right, values) is False
                    and all(isinstance(self._term_of(side)(values), Interval | int | float) for side in (left, right))
                ]
        return []

    def _compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr, values: Values) -> Verdict:
        try:
            a, b = self._term_of(left)(values), self._term_of(right)(values)
            if isinstance(op, ast.Eq | ast.NotEq):
                return _same(a, b) if isinstance(op, ast.Eq) else _not(_same(a, b))
            if isinstance(op, ast.In | ast.NotIn):
                found = _any([_same(a, item) for item in b]) if isinstance(b, list) else None
                return found if isinstance(op, ast.In) else _not(found)
            if isinstance(op, ast.Lt | ast.GtE):
                return _below(a, b) if isinstance(op, ast.Lt) else _not(_below(a, b))
            return _below(b, a) if isinstance(op, ast.Gt) else _not(_below(b, a))
        except (KeyError, ArithmeticError, TypeError, ValueError):
            return None


@functools.lru_cache(1024)
def _names(constraint: Constraint, *sides: ast.expr) -> tuple[str, ...]:
    used = {node.id for side in sides for node in ast.walk(side) if isinstance(node, ast.Name)}
    return tuple(name for name in constraint.names if name in used)


def _below(left: Any, right: Any) -> Verdict:
    a, b = _interval(left), _interval(right)
    if a.high < b.low and not equal(a.high, b.low):
        return True
    return False if a.low >= b.high or equal(a.low, b.high) else None


def _same(a: Any, b: Any) -> Verdict:
    if {type(a), type(b)} & {list, tuple}:
        return None
    if not isinstance(a, Interval) and not isinstance(b, Interval):
        return equal(a, b)
    return _not(_any([_below(a, b), _below(b, a)]))


def _bounds(function: Callable[..., float], *operands: Interval) -> Interval:
    """Raises where no bounds are known, as for a division by a range that holds zero."""
    lows, highs = zip(*operands, strict=True)
    if lows == highs:
        return _interval(function(*lows))
    if function in (min, max):
        return Interval(function(lows), function(highs))
    a, b = operands[0], operands[-1]
    if function in (operator.truediv, operator.floordiv, operator.mod) and b.low <= 0 <= b.high:
        raise ZeroDivisionError
    # A function takes its extremes at the ends of the ranges, but for the cases below.
    corners = [as_number(function(*corner)) for corner in itertools.product(*operands)]
    if function is abs and a.low < 0 < a.high:
        corners.append(0)
    if function is operator.mod and len({x // y for x in a for y in b}) > 1:  # the remainder starts over on the way
        return Interval(min(b.low, 0), max(b.high, 0))
    if function is math.pow and a.low <= 0 and a.low != a.high:
        if (a.low < 0 and b.low != b.high) or b.low <= 0:
            raise ValueError
        if a.high >= 0:
            corners.append(0)
    elif function is math.pow and a.low <= 0 and b.low != b.high:
        raise ValueError
    return Interval(min(corners), max(corners))


def _interval(value: Any) -> Interval:
    return value if isinstance(value, Interval) else Interval(number := as_number(value), number)


def _all(verdicts: list[Verdict]) -> Verdict:
    return False if False in verdicts else None if None in verdicts else True


def _any(verdicts: list[Verdict]) -> Verdict:
    return True if True in verdicts else None if None in verdicts else False


def _not(inner: Verdict) -> Verdict:
    return None if inner is None else not inner
