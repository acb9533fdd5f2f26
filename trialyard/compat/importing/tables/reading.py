"""Turns the rows of a table into a study."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trialyard.compat.importing.study import UNDER_WAY, Choices, Record, Study
from trialyard.compat.importing.tables import cells, values
from trialyard.compat.importing.tables.columns import Columns, columns_of
from trialyard.compat.importing.tables.layouts import Layout, layout_of
from trialyard.compat.importing.tables.table import Row, Table, read_table
from trialyard.errors import InputError, listed
from trialyard.spec.records import State

# The words for states in all the tools, and in sheets. With any other word, a row that has a result succeeded.
_STATES = {
    word: state
    for state, words in {
        State.SUCCEEDED: "succeeded success successful complete completed finished done ok terminated",
        State.FAILED: "fail failed failure crash crashed error errored oom cudaoom outofmemory diverged nan",
        State.EARLY_STOPPED: "pruned earlystopped stoppedearly",
        State.TIMED_OUT: "timedout timeout",
        State.CANCELLED: "cancelled canceled killed aborted interrupted preempted incomplete unfinished notfinished",
        State.SKIPPED: "skipped",
        State.RUNNING: "running waiting scheduled pending queued inprogress todo planned",
    }.items()
    for word in words.split()
}
_SUMMARY = re.compile(r"((grand )?totals?|sum|average|avg|mean|median|std|(?P<extreme>best|max|min)(imum)?):?", re.I)


def read_csv(path: Path, choices: Choices) -> Study:
    table = read_table(path)
    if not table.rows:
        raise InputError(f"{path} has a header, but no row below it.")
    layout = layout_of(table)
    columns = columns_of(layout, choices)
    left_out = {row.line for row in table.rows if not _is_trial(row, table, layout, columns)}
    table.rows = [row for row in table.rows if row.line not in left_out]
    goals = {objective.metric for objective in columns.objectives}
    deciding = [*columns.params, *(column for column, name in columns.results.items() if name in goals)]
    # A program that marks its columns and separates them by commas writes points, so its "64,64" is text.
    is_as_written = bool(layout.params) and table.delimiter == ","
    mark = choices.decimal or values.decimal_mark(table, deciding[len(columns.params) :] if is_as_written else deciding)
    params = {column: values.parameter_values(table, column, mark, not layout.params) for column in columns.params}
    results = {
        column: values.result_values(table, column, mark, name in goals) for column, name in columns.results.items()
    }
    records = []
    for row in _in_order(table, layout):
        record = Record(_by_name(table, row, params, columns.params), _by_name(table, row, results, columns.results))
        _add_ending(record, row, layout, has_result=not goals.isdisjoint(record.metrics))
        layout.complete(record, row, choices)
        records.append(record)
    notes = [f"Read as {layout.tool}.", *_about_states(table, layout), *_about_times(table, layout)]
    if left_out:
        notes.append(f"Left out as no trial: line {listed(list(map(str, sorted(left_out))))}.")
    constraints = layout.metric_constraints(choices)
    return Study(path.stem, str(path.resolve()), columns.objectives, records, {}, notes, constraints)


def _about_times(table: Table, layout: Layout) -> Iterator[str]:
    """No time decides a result, so one such as 03/04/2026, whose month is unclear, is only left out."""
    for column in (layout.started, layout.ended):
        for row in table.rows:
            if row[column].lower() not in cells.MISSING and cells.moment(row[column]) is None:
                yield (
                    f"Left out the times in '{column}' that are not written like 2026-03-04 15:30, "
                    f"such as '{row[column]:.40}' in line {row.line}."
                )
                break


def _is_trial(row: Row, table: Table, layout: Layout, columns: Columns) -> bool:
    """False for a remark, for a line of totals or averages, and for a run without parameters, such as a parent."""
    if not layout.is_tools_row(row):
        return False
    if layout.order:  # The tool has numbered its trials, and one may have failed before it had parameters.
        return cells.may_be_number(row[layout.order])
    filled = [column for column in columns.params if row[column].lower() not in cells.MISSING]
    if not filled:
        return any(row[column] for column in layout.params)
    first, label = next(iter(row.cells.items()))
    if len(row.cells) == 1:
        return cells.may_be_number(label)
    summary = _SUMMARY.fullmatch(label)
    if summary is None or layout.params:
        return True
    if first not in columns.params:  # A run may well be called "best".
        return bool(summary["extreme"]) and len(filled) == len(columns.params)
    # "max" and "mean" are also options, as of a pooling layer.
    is_among_numbers = any(cells.may_be_number(other[first]) for other in table.rows)
    return not is_among_numbers and (len(filled) > 1 or len(columns.params) == 1)


def _in_order(table: Table, layout: Layout) -> list[Row]:
    """An export may be sorted by its results, or have the newest first."""
    if layout.order:
        keys = [cells.number(row[layout.order], cells.POINT) for row in table.rows]
    else:
        keys = [cells.moment(row[layout.started]) for row in table.rows]
    if None in keys:
        return table.rows
    return [row for _, row in sorted(zip(keys, table.rows, strict=True), key=lambda pair: pair[0] or 0)]


def _by_name(table: Table, row: Row, read: Mapping[str, Mapping[int, Any]], names: Mapping[str, str]) -> dict[str, Any]:
    """The row's values among those that were `read` from each column."""
    found: dict[str, Any] = {}
    for column, name in names.items():
        if row.line in read[column]:
            if name in found:
                raise table.error(row, f"two columns give '{name}' a value. Tell them apart with --rename.")
            found[name] = read[column][row.line]
    return found


def _state_of(text: str) -> State | None:
    """It may be followed by a remark, as in "failed (out of memory)"."""
    words = re.findall(r"[a-z]+", text.lower().removeprefix("trialstate."))
    beginnings = ("".join(words[:count]) for count in range(len(words), 0, -1))
    return next((_STATES[beginning] for beginning in beginnings if beginning in _STATES), None)


def _about_states(table: Table, layout: Layout) -> Iterator[str]:
    """A sheet may have words of its own, such as "keep" and "discard"."""
    words = dict.fromkeys(row[layout.state] for row in table.rows)
    if unknown := [f"'{word:.40}'" for word in words if word.lower() not in cells.MISSING and not _state_of(word)]:
        yield f"Rows whose {layout.state} is {listed(unknown)} count as succeeded if they have a result."


def _add_ending(record: Record, row: Row, layout: Layout, has_result: bool) -> None:
    word = row[layout.state]
    state = _state_of(word)
    if state is State.RUNNING:
        record.state, record.reason = State.CANCELLED, UNDER_WAY
    elif state and state is not State.SUCCEEDED:
        record.state, record.reason = state, f"its row says {word}"
    elif not has_result and not word:  # It may never have run, so it says nothing against its parameters.
        record.state, record.reason = State.CANCELLED, "its row has no result"
    record.started, record.ended = cells.moment(row[layout.started]), cells.moment(row[layout.ended])
    if (seconds := cells.duration(row[layout.duration])) is not None:
        record.started = record.started or (record.ended and record.ended - seconds)
        record.ended = record.ended or (record.started and record.started + seconds)
