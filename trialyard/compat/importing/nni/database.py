"""Reads NNI's database. SQLite never opens the file itself, so it can leave no journal there and undo none."""

import contextlib
import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trialyard.compat.importing.staging import NothingToImport
from trialyard.errors import InputError

FILE = "db/nni.sqlite"


class Event(NamedTuple):
    time: float | None
    trial: str
    name: str
    data: Any
    sequence: Any
    message: Any


class Metric(NamedTuple):
    time: float | None
    trial: str
    parameter_id: Any
    type: str
    step: Any
    data: Any


@dataclass(frozen=True)
class Stored:
    """Times are in seconds. Rows are in the order in which they were written."""

    id: str
    configs: list[dict[str, Any]]  # One for each revision. The last one counts.
    started: float | None
    ended: float | None
    active_s: float
    events: list[Event]
    metrics: list[Metric]
    is_v3: bool


def experiments_in(folder: Path) -> list[Path]:
    """The folder itself if it is an experiment's, or else those in it."""
    if folder.name == "nni.sqlite" and folder.is_file():
        return [folder.absolute().parents[1]]
    if os.path.lexists(folder / FILE):
        return [folder]
    try:
        # `_latest` is a link to one of the others. One that cannot be read is named when its turn comes.
        found = {path.resolve() for path in folder.iterdir() if os.path.lexists(path / FILE) or _is_closed(path)}
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}. Name a folder of NNI's.") from None
    if not found:
        raise InputError(
            f"{folder} holds no experiment of NNI's. Name one that has {FILE}, or the folder above such ones, "
            "which is ~/nni-experiments unless experimentWorkingDirectory was set."
        )
    return sorted(found)


def read(folder: Path) -> Stored:
    path = folder / FILE
    try:
        with _opened(path) as db:
            db.text_factory = lambda raw: raw.decode(errors="replace")
            if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise ValueError(verdict.splitlines()[-1])
            return _tables(db, folder)
    except NothingToImport:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (sqlite3.Error, ValueError, RecursionError) as error:
        raise damaged(folder, str(error)) from None


def damaged(folder: Path, cause: str) -> InputError:
    return InputError(f"{folder / FILE} is damaged, or is not NNI's ({cause}). Restore it from a copy.")


def decoded(data: Any, layers: int = 1) -> Any:
    """JSON, which NNI may have encoded several times over. Text that is not JSON stays as it is."""
    for _ in range(layers):
        if isinstance(data, str | bytes):
            with contextlib.suppress(ValueError, RecursionError):
                data = json.loads(data)
    return data


def _is_closed(path: Path) -> bool:
    return os.path.isdir(path) and not os.access(path, os.X_OK)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    if not path.is_file():
        raise OSError("there is no such file")
    with contextlib.ExitStack() as stack:
        if journals := [end for end in ("-journal", "-wal") if os.path.isfile(f"{path}{end}")]:
            # A manager that was killed has left a journal, which is applied to a private copy.
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.name)
            for end in ("", *journals):
                shutil.copyfile(f"{path}{end}", f"{copy}{end}")
            db = stack.enter_context(contextlib.closing(sqlite3.connect(copy)))
        else:
            db = stack.enter_context(contextlib.closing(sqlite3.connect(":memory:")))
            if not (image := bytearray(path.read_bytes())):
                raise ValueError("it is empty")
            image[18:20] = b"\x01\x01"  # Turns off the write-ahead log, which a database in memory cannot have.
            db.deserialize(image)
        yield db


def _tables(db: sqlite3.Connection, folder: Path) -> Stored:
    query = "SELECT params, id, startTime, endTime, execDuration FROM ExperimentProfile ORDER BY revision, rowid"
    profiles = db.execute(query).fetchall()
    query = "SELECT timestamp, trialJobId, event, data, sequenceId, {} FROM TrialJobEvent ORDER BY rowid"
    columns = {row[1] for row in db.execute("PRAGMA table_info(TrialJobEvent)")}
    rows = db.execute(query.format("message" if "message" in columns else "NULL"))
    events = [Event(_seconds(time), str(trial or ""), *rest) for time, trial, *rest in rows]
    rows = db.execute("SELECT timestamp, trialJobId, parameterId, type, sequence, data FROM MetricData ORDER BY rowid")
    metrics = [Metric(_seconds(time), str(trial), *rest) for time, trial, *rest in rows]
    if not profiles and not events:
        raise NothingToImport(f"The experiment in {folder} never started, so there is nothing to import.")
    if not profiles or not isinstance(decoded(profiles[-1][0]), dict):
        raise ValueError("its settings are missing, or are not JSON")
    texts = dict.fromkeys(row[0] for row in reversed(profiles))  # NNI writes them again every ten seconds
    configs = [config for text in reversed(texts) if isinstance(config := decoded(text), dict)]
    _, name, started, ended, active_s = profiles[-1]
    active_s = (_seconds(active_s) or 0) * 1000
    return Stored(
        str(name), configs, _seconds(started), _seconds(ended), active_s, events, metrics, "environmentId" in columns
    )


def _seconds(milliseconds: Any) -> float | None:
    return milliseconds / 1000 if isinstance(milliseconds, int | float) and 0 < milliseconds < 1e14 else None
