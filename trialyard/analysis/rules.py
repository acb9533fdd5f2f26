"""SuperBench's rule files: which metrics each rule takes, and how it pools or tests them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from trialyard.analysis.criteria import Criteria
from trialyard.analysis.merging import without_rank, without_run
from trialyard.errors import InputError, did_you_mean, nearest
from trialyard.spec import document
from trialyard.spec.node import Node

STATISTICS = ("mean", "min", "max", "std", "count")
FUNCTIONS = ("value", "variance", "failure_check", "multi_rules")
_KEYS = ("categories", "metrics", "statistics", "aggregate", "function", "criteria", "store")


@dataclass(frozen=True)
class Rule:
    name: str
    category: str
    metrics: tuple[str, ...]
    source: Node  # for errors
    statistics: tuple[str, ...] = ()
    aggregate: bool | re.Pattern[str] = False
    function: str | None = None
    criteria: Criteria | None = None  # true means defective
    store: bool = False

    def select(self, keys: Iterable[str]) -> list[str]:
        return [key for key in keys if any(matches(pattern, key) for pattern in self.metrics)]

    def pools(self, keys: Iterable[str]) -> dict[str, list[str]]:
        """The keys that it takes, under the name that they share once aggregated."""
        pools: dict[str, list[str]] = {}
        for key in self.select(keys):
            if isinstance(self.aggregate, re.Pattern):
                name = _starred(self.aggregate, key)
            else:
                name = without_rank(key) if self.aggregate else key
            pools.setdefault(name, []).append(key)
        return pools


def matches(pattern: str, key: str) -> bool:
    """The benchmark's name is literal. Its label, and all after it, is a regex that need not reach the key's end."""
    head = key.partition("/")[0]
    if not pattern.startswith(head.partition(":")[0]):
        return False
    regex = _regex(pattern, head)
    return key == pattern or bool(regex and (regex.search(key) or regex.search(without_run(key))))


@cache
def _regex(pattern: str, head: str) -> re.Pattern[str] | None:
    named = pattern.partition("/")[0]
    if named.partition(":")[0] != head.partition(":")[0]:
        return None
    literal = named if named == head else named.partition(":")[0]
    try:
        return re.compile(re.escape(literal) + pattern[len(literal) :])
    except re.error:  # a label that is no regex, and is not this one
        return None


def _starred(regex: re.Pattern[str], key: str) -> str:
    match = regex.search(key)
    name, done = "", 0
    for start, end in sorted((match.span(n + 1) for n in range(regex.groups)) if match else (), key=lambda s: s[0]):
        if start >= done:  # not a group inside another, nor one that took no part
            name, done = f"{name}{key[done:start]}*", end
    return name + key[done:]


def summary_rules(file: Path) -> list[Rule]:
    rules = _read(file)
    for rule in rules:
        if not rule.statistics:
            raise rule.source.error("is required in a summary rule. For example: [mean, p90]", ("statistics",))
    return rules


def diagnosis_rules(file: Path) -> list[Rule]:
    rules = _read(file)
    stored: list[str] = []
    for rule in rules:
        if not rule.function and (rule.criteria or not rule.store):
            raise rule.source.error(
                f"is required in a diagnosis rule. Use one of: {', '.join(FUNCTIONS)}.", ("function",)
            )
        if not rule.criteria and (rule.function == "multi_rules" or not rule.store):
            raise rule.source.error("is required. For example: 'lambda x: x < -0.05'", ("criteria",))
        for label in rule.criteria.labels if rule.criteria else ():
            if rule.function != "multi_rules":
                raise rule.source.error("only a multi_rules rule can look up other rules.", ("criteria",))
            if label not in stored:
                text = f"'{label}' is no earlier rule with `store: true`.{did_you_mean(label, stored)}"
                raise rule.source.error(text, ("criteria",))
        stored += [rule.name] * rule.store
    return rules


def _read(file: Path) -> list[Rule]:
    root = document.read(file)
    rules = (root.get("superbench") or root).get("rules")
    if not rules or not isinstance(rules.value, dict) or not rules.value:
        raise root.error("expected rules by name, below `superbench:` and `rules:`.")
    return [_rule(name, node) for name, node in rules.value.items()]


def _rule(name: str, node: Node) -> Rule:
    for key, value in node.entries().values():
        # SuperBench ignores keys that it does not know, so only a likely slip is refused.
        if key.lower() not in _KEYS and nearest(key, _KEYS):
            raise value.error(f"unknown key.{did_you_mean(key, _KEYS)}")
    category, function, criteria = node.get("categories"), node.get("function"), node.get("criteria")
    if not category:
        raise node.error("is required: the label under which this rule's findings are listed.", ("categories",))
    kind = function.as_text().strip().lower() if function else None
    if function and kind not in FUNCTIONS:
        raise function.error(f"unknown function.{did_you_mean(function.as_text(), FUNCTIONS)}")
    metrics = tuple(map(_pattern, _items(node, "metrics")))
    if not metrics and kind != "multi_rules":
        raise node.error("is required. For example: [kernel-launch/wall_time]", ("metrics",))
    store, aggregate = node.get("store"), node.get("aggregate")
    if store and not isinstance(store.value, bool):
        raise store.error("expected true or false.")
    return Rule(
        name=name,
        category=",".join(item.as_text() for item in category.items()),
        metrics=metrics,
        source=node,
        statistics=tuple(map(_statistic, _items(node, "statistics"))),
        aggregate=_aggregate(aggregate) if aggregate else False,
        function=kind,
        criteria=_criteria(criteria) if criteria else None,
        store=bool(store and store.value),
    )


def _items(node: Node, key: str) -> list[Node]:
    return found.items() if (found := node.get(key)) else []


def _pattern(node: Node) -> str:
    text = node.as_text().strip()
    if "/" not in text:
        raise node.error(f"expected <benchmark>/<regex>. For all its metrics: {text}/.*")
    _compiled(node, re.sub("^[^:/]*", "", text))
    return text


def _aggregate(node: Node) -> bool | re.Pattern[str]:
    if isinstance(node.value, bool):
        return node.value
    regex = _compiled(node, node.as_text())
    if not regex.groups:
        raise node.error(r"expected true, false, or a regex with a group around what to pool: disk/nvme(\d+)_iops")
    return regex


def _compiled(node: Node, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise node.error(f"not a valid regular expression: {error}.") from None


def _statistic(node: Node) -> str:
    name = node.as_text().strip().lower()
    if name not in STATISTICS and not re.fullmatch(r"p[1-9][0-9]?(\.[0-9]+)?", name):
        raise node.error(f"unknown statistic. Use {', '.join(STATISTICS)}, or p1 to p99.")
    return name


def _criteria(node: Node) -> Criteria:
    text = node.as_text()
    try:
        return Criteria(text)
    except InputError as error:
        raise node.error(error.message) from None
