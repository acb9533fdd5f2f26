"""Reads JSON lines, from a file or from a trial's output."""

from __future__ import annotations

import re
from typing import Any

from trialyard.runner.metrics.rows import Note, Row
from trialyard.runner.metrics.source import Sink
from trialyard.runner.metrics.values import as_step, flat, json_object

_PYTHON_FLOAT = re.compile(r"(?<=:)\s*(-?)(nan|inf)(?=\s*[,}])")


class JsonRows:
    """`step` is the key that holds the step."""

    def __init__(self, place: str, step: str, sink: Sink, note: Note) -> None:
        self._place = place
        self._step_key = step
        self._sink = sink
        self._note = note
        self._rows_with_dimensions = 0
        self._indented: list[str] = []  # The lines so far of an object that `json.dump` has spread over several.

    def read_header(self, lines: list[str]) -> None:
        """JSON lines have none."""

    def row(self, line: str) -> Row | None:
        if self._indented or line.strip() == "{":
            self._indented.append(line)
            closing = self._indented[0].rstrip().replace("{", "}")
            if not line.startswith(closing):
                return None
            line, self._indented = "".join(self._indented).rstrip().rstrip(","), []
        record = whole_line(line)
        if not record and line.strip() not in ("{}", "[", "]"):
            shown = self._sink.quoted(line)[:100]
            self._note("jsonl", f"ignored a line of {self._place} that is not a JSON object: {shown}")
        return self.row_of(record)

    def last_rows(self, ends_whole: bool) -> list[Row]:
        if self._indented and ends_whole:
            self._note("jsonl", f"ignored the end of {self._place}, where a JSON object is not closed")
        return []

    def row_of(self, record: dict[str, Any]) -> Row | None:
        given = record.pop(self._step_key, None)
        if isinstance(record.get("metrics"), dict) and record.keys() <= {"metrics", "dimensions"}:
            # A line of this form is one row: its dimensions say what its metrics were measured on.
            record = {**record["metrics"], "dimensions": record.get("dimensions")}
            given = record.pop(self._step_key, given)
            given = self._rows_with_dimensions if given is None else given
            self._rows_with_dimensions += 1
        step = None if given is None else as_step(given)
        if step is None and given is not None:
            self._note("step", f"ignored a report whose step is not a number: {self._sink.quoted(repr(given))[:40]}")
            return None
        batch = as_step(record.pop("step", 0)) or 0
        return Row(step, flat(record), batch) if record else None


def whole_line(line: str) -> dict[str, Any]:
    """Empty unless the line is a JSON object. Python prints nan and inf where JSON readers expect NaN and Infinity."""
    if "nan" in line or "inf" in line:
        line = _PYTHON_FLOAT.sub(lambda match: "NaN" if match[2] == "nan" else f"{match[1]}Infinity", line)
    return json_object(line)
