"""Trials as JSON and as CSV."""

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from pydantic_core import to_json

from trialyard.analysis import means
from trialyard.analysis.readings import label
from trialyard.spec.command import as_text
from trialyard.spec.records import Trial
from trialyard.spec.space import flatten

_FIRST_COLUMNS = ("id", "sequence", "state", "value", "service", "attempts", "started", "ended", "reason")
_SUITE_TAGS = ("run", "entry", "channel", "quarantined")
CSV_FIELDS = (
    *("id", "sequence", "state", "objectives", "service", "attempts", "started", "ended", "reason", "excluded"),
    *("params", "metrics", "tag", "repeat"),
)
_SIGNS = "-=+@\uff0d\uff1d\uff0b\uff20"  # and their full-width forms
_AFTER_SEMICOLON = re.compile(rf';(?=[\s"]*[{_SIGNS}])')
_NEEDS_QUOTES = re.compile('[,"\r\n]')

Columns = Mapping[str, Sequence[Any]]


def record(trial: Trial) -> dict[str, Any]:
    return {
        "id": trial.id,
        "sequence": trial.sequence,
        "state": trial.state.value,
        "reason": _reason(trial.reason, trial.excluded),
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


def _reason(reason: str | None, excluded: bool) -> str | None:
    return "; ".join(filter(None, ["excluded from the ranking", reason])) if excluded else reason or None


def _of_suite(trial: Trial) -> dict[str, Any]:
    if "entry" not in trial.tag:
        return {}
    return {key: trial.tag[key] for key in _SUITE_TAGS} | {"repeat": trial.repeat}


def timestamp(seconds: float | None) -> str | None:
    """In ISO 8601, to the millisecond."""
    return None if seconds is None else _timestamp(int(seconds * 1e6 + 0.5))


def _timestamp(microseconds: int | None) -> str | None:
    """An export has many in each minute, and `datetime` is slow to write one."""
    if microseconds is None:
        return None
    minute, milliseconds = divmod(microseconds // 1000, 60_000)
    return _minute(minute) + _within_minute(milliseconds)


@functools.lru_cache(maxsize=1024)
def _minute(minute: int) -> str:
    return datetime.fromtimestamp(60 * minute, UTC).strftime("%Y-%m-%dT%H:%M:")


@functools.cache
def _within_minute(milliseconds: int) -> str:
    return f"{milliseconds // 1000:02}.{milliseconds % 1000:03}+00:00"


def csv_names(names: Iterable[str]) -> list[str]:
    """The header for columns of these names. The parameters follow the plain ones, and the metrics come last."""
    unique = dict.fromkeys([*_FIRST_COLUMNS, *names])
    return sorted(unique, key=lambda name: (name.startswith("metrics."), name.startswith("params.")))


def csv_columns(fields: Columns) -> Columns:
    """What `record` says of some trials, from the store's columns that `CSV_FIELDS` lists.

    Working on whole columns is ten times as fast as making a record of each trial.
    """
    columns = {name: fields[name] for name in ("id", "sequence", "state", "service", "attempts")}
    columns["value"] = [values[0] if values else None for values in fields["objectives"]]
    columns["started"] = list(map(_timestamp, fields["started"]))
    columns["ended"] = list(map(_timestamp, fields["ended"]))
    columns["reason"] = list(map(_reason, fields["reason"], fields["excluded"]))
    if "entry" in fields["tag"][0]:
        columns |= {key: [tag[key] for tag in fields["tag"]] for key in _SUITE_TAGS}
        columns["repeat"] = fields["repeat"]
    return columns | _flat_columns(fields["params"], "params") | _flat_columns(fields["metrics"], "metrics")


def csv_lines(names: Sequence[str], columns: Columns) -> str:
    empty = [None] * len(columns["id"])
    return _lines([columns.get(name, empty) for name in names])


def to_csv(names: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> str:
    return _lines([[name, *(row.get(name) for row in rows)] for name in names])


def _flat_columns(rows: Sequence[dict[str, Any]], prefix: str) -> dict[str, list[Any]]:
    """A column for each dotted name, in the order in which the names first appear."""
    if dict in map(type, chain.from_iterable(map(dict.values, rows))):
        rows = list(map(flatten, rows))
    return {f"{prefix}.{name}": [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}


def _lines(columns: Sequence[Sequence[Any]]) -> str:
    # An empty line would be no row at all, so a row of one empty cell is quoted.
    lines = [line or '""' for line in map(",".join, zip(*map(_cells, columns), strict=True))]
    return "\r\n".join([*lines, ""])


def _cells(column: Sequence[Any]) -> Iterable[str]:
    """Most columns hold only numbers or only harmless text, which can be told of all their cells at once."""
    kinds = set(map(type, column)) - {type(None)}
    if kinds <= {int, float}:
        return _number_cells(column)
    if kinds == {str}:
        texts = [text or "" for text in column]
        if _is_harmless(texts):
            return texts
    return map(_quoted_cell, column)


def _is_harmless(texts: Sequence[str]) -> bool:
    """Whether none of them has to be quoted or guarded."""
    joined, starts = "".join(texts), "".join({text[:1] for text in texts})
    return starts.isalnum() and not any(mark in joined for mark in ',;"\r\n')


def _number_cells(column: Sequence[float | None]) -> list[str]:
    """Pydantic writes floats much faster than Python. It differs for those that are tiny, huge or not finite."""
    joined = to_json(column).decode()[1:-1].replace("null", "")
    texts = joined.split(",")
    if not _is_odd_number(joined):
        return texts
    return [_cell(number) if _is_odd_number(text) else text for number, text in zip(column, texts, strict=True)]


def _is_odd_number(text: str) -> bool:
    return "e" in text or "0.0000" in text or "Infinity" in text


def _quoted_cell(value: Any) -> str:
    text = _cell(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _cell(value: Any) -> str:
    """A spreadsheet would run text that starts like a formula. An apostrophe in front keeps it text.

    Where the comma is the decimal mark, a spreadsheet starts a new cell at each semicolon.
    """
    if value is None:
        return ""
    if isinstance(value, float) and math.isfinite(value):
        return float.__repr__(value)
    if isinstance(value, int):
        return as_text(value)
    text = as_text(value)
    guarded = _AFTER_SEMICOLON.sub(";'", text)
    return f"'{guarded}" if text[:1] in ("\t", "\r") or text.lstrip().startswith(tuple(_SIGNS)) else guarded
