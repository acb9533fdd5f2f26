"""The `jsonl` and `csv` sources: follows one file of rows, and leaves out those that were there before the attempt."""

from __future__ import annotations

import math
import os
import time
from typing import Callable, NamedTuple, Protocol

from trialyard.runner.metrics.followed_file import FollowedFile, text_lines
from trialyard.runner.metrics.source import Source
from trialyard.runner.metrics.values import Values

KEPT_BYTES = 1 << 20  # The content of an earlier run's file is remembered up to this size.
REWRITE_S = 1.0  # A program that writes the old rows out again is done with them in this time.


class Row(NamedTuple):
    step: float | None
    values: Values
    batch: float = 0  # The row's `step`, where another key is the step.


class Parser(Protocol):
    """Reads the lines of one file, from the first."""

    def read_header(self, lines: list[str]) -> None: ...
    def row(self, line: str) -> Row | None: ...
    def last_rows(self, ends_whole: bool) -> list[Row]: ...


Note = Callable[[str, str], None]


class RowFile:
    """`place` is the file's name for the user, and `new_parser` is given a function that takes the parser's notes."""

    def __init__(self, path: str, place: str, source: Source, new_parser: Callable[[Note], Parser]) -> None:
        self.place = place
        self._path = path
        self._source = source
        self._new_parser = new_parser
        self._parser = new_parser(source.sink.note)
        self._file = FollowedFile(path, self._take, self._rewound)
        self._needs_header = False
        self._old_size = 0
        self._old_content = b""
        # A file that is written anew may begin with the old rows. Rows that equal those are held until that is known.
        self._old_rows: list[Row] = []
        self._held: list[Row] = []
        self._rewound_at = 0.0

    def skip_existing(self, remember: bool) -> None:
        """With `remember`, the rows are known again even if the program reads them and writes them out anew."""
        self._file.skip_to_end()
        self._old_size = self._file.offset
        self._needs_header = True
        if remember and self._old_size <= KEPT_BYTES:
            with open(self._path, "rb") as file:
                self._old_content = file.read(self._old_size)

    def read(self, to_end: bool, ends_whole: bool) -> None:
        if self._needs_header:
            self._read_old_header()
        if to_end and ends_whole and os.path.getsize(self._path) == self._old_size == self._file.offset:
            self._file.rewind()  # It has changed and not grown, so a run with the same results has written it anew.
        self._file.read(to_end, ends_whole)
        stays_shorter = len(self._held) < len(self._old_rows) and time.monotonic() - self._rewound_at > REWRITE_S
        if self._held and (stays_shorter or (to_end and ends_whole)):
            self._release()
        if to_end:
            for row in self._parser.last_rows(ends_whole):
                self._source.add(self.place, *row)
            if ends_whole:
                self._source.drop_unconfirmed(self.place)

    def _read_old_header(self) -> None:
        """Rows that are appended to an old file have its columns."""
        self._needs_header = False
        with open(self._path, "rb") as file:
            self._parser.read_header(text_lines(file.read(min(self._old_size, KEPT_BYTES))))

    def _rewound(self) -> None:
        self._parser = self._new_parser(self._source.sink.note)
        self._source.rewind(self.place)
        old_parser = self._new_parser(lambda *_: None)
        self._old_rows = [row for row in map(old_parser.row, text_lines(self._old_content)) if row]
        self._held = []
        self._rewound_at = time.monotonic()

    def _take(self, line: str) -> None:
        row = self._parser.row(line)
        if row is None:
            return
        if len(self._held) < len(self._old_rows):
            is_same = _is_copy(row, self._old_rows[len(self._held)])
            self._held.append(row)
            if not is_same:
                self._release()
            return
        self._old_rows, self._held = [], []  # All the old rows came first, so the program has added to them.
        self._source.add(self.place, *row)

    def _release(self) -> None:
        """The file began afresh, so the held rows are this attempt's own."""
        for row in self._held:
            self._source.add(self.place, *row)
        self._old_content, self._old_rows, self._held = b"", [], []


def _is_copy(row: Row, old: Row) -> bool:
    """pandas changes the last digits of the numbers that it reads and writes, and may add columns."""
    numbers = {name: value for name, value in old.values.items() if isinstance(value, float) and math.isfinite(value)}
    found = [(row.values.get(name), value) for name, value in numbers.items()]
    return all(isinstance(new, float) and math.isclose(new, value, rel_tol=1e-9) for new, value in found)
