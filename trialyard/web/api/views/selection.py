"""Filters and sorts all of an experiment's trials."""

import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from trialyard.analysis.columns import Floats, Mask, Rows, as_floats, picked
from trialyard.analysis.readings import label
from trialyard.errors import InputError, did_you_mean
from trialyard.spec.literals import as_text
from trialyard.spec.records import State
from trialyard.spec.suite import run_id
from trialyard.store.scanner import STATES, Scanner
from trialyard.web.api.experiments import Snapshot

FIELDS = ("sequence", "id", "state", "rank", "value", "seconds", "started", "ended", "service", "attempts", "run")
MAX_TERMS = 8

Cells = Floats | list[Any]  # one for each trial

_CONDITION = re.compile(r"([^<>=!]+)(<=|>=|!=|==?|<|>)(.+)", re.DOTALL)
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Selection:
    """A column is a field, params.NAME or metrics.NAME. For those in `params` and `metrics`, the name alone will do."""

    def __init__(self, snapshot: Snapshot, store: Scanner, params: Sequence[str], metrics: Sequence[str]) -> None:
        self._columns, self._store = snapshot.columns, store
        params = [*params, *sorted(name for search, _ in snapshot.spec.searches() for name in search.space.names())]
        self._kinds = dict.fromkeys(metrics, "metrics") | dict.fromkeys(params, "params")

    def rows(self, sort: str, descending: bool, states: Sequence[str], query: str) -> Rows:
        """`query` has words to look for and conditions such as lr<0.01, all of which must hold."""
        columns, terms = self._columns, re.sub(r"\s*([<>]=?|[!=]?=)\s*", r"\1", query).split()
        if unknown := [state for state in states if state not in STATES]:
            raise InputError(f"There is no state {unknown[0]!r:.60}.{did_you_mean(unknown[0], STATES)}")
        if len(terms) > MAX_TERMS:
            raise InputError(f"A filter may have {MAX_TERMS} words and conditions. Leave some out.")
        conditions = {term: found.groups() for term in terms if (found := _CONDITION.fullmatch(term))}
        cells = self._read({sort, *(name for name, _, _ in conditions.values())})
        chosen = columns.where(*map(State, states)) if states else np.ones(len(columns), dtype=bool)
        for term in terms:
            if condition := conditions.get(term):
                chosen &= _holds(cells[condition[0]], *condition)
            else:
                numbered = [int(term)] if re.fullmatch("[0-9]{1,15}", term) else []
                chosen &= np.isin(columns.sequence, self._store.containing(term) + numbered)
        rows = np.flatnonzero(chosen)
        keys = _sortable(cells[sort])[rows]
        if sort == "rank":  # The trial that a setting goes by comes before the others of its rank.
            keys = keys + 0.5 * ~np.isin(rows, columns.ranked)
        return rows[np.argsort(-keys if descending else keys, kind="stable")]  # NaN is last either way

    def _read(self, names: set[str]) -> dict[str, Cells]:
        """Parameters are read once for all their names, and so are metrics."""
        cells = {name: self._field(name) for name in names if name in FIELDS}
        places = {name: self._place(name) for name in names if name not in FIELDS}
        for kind in ("params", "metrics"):
            keys = {name: key for name, (where, key) in places.items() if where == kind}
            found = picked(self._store.column(kind, self._columns.last), keys.values())
            cells |= {name: found[key] for name, key in keys.items()}
        return cells

    def _place(self, name: str) -> tuple[str, str]:
        kind, dot, key = name.partition(".")
        if dot and kind in ("params", "metrics"):
            return kind, key
        if name not in self._kinds:
            raise InputError(f"There is no column {name!r:.60}.{did_you_mean(name, [*FIELDS, *self._kinds][:100])}")
        return self._kinds[name], name

    def _field(self, name: str) -> Cells:
        columns = self._columns
        match name:
            case "value":
                return columns.values[0]
            case "seconds":
                return columns.ended - columns.started
            case "state":
                return [STATES[index].value for index in columns.state.tolist()]
            case "id" | "service" | "attempts":
                return list(self._store.column(name, columns.last))
            case "run":
                return list(map(run_of, self._store.column("tag", columns.last)))
        return np.asarray(getattr(columns, name), dtype=float)


def run_of(tag: Mapping[str, Any]) -> str | None:
    return run_id(tag["run"], tag["channel"]) if "entry" in tag else None


def _sortable(cells: Cells) -> Floats:
    """Numbers come before text."""
    if isinstance(cells, np.ndarray):
        return cells
    numbers = as_floats(cells)
    if others := [row for row in _no_numbers(numbers) if not isinstance(cells[row], float | None)]:
        texts = [as_text(cells[row]) for row in others]
        places = {text: len(cells) + place for place, text in enumerate(sorted(set(texts)))}
        numbers = np.where(np.isnan(numbers), np.nan, np.searchsorted(np.sort(numbers), numbers))
        numbers[others] = [places[text] for text in texts]
    return numbers


def _holds(cells: Cells, name: str, sign: str, text: str) -> Mask:
    numbers = cells if isinstance(cells, np.ndarray) else as_floats(cells)
    try:
        number = float(text)
    except ValueError:
        if sign in _TESTS:
            raise InputError(f"{name:.60}{sign} needs a number, as in {name:.60}{sign}0.5; not {text!r:.40}.") from None
        number = math.nan
    if sign in _TESTS:
        return np.asarray(_TESTS[sign](numbers, number))
    equal = np.asarray(numbers == number)
    for row in _no_numbers(numbers) if isinstance(cells, list) else ():
        equal[row] = cells[row] is not None and as_text(label(cells[row])).lower() == text.lower()
    return ~equal if sign == "!=" else equal


def _no_numbers(numbers: Floats) -> Iterable[int]:
    return map(int, np.flatnonzero(np.isnan(numbers)))
