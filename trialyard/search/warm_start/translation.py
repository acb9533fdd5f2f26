"""Matches the parameters of an earlier experiment to a search space that may have changed since.

Parameters are matched by their dotted names. Here a setting is a flat mapping of those names to plain values.
"""

import math
from collections.abc import Mapping
from typing import Any, TypeGuard

from trialyard.search.fitting import spellings
from trialyard.spec.literals import as_text, key_text
from trialyard.spec.records import Params
from trialyard.spec.space import Choice, Dimension, Point, Space


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def leaves(value: Any, name: str = "") -> Params:
    """The plain values in nested mappings and lists. A branch's `_name` is the value of the choice itself."""
    if not isinstance(value, Mapping | list | tuple) or not value:
        return {name: value}
    found: Params = {}
    for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
        if key == "_type" or key == "_value":  # An option may hold parameters, which are dimensions of their own.
            return {}
        found |= leaves(part, name if key == "_name" else f"{name}.{key_text(key)}".removeprefix("."))
    return found


def values_given(dimension: Dimension, entry: float) -> Params:
    """What a trial gets from one entry of a point."""
    domain = dimension.domain
    return leaves(domain.options[int(entry)] if isinstance(domain, Choice) else entry, dimension.name)


class Translator:
    def __init__(self, space: Space) -> None:
        self._space = space
        # Other tools keep parameters flat, so their `momentum` may be this space's `optimizer.momentum`.
        self._names = {name: one.name for one in reversed(space.dimensions) for name in spellings(space, one)}

    def setting(self, params: Params) -> Params:
        return {self._names.get(name, name): value for name, value in leaves(params).items()}

    def nearest(self, params: Params, usual: Point | None) -> Point | None:
        """The point that is most like these parameters. One that they lack is taken from `usual`, or is its median.

        Returns None if they chose an option that is gone, or have nothing in common with the space.
        """
        if (exact := self._space.point(params)) is not None:
            return exact
        setting, is_matched = self.setting(params), False
        point: list[float | None] = []
        for index, dimension in enumerate(self._space.dimensions):
            domain, value = dimension.domain, setting.get(dimension.name)
            entry: float | None
            if dimension.parent and point[dimension.parent[0]] != dimension.parent[1]:
                entry = None
            elif isinstance(domain, Choice) and (misses := _misses(dimension, setting)):
                if min(misses) == math.inf:
                    return None
                entry, is_matched = misses.index(min(misses)), True
            elif not isinstance(domain, Choice) and is_number(value):
                entry, is_matched = domain.snap(min(max(value, domain.low), domain.high)), True
            elif usual and usual[index] is not None:
                entry = usual[index]
            else:
                entry = domain.quantile(0.5)
            point.append(entry)
        return tuple(point) if is_matched else None


def _misses(dimension: Dimension, setting: Params) -> list[float]:
    """For each option of a choice, how far it is from the setting. It is empty if the setting says nothing of them."""
    options = [values_given(dimension, index) for index in range(dimension.domain.size or 0)]
    names = {name for option in options for name in option}
    if not names & setting.keys():
        return []
    return [sum(_miss(option.get(name), setting.get(name)) for name in names) for option in options]


def _miss(ours: Any, theirs: Any) -> float:
    if is_number(ours) and is_number(theirs):
        return abs(ours - theirs) / (abs(ours) + abs(theirs) or 1)
    if as_text(ours) == as_text(theirs):
        return 0
    return 1 if ours is None or theirs is None else math.inf
