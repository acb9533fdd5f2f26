"""A diagnosis in the forms of SuperBench's diagnosis_summary.json, .jsonl and .md, which people's scripts read."""

from collections.abc import Mapping, Sequence
from typing import Any

from trialyard.analysis.diagnosis import Finding, lookup
from trialyard.analysis.merging import Results
from trialyard.analysis.rules import Rule
from trialyard.analysis.summary import rounded
from trialyard.cli.formats import Table

MISSING = "N/A"
_JSON_DECIMALS = 10
_MARKDOWN_DECIMALS = 2
_JSON_NAMES = {
    "Accept": "diagnosis/accept",
    "Number Of Issues": "diagnosis/issue_num",
    "Category": "diagnosis/category",
    "Defective Details": "diagnosis/issue_details",
}


class DiagnosisFiles:
    """With rules, a rejected node's row has the metrics of the rules, each as the number that its rule tested.

    With `all_nodes`, or without rules, a row has every metric as it was measured.
    """

    def __init__(
        self,
        results: Results,
        findings: Sequence[Finding],
        rules: Sequence[Rule] | None,
        baseline: Mapping[str, float] | None,
        all_nodes: bool,
        decimals: int | None,
    ) -> None:
        self._results, self._all_nodes, self._decimals = results, all_nodes, decimals
        self._findings = list(findings)
        self._metrics = results.metrics()
        self._baselines: dict[str, float | None] = {}  # A metric that has one is shown as its variance.
        self._has_rules = rules is not None
        if not all_nodes:
            self._findings = [finding for finding in findings if not finding.accepted]
        if rules is not None and not all_nodes:
            for rule in rules:
                for key in rule.select(self._metrics):
                    if rule.criteria or key not in self._baselines:
                        is_variance = rule.criteria and rule.function == "variance"
                        self._baselines[key] = lookup(baseline or {}, key) if is_variance else None
            self._metrics = sorted(self._baselines)
            self._findings.sort(key=lambda finding: list(self._verdict(finding).values()), reverse=True)

    @property
    def json_columns(self) -> list[str]:
        return ["index", *(_JSON_NAMES[name] for name in self._verdict(Finding("")))]

    def json(self) -> list[dict[str, Any]]:
        return [
            dict(zip(self.json_columns, [one.node, *self._verdict(one).values()], strict=True)) | self._numbers(one)
            for one in self._findings
        ]

    def json_lines(self) -> list[dict[str, Any]]:
        return [self._verdict(one) | self._numbers(one) | {"index": one.node} for one in self._findings]

    def markdown(self) -> list[Table]:
        rows = [
            [one.node, *map(str, self._verdict(one).values()), *(self._cell(one, key) for key in self._metrics)]
            for one in self._findings
        ]
        return [Table(None, ["index", *self._verdict(Finding("")), *self._metrics], rows)] if rows else []

    def _verdict(self, finding: Finding) -> dict[str, Any]:
        verdict = {"Accept": finding.accepted, "Number Of Issues": 0 if finding.accepted else len(finding.details)}
        return (verdict if self._all_nodes else {}) | {
            "Category": ",".join(sorted(finding.categories)) or MISSING,
            "Defective Details": ",".join(sorted(finding.details)) or MISSING,
        }

    def _value(self, finding: Finding, key: str) -> float | None:
        value, baseline = self._results.nodes[finding.node].get(key), self._baselines.get(key)
        return (value - baseline) / baseline if value is not None and baseline else value

    def _numbers(self, finding: Finding) -> dict[str, Any]:
        numbers: dict[str, Any] = {}
        for key in self._metrics:
            if (value := self._value(finding, key)) is None:
                numbers[key] = MISSING
            elif self._has_rules and self._decimals is None:
                numbers[key] = round(value, _JSON_DECIMALS)
            else:
                numbers[key] = rounded(value, self._decimals)
        return numbers

    def _cell(self, finding: Finding, key: str) -> str:
        decimals = _MARKDOWN_DECIMALS if self._decimals is None else self._decimals
        if (value := self._value(finding, key)) is None:
            return MISSING
        return f"{rounded(100 * value, decimals)}%" if self._baselines.get(key) else str(rounded(value, decimals))
