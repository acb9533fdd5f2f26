"""Finds the nodes whose results break a rule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trialyard.analysis.merging import Results, Row, is_return_code, without_rank, without_run
from trialyard.analysis.readings import MONITOR
from trialyard.analysis.rules import Rule, matches
from trialyard.runner.metrics import direction

TOLERANCE = 0.05  # without rules, how much worse than the baseline a node may be
_FAILURES = (ArithmeticError, LookupError, TypeError, ValueError)


@dataclass
class Finding:
    node: str
    categories: set[str] = field(default_factory=set)  # of the rules that reject it
    details: list[str] = field(default_factory=list)

    @property
    def accepted(self) -> bool:
        return not self.categories

    def add(self, category: str | None, *details: str) -> None:
        """Without a category the details are noted, and reject nothing."""
        self.details += [detail for detail in details if detail not in self.details]
        if category and details:
            self.categories.add(category)


def diagnose(results: Results, rules: Sequence[Rule] | None, baseline: Mapping[str, float] | None) -> list[Finding]:
    """One finding for each node. A lost rank rejects its node whatever the rules."""
    keys = results.metrics()
    findings = {node: Finding(node) for node in results.nodes}
    for problem in results.problems:
        if problem.node and problem.lost:
            findings[problem.node].add("LostResults", problem.text)
    if rules is None:
        for problem in results.problems:
            if problem.node and problem.not_finite and _is_checked(results, problem.not_finite, baseline or {}):
                findings[problem.node].add("LostResults", problem.text)
        anywhere = set(map(_pooled, keys))
        for node, row in results.nodes.items():
            _plain_checks(findings[node], results, row, baseline or {})
            _missing_metrics(findings[node], results, row, anywhere, baseline or {})
    stored: dict[str, dict[str, Any]] = {node: {} for node in results.nodes}
    for rule in rules or ():
        expected = {key: _expected(rule, key, baseline) for key in rule.select(keys)}
        unmatched = [pattern for pattern in rule.metrics if not any(matches(pattern, key) for key in expected)]
        for node, row in results.nodes.items():
            if rule.function == "multi_rules":
                outcome: Any = _combined(findings[node], rule, stored[node])
            elif rule.criteria:
                outcome = _tested(findings[node], rule, row, expected, unmatched)
            else:
                outcome = {key: row[key] for key in expected if key in row}
            if rule.store:
                stored[node][rule.name] = outcome
    return list(findings.values())


def breaks(rule: Rule, value: float, baseline: float) -> bool:
    assert rule.criteria
    argument = (value - baseline) / baseline if rule.function == "variance" else value
    try:
        return rule.criteria.holds(argument)
    except _FAILURES as error:
        raise rule.source.error(f"cannot be worked out for {argument:g}: {error}.", ("criteria",)) from None


def lookup(baseline: Mapping[str, float], key: str) -> float | None:
    """NaN only if that is all that the baseline has for the key."""
    return min((baseline[name] for name in _names(key) if name in baseline), key=math.isnan, default=None)


def unchecked(results: Results, baseline: Mapping[str, float]) -> list[str]:
    """The metrics of a baseline that no node has."""
    present = {name for key in results.metrics() for name in _names(key)}
    return [name for name in baseline if name not in present and not is_return_code(name)]


def _names(key: str) -> tuple[str, ...]:
    return key, without_rank(key), without_run(key), _pooled(key)


def _pooled(key: str) -> str:
    return without_run(without_rank(key))


def _way(results: Results, key: str) -> str | None:
    """It is lower, higher or ignore. The run's `better` wins over the metric's name."""
    run, _, metric = _pooled(key).partition("/")
    said = direction.by_glob(results.better.get(run, {}), metric)
    return said or ("ignore" if metric.startswith("info/") or is_return_code(key) else direction.better(metric))


def _is_checked(results: Results, key: str, baseline: Mapping[str, float]) -> bool:
    way = _way(results, key)
    return way != "ignore" and (way is not None or lookup(baseline, key) is not None)


def _expected(rule: Rule, key: str, baseline: Mapping[str, float] | None) -> float:
    if rule.function != "variance" or not rule.criteria:
        return 0.0
    if baseline is None:
        raise rule.source.error("a variance rule needs --baseline FILE. `trialyard suite baseline` makes one.")
    if not (value := lookup(baseline, key)) or math.isnan(value):
        problem = "is 0" if value == 0 else "has no value"
        raise rule.source.error(f"the baseline {problem} for {key}. Give it one, or test it with `function: value`.")
    return value


def _tested(finding: Finding, rule: Rule, row: Row, expected: Mapping[str, float], unmatched: list[str]) -> int:
    """How many metrics break the rule."""
    assert rule.criteria
    category = None if rule.store else rule.category
    broken = [
        _detail(key, row[key], baseline, rule.criteria.text)
        for key, baseline in expected.items()
        if key in row and breaks(rule, row[key], baseline)
    ]
    gaps = [f"{key}_miss" for key in expected if key not in row]
    if rule.function == "failure_check":
        broken += gaps + [f"{pattern}_miss" for pattern in unmatched]
    finding.add(category, *broken)
    finding.add(None, *gaps)
    return len(broken)


def _combined(finding: Finding, rule: Rule, stored: Mapping[str, Any]) -> int:
    assert rule.criteria
    detail = f"{rule.name}:{rule.criteria.text}"
    try:
        broken = rule.criteria.holds(dict(stored))
    except TypeError as error:
        hint = "A stored rule with criteria gives a count, and one without gives a map."
        raise rule.source.error(f"cannot be worked out: {error}. {hint}", ("criteria",)) from None
    except ArithmeticError as error:  # as when all of a node's bandwidths are 0
        broken, detail = True, f"{detail} ({error})"
    except (LookupError, ValueError):
        finding.add(None, f"{rule.name}_miss")
        return 0
    if broken:
        finding.add(None if rule.store else rule.category, detail)
    return int(broken)


def _plain_checks(finding: Finding, results: Results, row: Row, baseline: Mapping[str, float]) -> None:
    for key, value in row.items():
        if is_return_code(key) and value:
            finding.add("FailedTest", _detail(key, value, 0, "not 0"))
        elif without_rank(key) == f"{MONITOR}gpu_uncorrected_ecc" and value:
            finding.add("ECC", _detail(key, value, 0, "not 0"))
        elif (expected := lookup(baseline, key)) is not None and (way := _way(results, key)) != "ignore":
            # From 0, any change counts as the whole.
            change = (value - expected) / (abs(expected) or abs(value) or 1)
            if math.isnan(expected):
                finding.add("NoBaseline", _detail(key, value, 0, "the baseline is NaN; give it a number"))
            elif way is None and abs(change) > TOLERANCE:
                finding.add("Changed", _detail(key, value, expected, "`better` or a rule has to judge it"))
            elif (change if way == "lower" else -change) > TOLERANCE:
                finding.add("Performance", _detail(key, value, expected, f"over {TOLERANCE:.0%} worse"))


def _missing_metrics(
    finding: Finding, results: Results, row: Row, anywhere: set[str], baseline: Mapping[str, float]
) -> None:
    """A benchmark may run on only some nodes, and node 0 may report for all. So a gap is only noted, unless no node
    has the metric though its benchmark ran."""
    had = set(map(_pooled, row))
    ran = {key.partition("/")[0] for key in row}
    for key, expected in baseline.items():
        if _pooled(key) in had:
            continue
        if _pooled(key) in anywhere:
            finding.add(None, f"{key}_miss")
        elif key.partition("/")[0] in ran and not math.isnan(expected):
            finding.add(None if _way(results, key) == "ignore" else "LostResults", f"{key}_miss")


def _detail(key: str, value: float, baseline: float, rule: str) -> str:
    """In SuperBench's layout, which people's scripts search."""
    if not baseline:
        return f"{key}(VAL: {value:.4f} Rule:{rule})"
    return f"{key}(B/L: {baseline:.4f} VAL: {value:.4f} VAR: {(value - baseline) / baseline:.2%} Rule:{rule})"
