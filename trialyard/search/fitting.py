"""Finds the point of a search space that another tool's parameters stand for.

Other tools keep parameters flat, as in {"optimizer": "sgd", "momentum": 0.9}, and leave out those that had no effect.
"""

from collections.abc import Collection, Mapping
from typing import Any

from trialyard.spec.literals import as_text
from trialyard.spec.records import Params
from trialyard.spec.space import Choice, Dimension, Space, flatten


def fitted(space: Space, params: Params, conditional: Collection[str] = ()) -> Params | None:
    """The parameters in the shape of the space, or None if they lie outside it.

    A `conditional` parameter that they lack had no effect, so any value is true of it, and it gets a usual one.
    """
    if space.point(params) is not None:
        return params
    unused = flatten(params)
    point: list[float | None] = []
    for dimension in space.dimensions:
        if dimension.parent and point[dimension.parent[0]] != dimension.parent[1]:
            point.append(None)
        elif (entry := _entry(space, dimension, unused, conditional)) is not None:
            point.append(entry)
        else:
            return None
    shaped = space.params(point)
    known = flatten(shaped)
    if any(not _is_same(value, unused[name]) for name, value in known.items() if name in unused):
        return None  # It ran with another value of a constant.
    return {name: value for name, value in unused.items() if name not in known} | shaped


def spellings(space: Space, dimension: Dimension) -> list[str]:
    """The names that flat parameters may have for a dimension. One inside a branch may also go by its last part."""
    names, last = [dimension.name], dimension.name.rpartition(".")[2]
    if dimension.parent and all(other.name != last for other in space.dimensions):
        names.append(last)
    return [*names, *(f"{name}._name" for name in names)]


def _entry(space: Space, dimension: Dimension, unused: Params, conditional: Collection[str]) -> float | None:
    """The dimension's entry in the point. The parameter that gives it is taken out of `unused`."""
    domain, names = dimension.domain, spellings(space, dimension)
    for name in names:
        if name in unused:
            value = unused.pop(name)
            if isinstance(domain, Choice):
                return _option(domain, value)
            return domain.snap(value) if domain.holds(value) else None
    if isinstance(domain, Choice):
        for index, option in enumerate(domain.options):  # An option that is a mapping has been flattened too.
            parts = flatten(option, dimension.name) if isinstance(option, Mapping) else {}
            if parts and all(name in unused and _is_same(part, unused[name]) for name, part in parts.items()):
                return index
    if not any(name in conditional for name in names):
        return None
    if isinstance(domain, Choice):  # A table has an empty cell for None as well.
        return domain.options.index(None) if None in domain.options else 0
    return domain.quantile(0.5)


def _option(domain: Choice, value: Any) -> int | None:
    labels = [option.get("_name", option) if isinstance(option, Mapping) else option for option in domain.options]
    same = [index for index, label in enumerate(labels) if _is_same(label, value)]
    # A sheet may say Adam where the space says adam.
    alike = [index for index, label in enumerate(labels) if as_text(label).lower() == as_text(value).lower()]
    return next(iter(same or alike), None)


def _is_same(ours: Any, theirs: Any) -> bool:
    """A table does not keep 1 apart from 1.0 and "1", nor a tuple from a list."""
    is_equal = ours == theirs and isinstance(ours, bool) == isinstance(theirs, bool)
    return bool(is_equal or as_text(ours) == as_text(theirs))
