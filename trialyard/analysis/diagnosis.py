"""Finds the nodes whose results break a rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trialyard.analysis.merging import Results, Row, is_return_code, without_rank, without_run
from trialyard.analysis.readings import MONITOR
from trialyard.analysis.rules import Rule, matches
from trialyard.spec.direction import better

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
        known = [key for key in keys if lookup(baseline or {}, key) is not None]
        for node, row in results.nodes.items():
            _plain_checks(findings[node], row, baseline or {})
            had = set(map(_pooled, row))
            findings[node].add(None, *(f"{key}_miss" for key in known if _pooled(key) not in had))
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
    return next((baseline[name] for name in _names(key) if name in baseline), None)


def unchecked(results: Results, baseline: Mapping[str, float]) -> tuple[list[str], list[str]]:
    """What of a baseline goes unused without rules: the metrics that no node has, and those with no direction."""
    present = {name for key in results.metrics() for name in _names(key)}
    names = [name for name in baseline if not is_return_code(name)]
    return [name for name in names if name not in present], [n for n in names if n in present and not _way(n)]


def _names(key: str) -> tuple[str, ...]:
    return key, without_rank(key), without_run(key), _pooled(key)


def _pooled(key: str) -> str:
    return without_run(without_rank(key))


def _way(key: str) -> str | None:
    return better(without_rank(key).partition("/")[2])


def _expected(rule: Rule, key: str, baseline: Mapping[str, float] | None) -> float:
    if rule.function != "variance" or not rule.criteria:
        return 0.0
    if baseline is None:
        raise rule.source.error("a variance rule needs --baseline FILE. `trialyard suite baseline` makes one.")
    if not (value := lookup(baseline, key)):
        problem = "has no value" if value is None else "is 0"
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


def _plain_checks(finding: Finding, row: Row, baseline: Mapping[str, float]) -> None:
    for key, value in row.items():
        if is_return_code(key) and value:
            finding.add("FailedTest", _detail(key, value, 0, "not 0"))
        elif without_rank(key) == f"{MONITOR}gpu_uncorrected_ecc" and value:
            finding.add("ECC", _detail(key, value, 0, "not 0"))
        elif (expected := lookup(baseline, key)) and (way := _way(key)):
            change = (value - expected) / abs(expected)
            if (change if way == "lower" else -change) > TOLERANCE:
                finding.add("Performance", _detail(key, value, expected, f"over {TOLERANCE:.0%} worse"))


def _detail(key: str, value: float, baseline: float, rule: str) -> str:
    """In SuperBench's layout, which people's scripts search."""
    if not baseline:
        return f"{key}(VAL: {value:.4f} Rule:{rule})"
    return f"{key}(B/L: {baseline:.4f} VAL: {value:.4f} VAR: {(value - baseline) / baseline:.2%} Rule:{rule})"
