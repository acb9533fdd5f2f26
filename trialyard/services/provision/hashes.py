"""Remembers the hashes of the user's files, so that a large data set is read only once."""

import contextlib
import hashlib
import os
import sqlite3
import time
from pathlib import Path

from trialyard import permissions
from trialyard.runner.provision.cache import Cache, digest_of, is_expired

# A file system's clock is coarse, so a file that has just been written could change again and keep its time.
SETTLED_S = 2.0
COMMIT_EVERY_S = 5.0


class Hashes:
    """Those of the files of one code directory. If they cannot be stored, every file is read."""

    def __init__(self, experiment: Path, code: Path) -> None:
        self._database: sqlite3.Connection | None = None
        self._committed_at = time.monotonic()
        with contextlib.suppress(OSError, sqlite3.Error):
            self._database = _open(experiment, code)

    def of(self, path: str, status: os.stat_result) -> str:
        key, version = os.fsencode(path), repr((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
        if known := self._execute("SELECT digest FROM files WHERE path = ? AND version = ?", key, version):
            return str(known[0])
        is_settled = time.time() - status.st_mtime > SETTLED_S
        digest = digest_of(path)
        if is_settled:
            self._execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", key, version, digest)
        if time.monotonic() - self._committed_at > COMMIT_EVERY_S:  # A run that is interrupted keeps its progress.
            self._commit()
        return digest

    def close(self) -> None:
        self._commit()
        if self._database:
            self._database.close()

    def _execute(self, statement: str, *values: bytes | str) -> tuple[str] | None:
        try:
            return self._database.execute(statement, values).fetchone() if self._database else None
        except sqlite3.Error:  # Another run may hold its lock for long.
            self._database = None
            return None

    def _commit(self) -> None:
        self._committed_at = time.monotonic()
        with contextlib.suppress(sqlite3.Error):
            if self._database:
                self._database.commit()


def _open(experiment: Path, code: Path) -> sqlite3.Connection:
    permissions.make_folder(experiment.parent)
    folder = Path(Cache(str(experiment)).subfolder("hashes"))
    path = folder / f"{hashlib.sha256(os.fsencode(code)).hexdigest()[:16]}.sqlite"
    path.touch()
    for other in folder.iterdir():
        if is_expired(str(other)):
            other.unlink()
    database = sqlite3.connect(path)
    database.execute("PRAGMA synchronous = OFF")
    database.execute(
        "CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, version TEXT, digest TEXT) WITHOUT ROWID"
    )
    return database
