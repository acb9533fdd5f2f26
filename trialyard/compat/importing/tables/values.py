"""Reads whole columns, since what a cell such as 1,024 means follows only from the others."""

import math
import re
from collections.abc import Collection
from typing import Any

from trialyard.compat.importing.tables import cells
from trialyard.compat.importing.tables.cells import COMMA, POINT
from trialyard.compat.importing.tables.table import Row, Table
from trialyard.errors import InputError
from trialyard.spec.records import Value

# One number with something beside it, as in "~0.1" and "2k", or a spreadsheet's error. "log2" and "64x64" are none.
_SPOILT_NUMBER = re.compile(r"[^\d]*(?<![\w.-])[-.\d]*\d(e-?\d+)?[^\d]*|#[A-Z/0]+[!?]", re.IGNORECASE)
# A cell that starts with a number or holds a fraction, as "12 ms" and "about 0.9" do, and "OOM in epoch 3" does not.
_SPOILT_RESULT = re.compile(r"^\W*\d|\d[.,]\d|\d ?%")


def decimal_mark(table: Table, columns: Collection[str]) -> str:
    """The mark that the numbers in these columns use. Where they leave a doubt, the user is asked."""
    only: dict[str, tuple[Row, str]] = {}  # for each mark, a cell that is a number with no other
    doubtful: list[tuple[Row, str]] = []
    for column in columns:
        filled = [(row, row[column]) for row in table.rows if row[column]]
        # Among such as 64,64,64 a cell with one comma is a list too.
        if any(COMMA in text and not cells.may_be_number(text) for _, text in filled):
            continue
        for row, text in filled:
            with_point, with_comma = cells.number(text, POINT), cells.number(text, COMMA)
            if (with_point is None) != (with_comma is None):
                only.setdefault(POINT if with_comma is None else COMMA, (row, text))
            elif with_point != with_comma and (COMMA in text or table.delimiter == ";"):
                doubtful.append((row, text))
    if len(only) == 2:
        (row, text), (other_row, other) = only[COMMA], only[POINT]
        raise table.error(
            row,
            f"'{text}' seems to have a decimal comma, but '{other}' in line {other_row.line} has a point. "
            "Add --decimal comma if both are numbers, or --decimal point if the first is text.",
        )
    if doubtful and not only:
        row, text = doubtful[0]
        raise table.error(
            row,
            f"'{text}' is {cells.number(text, POINT)} with --decimal point, and {cells.number(text, COMMA)} with "
            "--decimal comma. Add one of them.",
        )
    return next(iter(only), POINT)


def parameter_values(table: Table, column: str, mark: str, may_be_typed: bool) -> dict[int, Any]:
    """By line. An empty cell has none: the parameter had no effect in that trial.

    Where a person may have typed the cells, a spoilt number among good ones is refused, and not taken for an option.
    """
    texts = {row.line: text for row in table.rows if (text := row[column]).lower() not in {*cells.MISSING, "nan"}}
    numbers = _numbers(table, column, mark)
    if any(COMMA in text and line not in numbers for line, text in texts.items()) and mark == POINT:
        numbers = {line: number for line, number in numbers.items() if COMMA not in texts[line]}
    numbers = {line: number for line, number in numbers.items() if math.isfinite(number)}
    if len(numbers) == len(texts):
        # pandas writes 3.0 for 3 in a column with a gap, and a spreadsheet writes 1 for 1.0.
        has_ints = len(texts) < len(table.rows) or any(isinstance(number, int) for number in numbers.values())
        kind = int if has_ints and all(number == int(number) for number in numbers.values()) else float
        return {line: kind(number) for line, number in numbers.items()}
    values = {line: numbers[line] if line in numbers else cells.plain_value(text) for line, text in texts.items()}
    if may_be_typed and len(numbers) >= len(texts) / 2:
        for row in table.rows:
            if isinstance(value := values.get(row.line), str) and _SPOILT_NUMBER.fullmatch(value):
                raise _no_number(table, row, column)
    return values


def result_values(table: Table, column: str, mark: str, is_objective: bool) -> dict[int, Value]:
    """By line. In an objective, a word such as OOM marks a failure, but a number that cannot be read is refused."""
    numbers = _numbers(table, column, mark) if is_objective else _lenient_numbers(table, column, mark)
    values: dict[int, Value] = {}
    for row in table.rows:
        text = row[column]
        if row.line in numbers:
            values[row.line] = float(numbers[row.line])
        elif cells.NOT_FINITE.fullmatch(text):
            values[row.line] = float(text)
        elif is_objective and _SPOILT_RESULT.search(text):
            raise _no_number(table, row, column)
        elif text.lower() not in cells.MISSING:
            values[row.line] = text
    return values


def _no_number(table: Table, row: Row, column: str) -> InputError:
    return table.error(row, f"'{row[column]:.40}' in the column '{column}' is not a number. Leave only the number.")


def _lenient_numbers(table: Table, column: str, mark: str) -> dict[int, float]:
    found = {row.line: _number(row[column], mark) for row in table.rows}
    return {line: number for line, number in found.items() if number is not None}


def _numbers(table: Table, column: str, mark: str) -> dict[int, float]:
    """The same for a column that decides the result, in which 93 beside 95% must not pass for 9300%."""
    numbers = _lenient_numbers(table, column, mark)
    if any(row[column].endswith("%") for row in table.rows):
        for row in table.rows:
            if not row[column].endswith("%") and abs(numbers.get(row.line, 0)) > 1:
                message = f"'{row[column]}' has no % sign, but others in the column '{column}' do. Write all alike."
                raise table.error(row, message)
    return numbers


def _number(text: str, mark: str) -> float | None:
    """Among decimal commas, 0.5 can still mean only one thing."""
    number = cells.number(text, mark)
    return cells.number(text, POINT) if number is None else number
