"""Conditions on parameters or metrics, such as `width * depth <= 4096`."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

from trialyard.errors import Key
from trialyard.spec.expressions import FUNCTIONS, NUMBER, Expression, Term, Values, as_number

# Gives whether a condition holds, and its margin: by how much it fails, or if negative, how much room it has left.
_Test = Callable[[Values], tuple[bool, float]]

_ORDER: dict[type, tuple[Callable[[float, float], bool], int]] = {
    ast.Lt: (operator.lt, 1),
    ast.LtE: (operator.le, 1),
    ast.Gt: (operator.gt, -1),
    ast.GtE: (operator.ge, -1),
}
_LITERALS = {"true": "True", "false": "False", "null": "None", "none": "None"}
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\d[\w.]*|`(?P<quoted>[^`]+)`|(?P<name>[^\W\d][\w.]*)(?P<call>\s*\()?""")


class Constraint(Expression):
    grammar = "Use names, numbers, 'text', + - * / // % **, < <= > >= == !=, in [...], and, or, not."

    def __init__(self, text: str, key: Key = ()) -> None:
        self.names: list[str] = []
        super().__init__(text, key)
        written = {f"_{index}": name for index, name in enumerate(self.names)}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Name):
                node.id = written.get(node.id, node.id)
        self._test = self._condition(self.tree)

    def check(self, values: Values) -> tuple[bool, float] | None:
        """Whether it holds and by how much it fails; None if it needs a name that `values` lacks.

        Arithmetic without a result, such as division by zero or on text, fails the constraint.
        """
        try:
            return self._test(values)
        except KeyError:
            return None
        except (ArithmeticError, TypeError, ValueError):
            return False, math.nan

    def as_python(self, text: str) -> str:
        """Names are _0, _1, ... while Python parses them, as it would misread such names as `lambda` and `opt.lr`."""
        return _TOKEN.sub(self._rename, text)

    def _rename(self, token: re.Match[str]) -> str:
        name = token["quoted"] or token["name"]
        if not name:
            return token[0]
        if not token["quoted"]:
            if name.lower() in ("and", "or", "not", "in") or token["call"]:
                return token[0].lower()
            if name.lower() in _LITERALS:
                return _LITERALS[name.lower()]
        if name not in self.names:
            self.names.append(name)
        return f"_{self.names.index(name)}"

    def _condition(self, node: ast.expr) -> _Test:
        match node:
            case ast.BoolOp(op=op, values=values):
                return _combined([self._condition(value) for value in values], isinstance(op, ast.And))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                inner = self._condition(operand)
                return lambda values: _negated(*inner(values))
            case ast.Compare(left=left, ops=ops, comparators=rights):
                pairs = zip([left, *rights], ops, rights, strict=False)
                return _combined([self._comparison(*pair) for pair in pairs], True)
            case ast.Name():
                flag = self.term(node)
                return lambda values: _plain(bool(flag(values)))
        self.term(node)  # This raises a more exact error, if there is one.
        raise self.refusal("it needs a comparison, as in 'a + b <= 10'.")

    def _comparison(self, left_node: ast.expr, op: ast.cmpop, right_node: ast.expr) -> _Test:
        left, right = self.term(left_node), self.term(right_node)
        if isinstance(op, ast.Eq | ast.NotEq):
            return lambda values: _plain(equal(left(values), right(values)) == isinstance(op, ast.Eq))
        if isinstance(op, ast.In | ast.NotIn):
            return lambda values: _plain((left(values) in right(values)) == isinstance(op, ast.In))
        compare, sign = _ORDER[type(op)]

        def ordered(values: Values) -> tuple[bool, float]:
            a, b = as_number(left(values)), as_number(right(values))
            return (compare(0, 0), 0.0) if equal(a, b) else (compare(a, b), sign * (a - b))

        return ordered

    def term(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(id=name) if name in self.names:
                return lambda values: _listed(values[name])
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in FUNCTIONS:
                several = name in ("min", "max")
                if not arguments or several != (len(arguments) > 1):
                    raise self.refusal(f"{name} takes {'two or more numbers' if several else 'one number'}.")
                return self.arithmetic(FUNCTIONS[name], *arguments)
        return super().term(node)


def first_broken(constraints: Iterable[Constraint], values: Values) -> Constraint | None:
    """A constraint that needs a name which `values` lacks does not apply."""
    return next((one for one in constraints if (result := one.check(values)) and not result[0]), None)


def _combined(tests: list[_Test], every: bool) -> _Test:
    """`and` or `or`. A part that lacks a name matters only if the others leave the answer open."""
    if len(tests) == 1:
        return tests[0]

    def test(values: Values) -> tuple[bool, float]:
        results, errors = [], []
        for part in tests:
            try:
                results.append(part(values))
            except (KeyError, ArithmeticError, TypeError, ValueError) as error:
                errors.append(error)
        if errors and all(holds == every for holds, _ in results):
            raise errors[0]
        verdicts, margins = zip(*results, strict=True)
        return (all(verdicts), max(margins)) if every else (any(verdicts), min(margins))

    return test


def equal(a: Any, b: Any) -> bool:
    """Forgives rounding errors, so that 0.1 + 0.2 == 0.3."""
    if isinstance(a, float) or isinstance(b, float):
        return isinstance(a, NUMBER) and isinstance(b, NUMBER) and math.isclose(a, b, rel_tol=1e-13)
    return bool(a == b)


def _listed(value: Any) -> Any:
    """The grammar does not tell a tuple from a list."""
    return list(map(_listed, value)) if isinstance(value, (list, tuple)) else value


def _plain(holds: bool) -> tuple[bool, float]:
    return holds, -1.0 if holds else 1.0


def _negated(holds: bool, margin: float) -> tuple[bool, float]:
    return not holds, -margin
