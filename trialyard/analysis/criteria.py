"""A rule's criteria, such as `lambda x: x < -0.05`.

The arithmetic is that of constraints. The rest differs: equality is exact, and there are maps to look into.
"""

import ast
import operator
import statistics
from collections.abc import Callable
from typing import Any

from trialyard.errors import did_you_mean
from trialyard.spec.expressions import FUNCTIONS, Expression, Term, Values, as_number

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
_MAX_LOOPS = 2


class Criteria(Expression):
    functions = _FUNCTIONS
    grammar = (
        "Write it as in `lambda x: x < -0.05`, with numbers, + - * / // % **, comparisons, and, or, not, "
        f"`a if b else c`, label['rule'], .values(), `... for v in ...` and the functions {', '.join(_FUNCTIONS)}."
    )

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.labels: list[str] = []  # the constant keys that it looks up in its argument
        self._loops = 0
        self._names, body = ["x"], self.tree  # the argument, and then the variable of each open loop
        if isinstance(body, ast.Lambda):
            self._names, body = [ast.unparse(body.args)], body.body
            if not self._names[0].isidentifier():
                raise self.refusal("it must take one argument, as in: lambda x: x < -0.05")
        self._test = self.term(body)
        if isinstance(body, ast.BinOp | ast.Name):
            raise self.refusal("it needs a comparison, as in: lambda x: x < -0.05")

    def holds(self, argument: Any) -> bool:
        """May raise ArithmeticError, LookupError, TypeError or ValueError."""
        return bool(self._test({self._names[0]: argument}))

    def term(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(id=name):
                if name not in self._names:
                    raise self.refusal(f"there is no name '{name}'.{did_you_mean(name, sorted(self._names))}")
                return operator.itemgetter(name)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self.call(operator.not_, operand)
            case ast.BoolOp(op=joint, values=values):
                parts, combine = list(map(self.term, values)), all if isinstance(joint, ast.And) else any
                return lambda scope: combine(part(scope) for part in parts)
            case ast.Compare(left=left, ops=ops, comparators=rights) if all(type(o) in _COMPARISONS for o in ops):
                tests = [_COMPARISONS[type(o)] for o in ops]
                return self.call(lambda *v: all(test(v[i], v[i + 1]) for i, test in enumerate(tests)), left, *rights)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                condition, then, otherwise = map(self.term, (test, body, orelse))
                return lambda scope: then(scope) if condition(scope) else otherwise(scope)
            case ast.Subscript(value=holder, slice=key):
                if isinstance(holder, ast.Name) and holder.id == self._names[0] and isinstance(key, ast.Constant):
                    self.labels.append(str(key.value))
                return self.call(lambda held, k: held[int(k) if isinstance(held, list) else k], holder, key)
            case ast.Call(func=ast.Attribute(value=holder, attr="values"), args=[], keywords=[]):
                return self.call(lambda held: list(dict.values(held)), holder)
            case ast.Call(func=ast.Attribute(value=holder, attr="get"), args=[_] | [_, _] as given, keywords=[]):
                return self.call(dict.get, holder, *given)
            case ast.Call(func=ast.Name(id=name), args=[_, *_] as given, keywords=[]) if name in _FUNCTIONS:
                return self.call(_FUNCTIONS[name], *given)
            case ast.GeneratorExp(elt=item, generators=[loop]) | ast.ListComp(elt=item, generators=[loop]):
                return self._loop(item, loop)
        return super().term(node)

    def _loop(self, item: ast.expr, loop: ast.comprehension) -> Term:
        self._loops += 1
        if self._loops > _MAX_LOOPS or not isinstance(loop.target, ast.Name):
            raise self.refusal(f"it may have {_MAX_LOOPS} loops, each over one name.")
        name, source = loop.target.id, self.term(loop.iter)
        self._names.append(name)
        value, *filters = map(self.term, (item, *loop.ifs))
        self._names.pop()

        def run(scope: Values) -> list[Any]:
            scopes = ({**scope, name: each} for each in source(scope))
            return [value(inner) for inner in scopes if all(keep(inner) for keep in filters)]

        return run
