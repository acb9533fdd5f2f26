"""Reads an attempt's reports, in all the forms that a trial may give them."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
from typing import Any, Callable, Protocol

from trialyard.runner.mailbox import read_lines

MAX_TEXT = 1000  # characters of a value that is not a number

_TAG = re.compile(r"(?<![\w./-])trialyard: *(?=\{)")
_NNI_LINE = re.compile(r"NNISDK_MEb'(.*)'\s*$")
_PYTHON_FLOAT = re.compile(r"(?<=:)\s*(-?)(nan|inf)(?=\s*[,}])")
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_BREAKS = re.compile(r"[\r\n]+")
_DECODER = json.JSONDecoder()

Emit = Callable[..., None]  # (event type, **fields)


def append(record: dict[str, Any], path: str | None = None) -> None:
    """How the runner's helper programs report: as `trial.report` does, to the attempt's file."""
    with contextlib.suppress(OSError), open(path or os.environ["TRIALYARD_REPORTS"], "ab", buffering=0) as file:
        file.write(f"\n{json.dumps(record)}\n".encode())


class _Readable(Protocol):
    def read(self, to_end: bool) -> None: ...


class Reports:
    """`sources` are the experiment's `metrics:`. Reports without a step from those are numbered from 0.

    Nodes other than 0 give `shared`, which tells whether node 0 reads the same `output` folder.
    """

    def __init__(
        self,
        folder: str,
        output: str,
        sources: list[dict[str, Any]],
        emit: Emit,
        rank: int = 0,
        shared: Callable[[], bool] | None = None,
    ) -> None:
        self.rank = rank  # of reports that name none
        self.reads_output = True
        self.verdict = ""  # the conductor's reason for its exit code
        self._emit = emit
        self._noted: set[str] = set()
        self._counts: dict[str, int] = {}
        self._rows = 0
        self.path = os.path.join(folder, "reports")
        self._files: list[_Readable] = [
            _Followed(self.path, self._own_record),
            _Followed(os.path.join(folder, ".nni", "metrics"), lambda line: self._nni_record(line[8:])),
        ]
        self._shared = shared
        self._output_files: list[_Readable] = []
        self._line_readers: list[Callable[[str], None]] = []
        for source in sources:
            self._add_source(source, output)

    def _add_source(self, source: dict[str, Any], output: str) -> None:
        step = source["step"]
        if "regex" in source:
            pattern = re.compile(source["regex"])
            self._line_readers.append(lambda line: self._match(pattern, source.get("name"), step, line))
        elif "tensorboard" in source:
            from trialyard.runner import tensorboard

            # Most programs write from their first rank only.
            self._output_files.append(tensorboard.Source(source, output, self.final, self.note, not self._shared))
        elif source["jsonl"] == "-":
            self._line_readers.append(lambda line: self._json_line(step, line))
        elif not (self._shared and self._shared()):
            path = os.path.join(output, source["jsonl"])
            with contextlib.suppress(OSError):  # an earlier attempt's lines are not this one's
                os.replace(path, path + ".previous")
            self._output_files.append(_Followed(path, lambda line: self._json_line(step, line, source["jsonl"])))

    def read_output(self, lines: bytes) -> None:
        if not self.reads_output:
            return
        if not self._line_readers and b"trialyard:" not in lines and b"NNISDK_ME" not in lines:
            return
        for line in _BREAKS.split(_ESCAPE.sub("", lines.decode(errors="replace"))):
            if "trialyard:" in line:
                self._tagged(line)
            elif "NNISDK_ME" in line and (match := _NNI_LINE.search(line)):
                self._nni_record(match[1])
            for reader in self._line_readers:
                reader(line)

    def read_files(self, to_end: bool = False) -> None:
        for file in self._files:
            file.read(to_end)
        if self._output_files and not (self._shared and self._shared()):
            for file in self._output_files:
                file.read(to_end)

    def final(self, values: dict[str, Any], rank: int | None = None) -> None:
        """For values that are floats or text already. Text stays text, even if it looks like a number."""
        values = {_printable(name): _printable(x) if isinstance(x, str) else x for name, x in values.items()}
        if values:
            self._emit("report", step=None, rank=self.rank if rank is None else rank, values=values)

    def announce(self, at: dict[str, Any]) -> None:
        """From node 0, for the manager to tell the other nodes."""
        self._emit("meeting", at=at)

    def note(self, kind: str, text: str) -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self._emit("note", text=text)

    def _tagged(self, line: str) -> None:
        """A prefix may come first (a rank, a progress bar), and two writers may share a line. Other text after
        the record means that this is only an echo of the source, as in a traceback."""
        line = _as_json(line)
        for tag in _TAG.finditer(line):
            try:
                record, end = _DECODER.raw_decode(line, tag.end())
                whole = not line[end:].strip() or bool(_TAG.match(line[end:].lstrip()))
            except (ValueError, RecursionError):
                whole = False
            if whole:
                self._report(record, record.pop("step", None))
            elif tag.start() == 0:
                self.note("line", f"ignored a line that is not `trialyard: ` and one JSON object: {line[:200]}")

    def _own_record(self, line: str) -> None:
        record = _json_object(line)
        if isinstance(record.get("values"), dict):
            rank = record.get("rank")
            self._report(
                record["values"], record.get("step"), rank if type(rank) is int and 0 <= rank < 2**31 else None
            )
        elif isinstance(record.get("note"), str):
            self.note(record["note"], _printable(record["note"]))
        elif isinstance(record.get("verdict"), str):
            self.verdict = _printable(record["verdict"])
        elif isinstance(record.get("meeting"), dict):
            self.announce(record["meeting"])

    def _nni_record(self, text: str) -> None:
        record = _json_object(text)
        if record.get("type") in ("FINAL", "PERIODICAL"):
            with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
                value = _untrick(json.loads(record["value"]))
                step = None if record["type"] == "FINAL" else record["sequence"]
                self._report(value if isinstance(value, dict) else {"default": value}, step)

    def _json_line(self, step_key: str, line: str, file: str | None = None) -> None:
        record = _json_object(_as_json(line))
        if file and not record and line.strip() != "{}":
            self.note("jsonl", f"ignored a line of {file} that is not a JSON object: {line[:100]}")
        step = record.pop(step_key, None)
        if isinstance(record.get("metrics"), dict) and record.keys() <= {"metrics", "dimensions"}:
            # A line of this form is one row: its dimensions say what its metrics were measured on.
            values = {**record["metrics"], "dimensions": record.get("dimensions")}
            step = values.pop(step_key, step)
            self._rows += 1
            self._report(values, self._rows - 1 if step is None else step)
        else:
            self._numbered(record, step)

    def _match(self, pattern: re.Pattern[str], name: str | None, step_key: str, line: str) -> None:
        for match in pattern.finditer(line):
            found = {key: text for key, text in match.groupdict().items() if text is not None}
            step = found.pop(step_key, None)
            if name or not pattern.groupindex.keys() - {step_key}:
                group = min(set(range(1, pattern.groups + 1)) - set(pattern.groupindex.values()))
                found[name or "default"] = match[group]
            self._numbered(found, step)

    def _numbered(self, values: dict[str, Any], step: Any) -> None:
        if step is not None:
            self._report(values, step)
            return
        # Each name is counted by itself, as loss and accuracy are often on lines of their own.
        for name, value in values.items():
            self._counts[name] = self._counts.get(name, -1) + 1
            self._report({name: value}, self._counts[name])

    def _report(self, raw: dict[str, Any], step: Any, rank: int | None = None) -> None:
        if step is not None:
            number = _value(step)
            if isinstance(number, str) or not math.isfinite(number) or abs(number) > 2**53:
                self.note("step", f"ignored a report whose step is not a number: {step!r:.40}")
                return
            step = int(number) if number.is_integer() else number
        values = _flat(raw, "")
        if values:
            self._emit("report", step=step, rank=self.rank if rank is None else rank, values=values)


class _Followed:
    """A file that may appear, and grow."""

    def __init__(self, path: str, take: Callable[[str], None]) -> None:
        self._path = path
        self._take = take
        self._offset = 0

    def read(self, to_end: bool) -> None:
        if not self._offset and not os.access(self._path, os.F_OK):  # the usual case, and much cheaper than an error
            return
        try:
            size = os.stat(self._path).st_size
            if size == self._offset:
                return
            fd = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return
        if size < self._offset:  # written anew
            self._offset = 0
        with contextlib.suppress(OSError):
            while self._offset < size:
                lines = read_lines(fd, self._offset) or (os.pread(fd, size, self._offset) if to_end else b"")
                self._offset += len(lines)
                for line in lines.splitlines():
                    if line.strip():
                        self._take(line.decode("utf-8-sig", errors="replace"))
                if not lines or not to_end:
                    break
        os.close(fd)


def _as_json(line: str) -> str:
    """Python prints nan and inf where JSON readers expect NaN and Infinity."""
    if "nan" not in line and "inf" not in line:
        return line
    return _PYTHON_FLOAT.sub(lambda match: "NaN" if match[2] == "nan" else f"{match[1]}Infinity", line)


def _json_object(text: str) -> dict[str, Any]:
    try:
        record = json.loads(text) if text.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return {}
    return dict(record)


def _untrick(value: Any) -> Any:
    """Unwraps the arrays and decimals of NNI's JSON, and never its pickles."""
    if isinstance(value, dict) and ("__ndarray__" in value or "__decimal__" in value):
        value = value.get("__ndarray__", value.get("__decimal__"))
        while isinstance(value, list) and len(value) == 1:
            value = value[0]
    return value


def _flat(raw: dict[str, Any], prefix: str) -> dict[str, float | str]:
    values: dict[str, float | str] = {}
    for key, value in raw.items():
        value, name = _untrick(value), _printable(prefix + key)
        if isinstance(value, dict) and len(name) < 200:
            values.update(_flat(value, f"{name}."))
        elif value is not None:
            values[name] = _text(value) if name.startswith("dimensions.") else _value(value)
    return values


def _value(raw: Any) -> float | str:
    try:
        return float(raw)
    except (TypeError, ValueError, OverflowError):
        return _text(raw)


def _text(raw: Any) -> str:
    return _printable(raw if isinstance(raw, str) else json.dumps(raw))


def _printable(text: str) -> str:
    return text[:MAX_TEXT].encode(errors="replace").decode()
