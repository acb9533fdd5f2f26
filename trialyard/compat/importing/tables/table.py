"""Finds the header and the rows of a CSV file, however it was saved."""

import csv
import io
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from trialyard.compat.importing.tables import cells
from trialyard.errors import InputError

DELIMITERS = ",;\t|"
SAMPLE = 50  # The header is looked for among this many rows.


@dataclass
class Row:
    line: int
    cells: dict[str, str]  # by column, without the empty ones

    def __getitem__(self, column: str | None) -> str:
        return self.cells.get(column or "", "")


@dataclass
class Table:
    path: Path
    delimiter: str
    columns: list[str]
    rows: list[Row]

    def find(self, *names: str) -> str | None:
        """The first of these columns that it has, in any letter case."""
        known = {column.lower(): column for column in reversed(self.columns)}
        return next((known[name] for name in names if name in known), None)

    def starting(self, *prefixes: str) -> dict[str, str]:
        """The columns with one of these prefixes, each with the rest of its name."""
        return {
            column: column[len(prefix) :]
            for column in self.columns
            for prefix in prefixes
            if column.lower().startswith(prefix) and len(column) > len(prefix)
        }

    def error(self, row: Row, message: str) -> InputError:
        return InputError(message, place=f"{self.path}:{row.line}")


def read_table(path: Path) -> Table:
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 or UTF-16 text. Save the file as CSV in UTF-8.") from None
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter = max(DELIMITERS, key=lambda one: _fit(_lines(text, one, SAMPLE)))
    lines = _lines(text, delimiter)
    start = _header_index(lines[:SAMPLE])
    if start is None:
        raise InputError(f"{path} has no row that names its columns. It needs one, and then a row for each trial.")
    header_line, header = lines[start]
    if twice := [name for name, count in Counter(filter(None, header)).items() if count > 1]:
        raise InputError(f"{path}:{header_line}: two columns are called '{twice[0]}'. Rename one in the file.")
    rows = []
    for line, values in lines[start + 1 :]:
        if any(values[len(header) :]):
            raise InputError(
                f"{path}:{line}: this row has {len(values)} cells, but the header has {len(header)}. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
        if any("\n" in value and delimiter in value for value in values[-1:]) and len(values) < len(header):
            raise InputError(f"{path}:{line}: a quote opens in this row and is never closed. Close or remove it.")
        if values != header:  # Files that were joined repeat their header.
            rows.append(Row(line, {name: value for name, value in zip(header, values, strict=False) if name and value}))
    # pandas writes its index as a column without a name, and calls that "Unnamed: 0" once it has read the file.
    return Table(path, delimiter, [name for name in header if name and not re.fullmatch(r"Unnamed: \d+", name)], rows)


def _lines(text: str, delimiter: str, most: int | None = None) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its first line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    lines: list[tuple[int, list[str]]] = []
    line = 1
    for row in reader:
        values = [value.strip().strip("\ufeff\u200b") for value in row]
        if any(values):
            lines.append((line, values))
        if len(lines) == most:
            break
        line = reader.line_num + 1
    return lines


def _header_index(lines: list[tuple[int, list[str]]]) -> int | None:
    """The fullest row without a number. A title above it fills fewer cells."""
    widths = [0 if any(map(cells.may_be_number, values)) else sum(map(bool, values)) for _, values in lines]
    return widths.index(max(widths)) if max(widths, default=0) >= 2 else None


def _fit(lines: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """How well a delimiter splits the file: how many rows have about as many cells as the header, and that number."""
    start = _header_index(lines)
    if start is None:
        return 0, 0
    width = len(lines[start][1])
    return sum(width / 2 < len(values) <= width + 1 for _, values in lines[start:]), width
