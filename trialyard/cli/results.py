"""suite summary, suite baseline and suite diagnose."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from trialyard.analysis import diagnosis, reports, results, rules, superbench
from trialyard.analysis import summary as figures
from trialyard.analysis.comparison import duration
from trialyard.analysis.merging import Results, is_return_code
from trialyard.analysis.reports import Check
from trialyard.analysis.verdict import Status, Verdict
from trialyard.cli import changes, formats, text
from trialyard.cli.diagnosis_files import DiagnosisFiles
from trialyard.cli.formats import Report, Table
from trialyard.cli.options import results as options
from trialyard.errors import InputError, TrialyardError
from trialyard.spec.records import Cause, State
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of

DECIMALS = 2
MAX_DECIMALS = 17
_NAMED = 5
_PLAIN = ("count", "mean", "std", "min", "max")


def summary(given: options.Summary) -> None:
    chosen = rules.summary_rules(_path(given.rules)) if given.rules else None
    source, found = _load(given)
    digits = _digits(given, chosen)
    parts: list[Table | str] = []
    rows: list[dict[str, Any]]
    if chosen is None:
        rows = [_rounded(row, digits) for row in found.rows()]
        table = [
            [metric, *(_cell(figures.statistic(name, values), digits) for name in _PLAIN)]
            for metric, keys in figures.pools(found).items()
            for values in [found.values(keys)]
        ]
        parts.append(Table(None, ["metric", *_PLAIN], table))
    else:
        _say_unmatched(chosen, found)
        rows = [_rounded(figure._asdict(), digits) for figure in figures.summarise(found, chosen)]
        for category, group in groupby(rows, lambda row: row["category"]):
            cells = [[row["metric"], row["statistic"], _cell(row["value"], digits)] for row in group]
            parts.append(Table(category, ["metric", "statistics", "values"], cells))
    columns = ["node"] if chosen is None else figures.Figure._fields
    report = Report(source.name, rows, rows, parts, lambda: _outcomes(source, found), columns)
    # Its own input is called results-summary.jsonl.
    formats.show(report, given, given.output_dir, "summary" if given.format == "jsonl" else "results-summary")


def baseline(given: options.Baseline) -> None:
    chosen = rules.summary_rules(_path(given.summary_rules)) if given.summary_rules else None
    checks = rules.diagnosis_rules(_path(given.diagnosis_rules)) if given.diagnosis_rules else []
    old = superbench.read_baseline(_path(given.baseline)) if given.baseline else {}
    source, found = _load(given)
    _say_unmatched(chosen or [], found)
    values = figures.baseline(found, chosen, checks, old, _digits(given, None))
    if not values:
        raise TrialyardError(f"{source} has no metric to make a baseline of.")
    formats.write(json.dumps(values, indent=2) + "\n", given.output, given.output_dir, "baseline.json")


def diagnose(given: options.Diagnose) -> int:
    chosen = rules.diagnosis_rules(_path(given.rules)) if given.rules else None
    expected = superbench.read_baseline(_path(given.baseline)) if given.baseline else None
    source, found = _load(given)
    if not found.nodes:
        raise TrialyardError(f"{source} has no results to diagnose.")
    _say_unmatched(chosen or [], found)
    if expected and chosen is None:
        _say_some("In the baseline, but on no node", diagnosis.unchecked(found, expected))
    findings = diagnosis.diagnose(found, chosen, expected)
    is_checked = any(not is_return_code(k) and diagnosis.lookup(expected or {}, k) is not None for k in found.metrics())
    if expected is not None and chosen is None and not is_checked and all(one.accepted for one in findings):
        raise TrialyardError(f"{given.baseline} has none of the metrics of {source}, so nothing was checked.")
    listed = [finding for finding in findings if given.output_all or not finding.accepted]
    files = DiagnosisFiles(found, findings, chosen, expected, given.output_all, _digits(given, None))
    rejected = sum(not finding.accepted for finding in findings)
    table = [
        [one.node, "accepted" if one.accepted else "rejected", ",".join(sorted(one.categories)) or None, detail]
        for one in listed
        for detail in one.details or [""]
    ]
    parts: list[Table | str] = [Table(None, ["node", "verdict", "category", "detail"], table)] if table else []
    conclusion = f"{rejected} of {len(findings)} node{'s' * (len(findings) > 1)} rejected."
    checks = [
        Check("diagnosis", one.node, None if one.accepted else "failure", "\n".join(one.details)) for one in findings
    ]
    rows = files.json()
    report = Report(source.name, rows, rows, parts, lambda: checks, files.json_columns, conclusion, files.json_lines())
    report.markdown = files.markdown() if chosen else None
    formats.show(report, given, given.output_dir, "diagnosis_summary")
    if gaps := [one.node for one in findings if one not in listed and any(d.endswith("_miss") for d in one.details)]:
        text.say(f"Accepted, but without some of the metrics: {', '.join(gaps)}. --all lists which.")
    return 1 if rejected else 0


def junit(folder: Path, verdict: Verdict | None = None) -> str:
    """A test case for each run of a stored suite, and one for each metric that was judged."""
    checks = _outcomes(folder, results.load(folder))
    if verdict:
        # A run that failed has its test case already.
        judged = [change for change in verdict.changes if change.metric or change.status is Status.VANISHED]
        checks += changes.checks(replace(verdict, changes=judged), True)
    return reports.junit(folder.name, checks)


def _load(given: options.Summary | options.Baseline | options.Diagnose) -> tuple[Path, Results]:
    name = given.source or given.data_file
    if not name or (given.source and given.data_file):
        raise InputError("Name one source: a run's id, a results-summary.jsonl or a SuperBench output folder.")
    source = results.find(name)
    if given.output and (_path(given.output_dir or "") / _path(given.output)).resolve() == source.resolve():
        raise InputError(f"{source} holds the results, and would be overwritten. Give --output another name.")
    found = results.load(source)
    for problem in found.problems:
        text.say(str(problem))
    return source, found


def _path(name: str) -> Path:
    return Path(name).expanduser()


def _digits(given: options.Source, chosen: Sequence[rules.Rule] | None) -> int | None:
    if given.decimals is None:
        return DECIMALS if chosen else None
    if not 0 <= given.decimals <= MAX_DECIMALS:
        raise InputError(f"The number of decimals must be from 0 to {MAX_DECIMALS}, not {given.decimals}.")
    return given.decimals


def _round(value: Any, digits: int | None) -> Any:
    return figures.rounded(value, digits) if isinstance(value, float) else value


def _cell(value: float | None, digits: int | None) -> float | str | None:
    """A table would cut a number down to six digits, so one that was rounded as asked goes in as text."""
    return value if value is None or digits is None else str(figures.rounded(value, digits))


def _rounded(row: dict[str, Any], digits: int | None) -> dict[str, Any]:
    return {key: _round(value, digits) for key, value in row.items()}


def _say_unmatched(chosen: Iterable[rules.Rule], found: Results) -> None:
    keys = found.metrics()
    if idle := [rule.name for rule in chosen if rule.metrics and not rule.select(keys)]:
        text.say(f"No metric matches the rule{'s' * (len(idle) > 1)} {', '.join(idle)}.")


def _say_some(what: str, names: Sequence[str]) -> None:
    if names:
        text.say(f"{what}: {', '.join(names[:_NAMED])}" + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED))


def _outcomes(source: Path, found: Results) -> list[Check]:
    """A test case for each run of a stored suite, or else for each benchmark on each node."""
    checks = list(_stored_outcomes(source, found) if results.is_stored(source) else _return_codes(found))
    lost = [problem for problem in found.problems if problem.lost]
    return checks + [
        Check(node or "", "all ranks reported", "error", "\n".join(problem.text for problem in problems))
        for node, problems in groupby(sorted(lost), lambda problem: problem.node)
        if not results.is_stored(source)
    ]


def _stored_outcomes(folder: Path, found: Results) -> Iterator[Check]:
    with Reader(folder) as store:
        cases, group = list(results.named_cases(store, spec_of(store))), store.fact("suite", {}).get("name", store.id)
    values: dict[str, list[str]] = {}
    for node, row in found.nodes.items():
        for key, value in row.items():
            values.setdefault(key.partition("/")[0], []).append(f"{node}: {key} = {text.short(value)}")
    for name, case in cases:
        lost = [str(problem) for problem in found.problems if problem.lost and problem.text.startswith(f"{name}: ")]
        outcome, reasons = ("failure" if lost else None), lost
        if (trial := case.setback()) and trial.state is not State.EARLY_STOPPED:
            reasons = [": ".join(filter(None, [trial.state.value, trial.reason])), *lost]
            outcome = "failure" if trial.state in (State.FAILED, State.TIMED_OUT) else "error"
            if trial.state is State.SKIPPED and trial.cause is not Cause.NO_CAPACITY:
                outcome = "skipped"
        if outcome and case.quarantined:
            outcome, reasons = "skipped", ["quarantined", *reasons]
        seconds = sum(duration(trial) or 0 for trial in case.trials)
        yield Check(group, name, outcome, "\n".join(reasons), "\n".join(values.get(name, [])), seconds)


def _return_codes(found: Results) -> Iterator[Check]:
    for node, row in found.nodes.items():
        benchmarks: dict[str, dict[str, float]] = {}
        for key, value in row.items():
            benchmarks.setdefault(key.partition("/")[0], {})[key] = value
        for name, values in benchmarks.items():
            failed = [f"{key} = {value}" for key, value in values.items() if is_return_code(key) and value]
            output = "\n".join(f"{key} = {text.short(value)}" for key, value in values.items())
            yield Check(node, name, "failure" if failed else None, "\n".join(failed), output)
