"""Reads the lines of a CSV file, as training scripts and their libraries write them."""

from __future__ import annotations

import csv
import math
import re

from trialyard.runner.metrics import tagged_lines
from trialyard.runner.metrics.names import SPLITS
from trialyard.runner.metrics.rows import Note, Row
from trialyard.runner.metrics.values import Value, Values, as_step, as_value

DELIMITERS = ",;\t|"
MAX_ROW = 1 << 16  # A quote that is still open after so many characters is taken to be a mistake.

_EMPTY = frozenset(["", "NA", "N/A", "n/a", "<NA>", "None", "null", "-"])
_INDEX_COLUMN = re.compile(r"(Unnamed: \d+(\.\d+)?)?")  # How pandas names its index, and that index once read back.
_SPLIT_COLUMNS = ("split", "phase", "stage", "mode", "set")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")


class CsvRows:
    """`step` names the column that holds the step. If that is `step` and there is none, `epoch` will do."""

    def __init__(self, place: str, step: str, note: Note) -> None:
        self._place = place
        self._wanted_step = step
        self._note = note
        self._delimiter = ","
        self._header: list[str] = []
        self._has_rows = False
        self._step_column: str | None = None
        self._step: float | None = None  # That of the latest row.
        self._open_row = ""  # The lines so far of a row that has a line break in a quoted cell.
        self._gaps = _Gaps()

    def read_header(self, lines: list[str]) -> None:
        for line in lines:
            if not self._has_rows:
                self.row(line)

    def row(self, line: str) -> Row | None:
        # A line with one word may be a title, and the header may still come.
        awaits_header = not self._has_rows and len(set(self._header) - {""}) < 2
        if awaits_header and not self._open_row:
            self._delimiter = max(DELIMITERS, key=re.sub(r'"[^"]*"', "", line).count)
            line = line.lstrip("# ")  # numpy's savetxt writes the header as a comment.
        elif line.startswith("#") and not self._open_row:
            return None
        cells = self._cells(line)
        if not cells or not any(cells):
            return None
        values = [self._value(cell) for cell in cells]
        has_numbers = any(isinstance(value, float) for value in values)
        # A script that appends to its file may write the header again at each start.
        is_header = not has_numbers and (awaits_header or any(cell in self._header for cell in cells if cell))
        if is_header or not self._header:
            self._use_header(cells, is_data=not any(isinstance(value, str) for value in values))
            return None
        if any(cells[len(self._header) :]):
            self._note("csv", f"ignored a row of {self._place} that has more cells than its header")
            return None
        self._has_rows = True
        named = zip(self._header, values)
        return self._with_step({name: value for name, value in named if name and value is not None})

    def last_rows(self, ends_whole: bool) -> list[Row]:
        # A trial that was cut short may not have filled in its last row yet.
        ended = self._gaps.empty_in_last(rows=1 if ends_whole else 2)
        return [Row(self._step, dict.fromkeys(ended, math.nan))] if ended else []

    def _cells(self, line: str) -> list[str] | None:
        """None if the row goes on in the next line."""
        text, self._open_row = self._open_row + line, ""
        try:
            # An open quote makes the reader take the second line into the same row.
            rows = list(csv.reader([text, ""], delimiter=self._delimiter, skipinitialspace=True))
        except csv.Error as error:
            self._note("csv", f"ignored a row of {self._place}: {error}. It must be text in UTF-8")
            return None
        if len(rows) == 1 and len(text) < MAX_ROW:
            self._open_row = text + "\n"
            return None
        return [cell.strip() for cell in rows[0]]

    def _value(self, cell: str) -> Value | None:
        if cell in _EMPTY:
            return None
        value = as_value(cell)
        if isinstance(value, float):
            return value
        if self._delimiter != "," and _DECIMAL_COMMA.fullmatch(cell):
            return float(cell.replace(",", "."))
        number = as_value(tagged_lines.printed_value(cell) if cell.endswith(")") else cell.rstrip("%"))
        return number if isinstance(number, float) else cell

    def _use_header(self, cells: list[str], is_data: bool) -> None:
        if is_data:
            self._note("csv", f"{self._place} has no header. Its first line must name the columns")
            return
        self._header = ["" if _INDEX_COLUMN.fullmatch(cell) else cell for cell in cells]
        if twice := [name for name in self._header if name and self._header.count(name) > 1]:
            self._note("columns", f"ignored the columns of {self._place} that share the name '{twice[0]}'")
            self._header = ["" if name in twice else name for name in self._header]
        wanted = ["step", "epoch"] if self._wanted_step == "step" else [self._wanted_step]
        found = [name for one in wanted for name in self._header if name.lower() == one.lower()]
        self._step_column = found[0] if found else None

    def _with_step(self, values: Values) -> Row | None:
        if self._step_column is not None:
            # Lightning leaves the epoch empty in the rows of its learning rate monitor.
            given = values.pop(self._step_column, self._step or 0)
            if (step := as_step(given)) is None:
                self._note("step", f"ignored a row of {self._place} whose {self._step_column} is not a number")
                return None
            self._step = step
        elif self._wanted_step != "step":
            self._note("step", f"{self._place} has no column '{self._wanted_step}', so its rows were numbered")
        batch = as_step(values.pop("step", 0)) or 0
        for column in _SPLIT_COLUMNS:
            if str(values.get(column)).lower() in SPLITS:
                split = values.pop(column)
                values = {f"{split}/{name}": value for name, value in values.items()}
        self._gaps.add({name for name, value in values.items() if isinstance(value, float)})
        return Row(self._step, values, batch)


class _Gaps:
    """pandas writes NaN as an empty cell, and a training that diverged must not rank by its last good epoch.

    Empty cells also stand for what was not measured. So they are taken for NaN only at the end of a column that was
    filled in each of the first rows, and only if no other column begins where it stops.
    """

    def __init__(self) -> None:
        self._rows = 0
        self._latest: set[str] = set()
        self._unbroken: set[str] = set()  # The columns that have had a number in every row.
        self._stopped: dict[str, int] = {}  # The last row that each had a number in.

    def add(self, filled: set[str]) -> None:
        self._rows += 1
        if self._rows > 2 and filled <= self._latest:
            self._stopped.update(dict.fromkeys(self._unbroken - filled, self._rows - 1))
        for name in self._stopped.keys() & filled:
            del self._stopped[name]
        self._unbroken = self._unbroken & filled if self._rows > 1 else filled
        self._latest = filled

    def empty_in_last(self, rows: int) -> list[str]:
        """The columns that have been NaN for at least so many rows."""
        return sorted(name for name, last in self._stopped.items() if self._rows - last >= rows)
