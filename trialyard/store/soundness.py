"""Checks a store, so that a damaged one is refused before anything is written or shown."""

import contextlib
import functools
import json
import sqlite3
from pathlib import Path

from trialyard.spec.leases import LeaseState
from trialyard.spec.records import State
from trialyard.store import database

# Checking all of a larger store would slow every command. Where it is left out, damage is named when it is met.
WHOLE_BYTES = 4 << 20

_JSON = [
    ("trials", "params", "object"),
    ("trials", "objectives", "array"),
    ("trials", "metrics", "object"),
    ("trials", "tag", "object"),
    ("attempts", "progress", "object"),
    ("leases", "request", "object"),
]
_TYPES = {"object": dict, "array": list}
_FACTS = {"id": str, "uid": str, "folder": str, "state": str, "spec": dict}


def check(folder: Path, quickly: bool = False) -> None:
    """Raises InputError. With `quickly`, it checks only the length and the facts of a large store.

    A store that has passed is not checked again by this process until it changes.
    """
    if present := stamp(folder):
        _check(folder, not quickly or _size(folder / database.FILE) <= WHOLE_BYTES, present)


def stamp(folder: Path) -> str:
    """A text that changes whenever the store's file is written, replaced or copied. It is empty if there is none."""
    try:
        found = (folder / database.FILE).stat()
    except OSError:
        return ""
    return f"{found.st_ino} {found.st_size} {found.st_ctime_ns}"


@functools.lru_cache(maxsize=1024)
def _check(folder: Path, whole: bool, present_stamp: str) -> None:
    with contextlib.closing(database.connect(folder, write=False, inert=True)) as db, database.explained(folder):
        db.text_factory = bytes
        db.execute("BEGIN")
        try:
            flaw = (whole and _flaw_in_rows(db)) or _flaw_in_outline(db, folder / database.FILE)
        except sqlite3.OperationalError as error:
            if not str(error).startswith("no such"):
                raise
            flaw = str(error)
        if flaw:
            raise sqlite3.DatabaseError(flaw)


def _flaw_in_outline(db: sqlite3.Connection, path: Path) -> str | None:
    # A write that ran out of room leaves part of a page. That is no damage while the write-ahead log has all of it.
    if _size(path) % db.execute("PRAGMA page_size").fetchone()[0] and not _size(Path(f"{path}-wal")):
        return "its last page is cut short"
    for table in ("trials", "attempts", "measurements", "leases", "spools"):
        db.execute(f"SELECT 1 FROM {table} LIMIT 1")
    for name, value in db.execute("SELECT CAST(name AS TEXT), CAST(value AS TEXT) FROM facts"):
        if not _holds(value, _FACTS.get(label := name.decode(errors="replace"), object)):
            return f"its fact '{label:.40}' cannot be read"
    return None


def _flaw_in_rows(db: sqlite3.Connection) -> str | None:
    if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != b"ok":
        return str(verdict.decode(errors="replace").splitlines()[-1])
    for table, column, kind in _JSON:
        # SQLite checks JSON faster than Python does, but refuses NaN. So Python looks again at what it refuses.
        doubtful = f"CASE WHEN json_valid({column}) THEN json_type({column}) != '{kind}' ELSE {column} NOT NULL END"
        for (text,) in db.execute(f"SELECT CAST({column} AS TEXT) FROM {table} WHERE {doubtful}"):
            if not _holds(text, _TYPES[kind]):
                return f"a row of {table} has unreadable {column}"
    for table, states in (("trials", list(State)), ("leases", list(LeaseState))):
        if db.execute(f"SELECT 1 FROM {table} WHERE state NOT IN ({','.join('?' * len(states))})", states).fetchone():
            return f"a row of {table} has an unknown state"
    return None


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _holds(text: bytes, kind: type) -> bool:
    try:
        return isinstance(json.loads(text.decode()), kind)
    except (ValueError, RecursionError):
        return False
