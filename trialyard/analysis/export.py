"""Trials as JSON and as CSV."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from trialyard.analysis import means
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
        **means.as_json(trial.repeats),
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
    every = list(trials)
    return to_csv(csv_columns(every), map(csv_row, every))


def csv_columns(trials: Iterable[Trial]) -> list[str]:
    first, params, metrics = dict.fromkeys(_FIRST_COLUMNS), dict[str, Any](), dict[str, Any]()
    for trial in trials:
        first |= _of_suite(trial)
        params |= flatten(trial.params, "params")
        metrics |= flatten(trial.metrics, "metrics")
    return [*first, *params, *metrics]


def csv_row(trial: Trial) -> dict[str, Any]:
    full = record(trial)
    return full | flatten(full["params"], "params") | flatten(full["metrics"], "metrics")


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], header: bool = True) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    if header:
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
