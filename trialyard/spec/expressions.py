"""The arithmetic that constraints and rules share. Python parses an expression, but only this code ever runs it."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from trialyard.errors import InputError, Key, did_you_mean

MAX_LENGTH = 1000
MAX_DEPTH = 100
NUMBER = (int, float)  # For isinstance, where `int | float` would be built anew at each call.

Values = Mapping[str, Any]
Term = Callable[[Values], Any]  # works out a part of an expression from the values of its names

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "exp": math.exp,
    "log": math.log,
    "log2": math.log2,
    "log10": math.log10,
    "max": max,
    "min": min,
    "sqrt": math.sqrt,
}
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
}


class Expression:
    """A subclass extends `term` with names and conditions. Text outside its grammar raises InputError."""

    grammar: ClassVar[str]  # a sentence that says what may be used
    functions: ClassVar[Mapping[str, Callable[..., Any]]] = FUNCTIONS

    def __init__(self, text: str, key: Key = ()) -> None:
        self.text = text
        self._key = key
        if len(text) > MAX_LENGTH:
            raise self.refusal(f"it may have {MAX_LENGTH} characters. Split it in several.")
        try:
            self.tree = ast.parse(" ".join(self.as_python(text).splitlines()).strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self.refusal(f"it is not an expression. {self.grammar}") from None
        if _is_deeper(self.tree, MAX_DEPTH):
            raise self.refusal("it is nested too deeply. Split it in several.")

    def as_python(self, text: str) -> str:
        return text

    def term(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value=int() | float() | str() | None as constant):
                return lambda values: constant
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return self.call(lambda *parts: list(parts), *items)
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return self.arithmetic(_OPERATORS[type(sign)], operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return self.arithmetic(_OPERATORS[type(op)], left, right)
            case ast.Call(func=ast.Name(id=name)) if name not in self.functions:
                raise self.refusal(f"there is no function '{name}'.{did_you_mean(name, self.functions)}")
        raise self.refusal(f"{ast.unparse(node)!r:.40} is outside the grammar. {self.grammar}")

    def call(self, function: Callable[..., Any], *arguments: ast.expr) -> Term:
        terms = list(map(self.term, arguments))
        return lambda values: function(*[term(values) for term in terms])

    def arithmetic(self, function: Callable[..., float], *arguments: ast.expr) -> Term:
        """Like `call`, for a function that may only be given numbers."""
        terms = list(map(self.term, arguments))
        if len(terms) == 2:  # The usual case. A search for a narrow region comes here millions of times.
            left, right = terms
            return lambda values: function(as_number(left(values)), as_number(right(values)))
        return lambda values: function(*[as_number(term(values)) for term in terms])

    def refusal(self, why: str) -> InputError:
        return InputError(f"cannot use {self.text!r:.80}: {why}", self._key)


def as_number(value: Any) -> float:
    """Arithmetic is done in floats only, as integers could grow without bound, and text could be multiplied."""
    if not isinstance(value, NUMBER) or math.isnan(value):
        raise TypeError
    return float(value)


def _is_deeper(node: ast.AST, depth: int) -> bool:
    return depth <= 0 or any(_is_deeper(child, depth - 1) for child in ast.iter_child_nodes(node))
