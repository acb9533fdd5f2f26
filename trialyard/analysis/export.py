"""Trials as JSON and as CSV."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from trialyard.analysis.readings import label
from trialyard.spec.command import as_text
from trialyard.spec.records import Trial
from trialyard.spec.space import flatten

_FIRST_COLUMNS = ("id", "sequence", "state", "value", "service", "attempts", "started", "ended", "reason")
_SIGNS = "-=+@\uff0d\uff1d\uff0b\uff20"  # and their full-width forms
_AFTER_SEMICOLON = re.compile(rf';(?=[\s"]*[{_SIGNS}])')


def record(trial: Trial) -> dict[str, Any]:
    reason = "; ".join(filter(None, ["excluded from the ranking" if trial.excluded else None, trial.reason]))
    return {
        "id": trial.id,
        "sequence": trial.sequence,
        "state": trial.state.value,
        "reason": reason or None,
        "params": trial.params,
        "value": trial.value,
        "metrics": {name: label(value) for name, value in trial.metrics.items()},
        "intermediate": [{name: label(value) for name, value in row.items()} for row in trial.intermediate],
        "service": trial.service,
        "attempts": trial.attempts,
        "started": timestamp(trial.started),
        "ended": timestamp(trial.ended),
        **_of_suite(trial),
    }


def _of_suite(trial: Trial) -> dict[str, Any]:
    if "entry" not in trial.tag:
        return {}
    return {key: trial.tag[key] for key in ("run", "entry", "channel", "quarantined")} | {"repeat": trial.repeat}


def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def trials_csv(trials: Iterable[Trial]) -> str:
    rows = []
    first = dict.fromkeys(_FIRST_COLUMNS)
    for trial in trials:
        full = record(trial)
        first |= _of_suite(trial)
        row = {column: full.get(column) for column in first}
        rows.append(row | flatten(full["params"], "params") | flatten(full["metrics"], "metrics"))
    names = list(dict.fromkeys(name for row in rows for name in row))
    return to_csv(
        [*first, *(n for start in ("params.", "metrics.") for n in names if n.startswith(start))],
        rows,
    )


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> str:
    """A spreadsheet would run text that starts like a formula. An apostrophe in front keeps it text.

    Where the comma is the decimal mark, a spreadsheet starts a new cell at each semicolon.
    """
    if value is None:
        return ""
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return as_text(value)
    text = as_text(value)
    guarded = _AFTER_SEMICOLON.sub(";'", text)
    return f"'{guarded}" if text[:1] in ("\t", "\r") or text.lstrip().startswith(tuple(_SIGNS)) else guarded
