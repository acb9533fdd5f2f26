"""Statistics across nodes, and the baseline that they give."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trialyard.analysis.diagnosis import breaks
from trialyard.analysis.merging import Results, Row, is_return_code, without_rank, without_run
from trialyard.analysis.readings import MONITOR
from trialyard.analysis.rules import Rule


class Figure(NamedTuple):
    category: str
    metric: str
    statistic: str
    value: float | None  # None for the std of one value


def summarise(results: Results, rules: Sequence[Rule]) -> list[Figure]:
    keys = results.metrics()
    figures = [
        Figure(rule.category, metric, name, statistic(name, results.values(members)))
        for rule in rules
        for metric, members in rule.pools(keys).items()
        for name in rule.statistics
    ]
    categories = [rule.category for rule in rules]
    return sorted(figures, key=lambda figure: categories.index(figure.category))


def pools(results: Results) -> dict[str, list[str]]:
    """Where there are no rules: each metric, with its ranks and repeats together."""
    found: dict[str, list[str]] = {}
    for key in results.metrics():
        found.setdefault(without_run(without_rank(key)), []).append(key)
    return found


def statistic(name: str, values: Sequence[float]) -> float | None:
    match name:
        case "count":
            return len(values)
        case "mean":
            return statistics.mean(values)
        case "min":
            return min(values)
        case "max":
            return max(values)
        case "std":
            return statistics.stdev(values) if len(values) > 1 else None
    return float(np.percentile(np.array(values, dtype=float), float(name[1:])))


def rounded(value: float, digits: int | None) -> float:
    """To that many decimals; below 1, to that many significant digits."""
    if digits is None or isinstance(value, int):
        return value
    return round(value, digits) if abs(value) >= 1 else float(f"{value:.{digits}g}")


def baseline(
    results: Results, rules: Sequence[Rule] | None, checks: Sequence[Rule], old: Mapping[str, float], digits: int | None
) -> Row:
    """The means of what `rules` pool, without the values that break `checks`. Values in `old` stay."""
    keys = results.metrics()
    if rules is None:
        chosen = [
            ([name], members)
            for name, members in pools(results).items()
            if not is_return_code(name) and not name.startswith(MONITOR)
        ]
    else:
        # No key would find a name with stars in it, so each member gets the pool's value.
        chosen = [
            ([name] if isinstance(rule.aggregate, bool) else members, members)
            for rule in rules
            for name, members in rule.pools(keys).items()
        ]
    found: Row = {}
    for names, members in chosen:
        tests = [rule for rule in checks if rule.criteria and rule.function != "multi_rules" and rule.select(members)]
        found |= dict.fromkeys(names, rounded(_healthy_mean(results.values(members), tests), digits))
    found |= {key: value for key, value in old.items() if not math.isnan(value)}
    return dict(sorted(found.items()))


def _healthy_mean(values: list[float], rules: Sequence[Rule]) -> float:
    while True:
        mean = statistics.mean(values)
        usable = [rule for rule in rules if mean or rule.function != "variance"]
        kept = [value for value in values if not any(breaks(rule, value, mean) for rule in usable)]
        if not kept and any(rule.function == "variance" for rule in usable):
            # One far value has pulled the mean away from all the others.
            kept = sorted(values, key=lambda value: abs(value - mean))[:-1]
        if len(kept) in (0, len(values)):
            return mean
        values = kept
