"""A rule's criteria, such as `lambda x: x < -0.05`. Python parses them; only the grammar below is ever run.

The arithmetic is that of constraints. The rest differs: equality is exact, and there are maps to look into.
"""

import ast
import operator
import statistics
from collections.abc import Callable, Mapping
from typing import Any

from trialyard.errors import InputError, did_you_mean
from trialyard.spec.constraints import ARITHMETIC, FUNCTIONS, MAX_DEPTH, MAX_LENGTH, as_number, deeper_than

_Term = Callable[[Mapping[str, Any]], Any]

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    "all": all,
    "any": any,
    "bool": bool,
    "float": as_number,
    "int": lambda x: int(as_number(x)),
    "len": len,
    "list": list,
    "mean": statistics.fmean,
    "median": statistics.median,
    "round": lambda x, digits=0: round(as_number(x), int(as_number(digits))),
    "sorted": sorted,
    "sum": lambda values: sum(map(as_number, values)),
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_GRAMMAR = (
    "Use numbers, + - * / // % **, comparisons, and, or, not, `a if b else c`, label['rule'], .values(), "
    f"`... for v in ...` and the functions {', '.join(_FUNCTIONS)}."
)
_MAX_LOOPS = 2


class Criteria:
    """Raises InputError for text outside the grammar."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.labels: list[str] = []  # the constant keys that it looks up in its argument
        self._loops = 0
        if len(text) > MAX_LENGTH:
            raise InputError(f"criteria may have {MAX_LENGTH} characters. Split the rule in several.")
        try:
            body = ast.parse(" ".join(text.split()), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._refuse("it is not an expression. For example: lambda x: x < -0.05") from None
        if deeper_than(body, MAX_DEPTH):
            raise self._refuse("it is nested too deeply.")
        self._name = "x"
        if isinstance(body, ast.Lambda):
            self._name, body = ast.unparse(body.args), body.body
            if not self._name.isidentifier():
                raise self._refuse("it must take one argument, as in: lambda x: x < -0.05")
        self._test = self._term(body, {self._name})
        if isinstance(body, ast.BinOp | ast.Name):
            raise self._refuse("it needs a comparison, as in: lambda x: x < -0.05")

    def holds(self, argument: Any) -> bool:
        """May raise ArithmeticError, LookupError, TypeError or ValueError."""
        return bool(self._test({self._name: argument}))

    def _term(self, node: ast.expr, names: set[str]) -> _Term:
        def terms(*nodes: ast.expr) -> list[_Term]:
            return [self._term(one, names) for one in nodes]

        def call(function: Callable[..., Any], *nodes: ast.expr) -> _Term:
            arguments = terms(*nodes)
            return lambda scope: function(*(argument(scope) for argument in arguments))

        match node:
            case ast.Constant(value=int() | float() | str() as constant):
                return lambda scope: constant
            case ast.Name(id=name):
                if name not in names:
                    raise self._refuse(f"there is no name '{name}'.{did_you_mean(name, sorted(names))}")
                return operator.itemgetter(name)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return call(lambda *values: list(values), *items)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return call(operator.not_, operand)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return call(lambda x: -as_number(x) if isinstance(sign, ast.USub) else as_number(x), operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in ARITHMETIC:
                return call(lambda a, b: ARITHMETIC[type(op)](as_number(a), as_number(b)), left, right)
            case ast.BoolOp(op=joint, values=values):
                parts, combine = terms(*values), all if isinstance(joint, ast.And) else any
                return lambda scope: combine(part(scope) for part in parts)
            case ast.Compare(left=left, ops=ops, comparators=rights) if all(type(o) in _COMPARISONS for o in ops):
                tests = [_COMPARISONS[type(o)] for o in ops]
                return call(lambda *v: all(test(v[i], v[i + 1]) for i, test in enumerate(tests)), left, *rights)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                condition, then, otherwise = terms(test, body, orelse)
                return lambda scope: then(scope) if condition(scope) else otherwise(scope)
            case ast.Subscript(value=holder, slice=key):
                if isinstance(holder, ast.Name) and holder.id == self._name and isinstance(key, ast.Constant):
                    self.labels.append(str(key.value))
                return call(lambda held, k: held[int(k) if isinstance(held, list) else k], holder, key)
            case ast.Call(func=ast.Attribute(value=holder, attr="values"), args=[], keywords=[]):
                return call(lambda held: list(dict.values(held)), holder)
            case ast.Call(func=ast.Attribute(value=holder, attr="get"), args=[_] | [_, _] as given, keywords=[]):
                return call(dict.get, holder, *given)
            case ast.Call(func=ast.Name(id=name), args=[_, *_] as given, keywords=[]):
                if name not in _FUNCTIONS:
                    raise self._refuse(f"there is no function '{name}'.{did_you_mean(name, _FUNCTIONS)}")
                return call(_FUNCTIONS[name], *given)
            case ast.GeneratorExp(elt=item, generators=[loop]) | ast.ListComp(elt=item, generators=[loop]):
                return self._loop(item, loop, names)
        raise self._refuse(f"{ast.unparse(node)!r:.40} is outside the grammar. {_GRAMMAR}")

    def _loop(self, item: ast.expr, loop: ast.comprehension, names: set[str]) -> _Term:
        self._loops += 1
        if self._loops > _MAX_LOOPS or not isinstance(loop.target, ast.Name):
            raise self._refuse(f"it may have {_MAX_LOOPS} loops, each over one name.")
        name, source = loop.target.id, self._term(loop.iter, names)
        value, *filters = (self._term(node, names | {name}) for node in (item, *loop.ifs))

        def run(scope: Mapping[str, Any]) -> list[Any]:
            scopes = ({**scope, name: each} for each in source(scope))
            return [value(inner) for inner in scopes if all(keep(inner) for keep in filters)]

        return run

    def _refuse(self, why: str) -> InputError:
        return InputError(f"cannot use {self.text!r:.80}: {why}")
