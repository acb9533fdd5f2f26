"""Reads whole columns, since what a cell such as 1,024 means follows only from the others."""

import math
from collections.abc import Collection
from typing import Any

from trialyard.compat.importing.tables import cells
from trialyard.compat.importing.tables.cells import COMMA, POINT
from trialyard.compat.importing.tables.table import Row, Table
from trialyard.spec.records import Value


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


def parameter_values(table: Table, column: str, mark: str) -> dict[int, Any]:
    """By line. An empty cell has none: the parameter had no effect in that trial."""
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
    return {line: numbers[line] if line in numbers else cells.plain_value(text) for line, text in texts.items()}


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
        elif is_objective and _starts_like_a_number(text):
            raise table.error(row, f"'{text:.40}' in the column '{column}' is not a number. Leave only the number.")
        elif text.lower() not in cells.MISSING:
            values[row.line] = text
    return values


def _starts_like_a_number(text: str) -> bool:
    """True for 0.93*, ~0.9 and 12 ms, and not for "OOM at epoch 3" or #DIV/0!."""
    return next((sign.isdigit() for sign in text if sign.isalnum()), False)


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
