"""Reads an attempt's reports, in all the forms that a trial may give them."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import re
from collections import defaultdict
from typing import Any, Callable, Mapping, Protocol

from trialyard.runner.metrics import tagged_lines
from trialyard.runner.metrics.curves import Curves
from trialyard.runner.metrics.followed_file import FollowedFile
from trialyard.runner.protocol import LAST_LINE, Emit, Report
from trialyard.runner.secrets.masking import Secrets

MAX_TEXT = 1000  # The most characters that are kept of a value that is not a number.

_NNI_LINE = re.compile(r"NNISDK_MEb'(.*)'\s*$")
_PYTHON_FLOAT = re.compile(r"(?<=:)\s*(-?)(nan|inf)(?=\s*[,}])")
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_BREAKS = re.compile(r"[\r\n]+")


def append(record: Mapping[str, object], path: str | None = None) -> None:
    """How the runner's helper programs report: as `trial.report` does, to the attempt's file."""
    with contextlib.suppress(OSError), open(path or os.environ["TRIALYARD_REPORTS"], "ab", buffering=0) as file:
        file.write(f"\n{json.dumps(record)}\n".encode())


class _Readable(Protocol):
    def read(self, to_end: bool) -> None: ...


class Reports:
    """`sources` are the experiment's `metrics:`. Reports without a step from those are numbered from 0.

    Nodes other than 0 give `shared`, which tells whether node 0 reads the same `output` folder.
    With `forwards`, reports are passed on as they were given, for the runner's own instance to place on the curve.
    """

    def __init__(
        self,
        attempt: str,
        folder: str,
        output: str,
        sources: list[dict[str, Any]],
        emit: Emit,
        rank: int = 0,
        shared: Callable[[], bool] | None = None,
        secrets: Secrets | None = None,
        forwards: bool = False,
    ) -> None:
        self.rank = rank  # The rank of reports that name none.
        self.reads_output = True
        self.verdict = ""  # The coordinator's reason for its exit code.
        # The tagged lines that could not be read, by the metrics that no later line has given.
        self.unread: dict[str, str] = {}
        self._attempt = attempt
        self._emit = emit
        self._secrets = secrets or Secrets()
        self._forwards = forwards
        self._noted: set[str] = set()
        self._counts: dict[str, int] = {}
        self._rows = 0
        self._names: set[str] = set()  # The metrics that have had a value.
        self._null: set[str] = set()  # The metrics that have been null in a tagged line.
        self._sparse: set[str] = set()  # The metrics that have had a value after a null.
        self._curves: dict[str, Curves] = defaultdict(Curves)  # There is one for each source of reports.
        self.path = os.path.join(folder, "reports")
        self._files = [
            FollowedFile(self.path, self._own_record),
            FollowedFile(os.path.join(folder, ".nni", "metrics"), lambda line: self._nni_record(line[8:])),
        ]
        self._shared = shared
        self._output_files: list[_Readable] = []
        self._line_readers: list[Callable[[str], None]] = []
        for index, source in enumerate(sources):
            self._add_source(f"source {index}", source, output)

    def _add_source(self, origin: str, source: dict[str, Any], output: str) -> None:
        step = source["step"]
        if "regex" in source:
            pattern = re.compile(source["regex"])
            self._line_readers.append(functools.partial(self._match, origin, pattern, source.get("name"), step))
        elif "tensorboard" in source:
            from trialyard.runner.metrics import tensorboard

            # Most programs write from their first rank only.
            self._output_files.append(
                tensorboard.TensorBoardSource(source, output, self.final, self.note, not self._shared)
            )
        elif source["jsonl"] == "-":
            self._line_readers.append(functools.partial(self._json_line, origin, step))
        elif not (self._shared and self._shared()):
            path = os.path.join(output, source["jsonl"])
            with contextlib.suppress(OSError):  # An earlier attempt's lines are not this one's.
                os.replace(path, path + ".previous")
            self._output_files.append(
                FollowedFile(path, lambda line: self._json_line(origin, step, line, source["jsonl"]))
            )

    def read_output(self, lines: bytes) -> None:
        if not self.reads_output:
            return
        if not self._line_readers and b"trialyard:" not in lines and b"NNISDK_ME" not in lines:
            return
        for line in _BREAKS.split(_ESCAPE.sub("", lines.decode(errors="replace"))):
            if "NNISDK_ME" in line and (match := _NNI_LINE.search(line)):
                self._nni_record(match[1])
            elif tagged_lines.TAG in line:
                self._tagged(line)
            for reader in self._line_readers:
                reader(line)

    def read_files(self, to_end: bool = False) -> None:
        for file in self._files:
            file.read(to_end)
        if self._output_files and not (self._shared and self._shared()):
            for source in self._output_files:
                source.read(to_end)

    def mask_files(self) -> None:
        """Masks secrets in the files of reports, which stay on the disk. Call it once they have been read."""
        for file in self._files if self._secrets else ():
            file.mask(self._secrets)

    def final(self, values: dict[str, Any], rank: int | None = None) -> None:
        """Emits final values that are floats or text already. Text stays text, even if it looks like a number."""
        values = self._storable(values)
        if values:
            self._emit(self._event(None, self.rank if rank is None else rank, values))

    def announce(self, at: dict[str, Any]) -> None:
        """Says where node 0 waits, for the manager to tell the other nodes."""
        self._emit({"type": "meeting", "attempt": self._attempt, "at": at})

    def note(self, kind: str, text: str) -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self._emit({"type": "note", "attempt": self._attempt, "text": self._secrets.text(text)})

    def _tagged(self, line: str) -> None:
        for result in tagged_lines.results(line):
            if isinstance(result, tagged_lines.Unreadable):
                self._cannot_read(line, result.names)
                continue
            step = result.pop("step", None)
            if self._report("line", result, step):
                self.unread.pop(LAST_LINE, None)
                self._track_nulls(line, result)
            else:
                self._cannot_read(line, list(result))

    def _track_nulls(self, line: str, result: dict[str, Any]) -> None:
        """JavaScript and jq write NaN as null. So a metric that ends in nulls has no value, unless it has shown that
        it is null now and then, as one that is measured every few epochs is."""
        for name, value in result.items():
            if value is not None:
                self.unread.pop(name, None)
                if name in self._null:
                    self._sparse.add(name)
            elif name not in self._sparse:
                self._null.add(name)
                if name in self._names:
                    self.unread[name] = self._quoted(line[line.rindex(tagged_lines.TAG) :])

    def _cannot_read(self, line: str, names: list[str]) -> None:
        quoted = self._quoted(line[line.rindex(tagged_lines.TAG) :])
        self.note("line", f"could not read the line: {quoted}")
        self.unread.update(dict.fromkeys([LAST_LINE, *map(self._quoted, names[:50])], quoted))

    def _quoted(self, text: str) -> str:
        return _printable(self._secrets.quoted(self._secrets.text(text)[:MAX_TEXT]))[:200].strip()

    def _text(self, text: str) -> str:
        return _printable(self._secrets.text(text))

    def _storable(self, values: dict[str, Any]) -> dict[str, Any]:
        """Secrets are masked before text is cut short, as the start of one would not be recognised."""
        masked = self._secrets.metrics(values)
        return {_printable(name): _printable(x) if isinstance(x, str) else x for name, x in masked.items()}

    def _own_record(self, line: str) -> None:
        record = _json_object(line)
        if isinstance(record.get("values"), dict):
            rank = record.get("rank")
            rank = rank if type(rank) is int and 0 <= rank < 2**31 else None
            self._report("call", record["values"], record.get("step"), rank, once=record.get("once") is True)
        elif isinstance(record.get("note"), str):
            self.note(record["note"], self._text(record["note"]))
        elif isinstance(record.get("unread"), dict):
            self.unread.update({name: self._text(str(text)) for name, text in record["unread"].items()})
        elif isinstance(record.get("verdict"), str):
            self.verdict = self._text(record["verdict"])
        elif isinstance(record.get("meeting"), dict):
            self.announce(record["meeting"])

    def _nni_record(self, text: str) -> None:
        record = _json_object(text)
        if record.get("type") in ("FINAL", "PERIODICAL"):
            with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
                value = _unwrap_nni_value(json.loads(record["value"]))
                step = None if record["type"] == "FINAL" else record["sequence"]
                self._report("nni", value if isinstance(value, dict) else {"default": value}, step, once=True)

    def _json_line(self, origin: str, step_key: str, line: str, file: str | None = None) -> None:
        record = _json_object(_as_json(line))
        if file and not record and line.strip() != "{}":
            self.note("jsonl", f"ignored a line of {file} that is not a JSON object: {self._quoted(line)[:100]}")
        step = record.pop(step_key, None)
        if isinstance(record.get("metrics"), dict) and record.keys() <= {"metrics", "dimensions"}:
            # A line of this form is one row: its dimensions say what its metrics were measured on.
            values = {**record["metrics"], "dimensions": record.get("dimensions")}
            step = values.pop(step_key, step)
            self._rows += 1
            self._report(origin, values, self._rows - 1 if step is None else step)
        else:
            self._numbered(origin, record, step)

    def _match(self, origin: str, pattern: re.Pattern[str], name: str | None, step_key: str, line: str) -> None:
        for match in pattern.finditer(line):
            found = {key: text for key, text in match.groupdict().items() if text is not None}
            step = found.pop(step_key, None)
            if name or not pattern.groupindex.keys() - {step_key}:
                group = min(set(range(1, pattern.groups + 1)) - set(pattern.groupindex.values()))
                found[name or "default"] = match[group]
            self._numbered(origin, found, step)

    def _numbered(self, origin: str, values: dict[str, Any], step: Any) -> None:
        if step is not None:
            self._report(origin, values, step)
            return
        # Each name is counted by itself, as loss and accuracy are often on lines of their own.
        for name, value in values.items():
            self._counts[name] = self._counts.get(name, -1) + 1
            self._report(origin, {name: value}, self._counts[name])

    def _report(self, origin: str, raw: dict[str, Any], step: Any, rank: int | None = None, once: bool = False) -> bool:
        """False if its step is no number. With `once`, a result without a step is final whatever follows, as in NNI."""
        if step is not None:
            number = _value(step)
            if isinstance(number, str) or not math.isfinite(number) or abs(number) > 2**53:
                self.note("step", f"ignored a report whose step is not a number: {self._quoted(repr(step))[:40]}")
                return False
            step = int(number) if number.is_integer() else number
        rank = self.rank if rank is None else rank
        values = self._storable(_flat(raw, ""))
        self._names.update(values)
        if not values:
            return True
        if self._forwards or (once and step is None):
            self._emit({**self._event(step, rank, values), "once": once})
            return True
        for placed in self._curves[origin].place(rank, step, values):
            event = self._event(placed.step, placed.rank, placed.values)
            if placed.was_final:
                event["wasFinal"] = True
            self._emit(event)
        return True

    def _event(self, step: float | None, rank: int, values: dict[str, float | str]) -> Report:
        return {"type": "report", "attempt": self._attempt, "step": step, "rank": rank, "values": values}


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


def _unwrap_nni_value(value: Any) -> Any:
    """Unwraps the arrays and decimals of NNI's JSON, and never its pickles."""
    if isinstance(value, dict) and ("__ndarray__" in value or "__decimal__" in value):
        value = value.get("__ndarray__", value.get("__decimal__"))
        while isinstance(value, list) and len(value) == 1:
            value = value[0]
    return value


def _flat(raw: dict[str, Any], prefix: str) -> dict[str, float | str]:
    values: dict[str, float | str] = {}
    for key, value in raw.items():
        value, name = _unwrap_nni_value(value), prefix + key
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
    return raw if isinstance(raw, str) else json.dumps(raw)


def _printable(text: str) -> str:
    return text[:MAX_TEXT].encode(errors="replace").decode()
