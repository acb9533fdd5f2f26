"""Infers a search space from the values that were tried."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from trialyard.spec.records import Params
from trialyard.spec.search import is_space
from trialyard.spec.space import Space

FEW = 10  # Up to this many numbers are a choice, if they were tried again and again.


def space_of(settings: Sequence[Params], declared: Mapping[str, Any]) -> dict[str, Any]:
    """Has a parameter for each name. One that is `declared` stays as it is, provided that it holds every value."""
    tried: dict[str, list[Any]] = {}
    for params in settings:
        for name, value in params.items():
            tried.setdefault(name, []).append(value)
    return {
        name: declared[name] if name in declared and _holds(declared[name], values) else _inferred(values)
        for name, values in tried.items()
    }


def _holds(parameter: Any, values: Sequence[Any]) -> bool:
    if not is_space({"x": parameter}):
        return False
    space = Space({"x": parameter})
    return all(space.point({"x": value}) is not None for value in values)


def _inferred(values: Sequence[Any]) -> dict[str, Any]:
    distinct = list({repr(value): value for value in values}.values())
    if not all(type(value) in (int, float) for value in distinct):
        return _parameter("choice", *distinct)
    distinct.sort()
    low, high = distinct[0], distinct[-1]
    are_whole = all(isinstance(value, int) for value in distinct)
    are_powers = are_whole and high > 4 and all(value > 0 and value.bit_count() == 1 for value in distinct)
    is_run = are_whole and len(distinct) == high - low + 1 > 2
    is_repeated = len(distinct) <= min(FEW, len(values) / 2) and not is_run
    # 32.0 and 48.0 may well have been integers, which a range of floats would not give.
    may_be_counts = not are_whole and all(value == int(value) for value in distinct)
    if low == high or are_powers or is_repeated or may_be_counts:
        return _parameter("choice", *distinct)
    if _is_logarithmic(distinct):
        return _parameter("qloguniform", low, high, 1) if are_whole else _parameter("loguniform", low, high)
    return _parameter("randint", low, high + 1) if are_whole else _parameter("uniform", low, high)


def _is_logarithmic(ordered: Sequence[float]) -> bool:
    """Whether they span a factor of ten, and lie more evenly on a log scale than on a plain one."""
    if ordered[0] <= 0 or ordered[-1] < 10 * ordered[0]:
        return False
    return _unevenness([math.log(value) for value in ordered]) <= _unevenness(ordered)


def _unevenness(ordered: Sequence[float]) -> float:
    low, span, last = ordered[0], ordered[-1] - ordered[0], len(ordered) - 1
    return statistics.fmean(abs((value - low) / span - place / last) for place, value in enumerate(ordered))


def _parameter(kind: str, *value: Any) -> dict[str, Any]:
    return {"_type": kind, "_value": list(value)}
