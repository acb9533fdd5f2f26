"""Judges a constraint for whole ranges of values at once, by interval arithmetic."""

import ast
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from trialyard.spec.constraints import ARITHMETIC, FUNCTIONS, Constraint, as_number, equal


class Interval(NamedTuple):
    low: float
    high: float


# True or False where it is so for all the values, and None where it may be either.
Verdict = bool | None


def verdict(constraint: Constraint, values: Mapping[str, Any]) -> Verdict:
    """Each of `values` is an Interval or one value. Of a name that is left out, nothing is known."""
    return _condition(constraint.tree, _aliased(constraint, values))


class Comparison(NamedTuple):
    """One equality or inequality of numbers in a constraint."""

    constraint: Constraint
    left: ast.expr
    op: ast.cmpop
    right: ast.expr
    names: tuple[str, ...]  # those that it uses

    def gap(self, values: Mapping[str, Any]) -> float:
        """Its left side less its right side."""
        aliased = _aliased(self.constraint, values)
        return _interval(_term(self.left, aliased)).low - _interval(_term(self.right, aliased)).low


def unmet(constraint: Constraint, values: Mapping[str, Any]) -> list[Comparison]:
    """The comparisons of numbers that one point fails, and has to meet for the constraint to hold."""
    return _unmet(constraint, constraint.tree, _aliased(constraint, values))


def _unmet(constraint: Constraint, node: ast.expr, values: Mapping[str, Any]) -> list[Comparison]:
    match node:
        case ast.BoolOp(op=ast.And(), values=parts):
            return [one for part in parts for one in _unmet(constraint, part, values)]
        case ast.BoolOp(values=parts) if _condition(node, values) is False:
            return next(filter(None, (_unmet(constraint, part, values) for part in parts)), [])
        case ast.Compare(left=first, ops=ops, comparators=rights):
            return [
                Comparison(constraint, left, op, right, _names(constraint, left, right))
                for left, op, right in zip([first, *rights], ops, rights, strict=False)
                if not isinstance(op, ast.NotEq | ast.In | ast.NotIn)
                and _compared(left, op, right, values) is False
                and all(isinstance(_term(side, values), Interval | int | float) for side in (left, right))
            ]
    return []


@lru_cache(1024)
def _names(constraint: Constraint, *sides: ast.expr) -> tuple[str, ...]:
    aliases = {node.id for side in sides for node in ast.walk(side) if isinstance(node, ast.Name)}
    return tuple(name for index, name in enumerate(constraint.names) if f"_{index}" in aliases)


def _aliased(constraint: Constraint, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"_{index}": values[name] for index, name in enumerate(constraint.names) if name in values}


def _condition(node: ast.expr, values: Mapping[str, Any]) -> Verdict:
    match node:
        case ast.BoolOp(op=op, values=parts):
            verdicts = [_condition(part, values) for part in parts]
            return _all(verdicts) if isinstance(op, ast.And) else _any(verdicts)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _not(_condition(operand, values))
        case ast.Compare(left=left, ops=ops, comparators=rights):
            return _all([_compared(*pair, values) for pair in zip([left, *rights], ops, rights, strict=False)])
        case ast.Name(id=name) if name in values and not isinstance(values[name], Interval):
            return bool(values[name])
    return None


def _compared(left: ast.expr, op: ast.cmpop, right: ast.expr, values: Mapping[str, Any]) -> Verdict:
    try:
        a, b = _term(left, values), _term(right, values)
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


def _term(node: ast.expr, values: Mapping[str, Any]) -> Any:
    """Raises where no bounds are known, as for a division by a range that holds zero."""
    match node:
        case ast.Name(id=name):
            return values[name]
        case ast.Constant(value=constant):
            return constant
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_term(item, values) for item in items]
        case ast.UnaryOp(op=op, operand=operand):
            x = _interval(_term(operand, values))
            return Interval(-x.high, -x.low) if isinstance(op, ast.USub) else x
        case ast.BinOp(left=left, op=op, right=right):
            return _arithmetic(type(op), _interval(_term(left, values)), _interval(_term(right, values)))
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return _called(name, [_interval(_term(argument, values)) for argument in arguments])
    raise TypeError


def _arithmetic(op: type, a: Interval, b: Interval) -> Interval:
    if op in (ast.Div, ast.FloorDiv, ast.Mod) and b.low <= 0 <= b.high:
        raise ZeroDivisionError
    corners = [as_number(ARITHMETIC[op](x, y)) for x in a for y in b]
    if op is ast.Mod and len({x // y for x in a for y in b}) > 1:  # the remainder starts over on the way
        return Interval(min(b.low, 0), max(b.high, 0))
    if op is ast.Pow and a.low <= 0 and a.low != a.high:
        if (a.low < 0 and b.low != b.high) or b.low <= 0:
            raise ValueError
        if a.high >= 0:
            corners.append(0)
    elif op is ast.Pow and a.low <= 0 and b.low != b.high:
        raise ValueError
    return Interval(min(corners), max(corners))


def _called(name: str, arguments: list[Interval]) -> Interval:
    if name == "abs":
        low, high = arguments[0]
        return Interval(max(low, -high, 0), max(-low, high))
    # Each of the others rises with its arguments.
    return Interval(*(FUNCTIONS[name](*ends) for ends in zip(*arguments, strict=True)))


def _interval(value: Any) -> Interval:
    return value if isinstance(value, Interval) else Interval(number := as_number(value), number)


def _all(verdicts: list[Verdict]) -> Verdict:
    return False if False in verdicts else None if None in verdicts else True


def _any(verdicts: list[Verdict]) -> Verdict:
    return True if True in verdicts else None if None in verdicts else False


def _not(inner: Verdict) -> Verdict:
    return None if inner is None else not inner
