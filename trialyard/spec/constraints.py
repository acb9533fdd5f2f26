"""Conditions such as `width * depth <= 4096`. Python parses them; only the grammar below is ever run."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from trialyard.errors import InputError, Key, did_you_mean

MAX_LENGTH = 1000
MAX_DEPTH = 100

Values = Mapping[str, Any]
_Term = Callable[[Values], Any]
# Whether a condition holds, and by how much it fails (negative: the room it has left).
_Test = Callable[[Values], tuple[bool, float]]

FUNCTIONS: dict[str, Callable[..., float]] = {
    "abs": abs,
    "exp": math.exp,
    "log": math.log,
    "log2": math.log2,
    "log10": math.log10,
    "max": max,
    "min": min,
    "sqrt": math.sqrt,
}
ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
}
_ORDER: dict[type, tuple[Callable[[float, float], bool], int]] = {
    ast.Lt: (operator.lt, 1),
    ast.LtE: (operator.le, 1),
    ast.Gt: (operator.gt, -1),
    ast.GtE: (operator.ge, -1),
}
_LITERALS = {"true": "True", "false": "False", "null": "None", "none": "None"}
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\d[\w.]*|`(?P<quoted>[^`]+)`|(?P<name>[^\W\d][\w.]*)(?P<call>\s*\()?""")
_GRAMMAR = "Use names, numbers, 'text', + - * / // % **, < <= > >= == !=, in [...], and, or, not."


class Constraint:
    """Raises InputError for text outside the grammar."""

    def __init__(self, text: str, key: Key = ()) -> None:
        self.text = text
        self.names: list[str] = []
        self._key = key
        if len(text) > MAX_LENGTH:
            raise InputError(f"a constraint may have {MAX_LENGTH} characters. Split it in several.", key)
        try:
            tree = ast.parse(" ".join(_TOKEN.sub(self._rename, text).splitlines()).strip(), mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._refuse(f"it is not an expression. {_GRAMMAR}") from None
        if deeper_than(tree, MAX_DEPTH):
            raise self._refuse("it is nested too deeply. Split it in several.")
        self.tree = tree.body  # each name in it is _N, for the N-th of `names`
        self._test = self._condition(tree.body)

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

    def _rename(self, token: re.Match[str]) -> str:
        """Names become _0, _1, ..., so that `lambda` or `opt.lr` mean nothing to Python's parser."""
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
                flag = self._term(node)
                return lambda values: _plain(bool(flag(values)))
        self._term(node)  # for its more exact complaint, if it has one
        raise self._refuse("it needs a comparison, as in 'a + b <= 10'.")

    def _comparison(self, left_node: ast.expr, op: ast.cmpop, right_node: ast.expr) -> _Test:
        left, right = self._term(left_node), self._term(right_node)
        if isinstance(op, ast.Eq | ast.NotEq):
            return lambda values: _plain(equal(left(values), right(values)) == isinstance(op, ast.Eq))
        if isinstance(op, ast.In | ast.NotIn):
            return lambda values: _plain((left(values) in right(values)) == isinstance(op, ast.In))
        compare, sign = _ORDER[type(op)]

        def ordered(values: Values) -> tuple[bool, float]:
            a, b = as_number(left(values)), as_number(right(values))
            return (compare(0, 0), 0.0) if equal(a, b) else (compare(a, b), sign * (a - b))

        return ordered

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(value=int() | float() | str() | None as constant):
                return lambda values: constant
            case ast.Name(id=alias) if alias[1:].isdecimal() and int(alias[1:]) < len(self.names):
                written = self.names[int(alias[1:])]
                return lambda values: _listed(values[written])
            case ast.List(elts=items) | ast.Tuple(elts=items):
                terms = [self._term(item) for item in items]
                return lambda values: [term(values) for term in terms]
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
                term, sign = self._term(operand), -1 if isinstance(op, ast.USub) else 1
                return lambda values: sign * as_number(term(values))
            case ast.BinOp(left=a, op=binary, right=b) if type(binary) in ARITHMETIC:
                return self._call(ARITHMETIC[type(binary)], [a, b])
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                if name not in FUNCTIONS:
                    raise self._refuse(f"there is no function '{name}'.{did_you_mean(name, FUNCTIONS)}")
                several = name in ("min", "max")
                if not arguments or several != (len(arguments) > 1):
                    raise self._refuse(f"{name} takes {'two or more numbers' if several else 'one number'}.")
                return self._call(FUNCTIONS[name], arguments)
        raise self._refuse(f"it is outside the grammar. {_GRAMMAR}")

    def _call(self, function: Callable[..., float], arguments: list[ast.expr]) -> _Term:
        terms = [self._term(argument) for argument in arguments]
        return lambda values: function(*(as_number(term(values)) for term in terms))

    def _refuse(self, why: str) -> InputError:
        return InputError(f"cannot use {self.text!r:.80}: {why}", self._key)


def first_broken(constraints: Iterable[Constraint], values: Values) -> Constraint | None:
    """One that needs a name that `values` lacks does not apply."""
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


def as_number(value: Any) -> float:
    """Floats only: integers could grow without bound, and text could be multiplied."""
    if not isinstance(value, int | float) or math.isnan(value):
        raise TypeError
    return float(value)


def equal(a: Any, b: Any) -> bool:
    """So that 0.1 + 0.2 == 0.3."""
    if isinstance(a, float) or isinstance(b, float):
        return isinstance(a, int | float) and isinstance(b, int | float) and math.isclose(a, b, rel_tol=1e-13)
    return bool(a == b)


def _listed(value: Any) -> Any:
    """The grammar does not tell a tuple from a list."""
    return list(map(_listed, value)) if isinstance(value, list | tuple) else value


def _plain(holds: bool) -> tuple[bool, float]:
    return holds, -1.0 if holds else 1.0


def _negated(holds: bool, margin: float) -> tuple[bool, float]:
    return not holds, -margin


def deeper_than(node: ast.AST, depth: int) -> bool:
    return depth < 0 or any(deeper_than(child, depth - 1) for child in ast.iter_child_nodes(node))
