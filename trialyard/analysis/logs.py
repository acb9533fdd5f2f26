"""Reads a piece of a trial's log, at the same cost whatever its size. No link leads out of the experiment."""

import codecs
import contextlib
import mmap
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from trialyard.errors import InputError, TrialyardError
from trialyard.runner import layout
from trialyard.runner.secrets.masking import Masker, Secrets
from trialyard.store import database
from trialyard.store.reader import Reader

PIECE = 64 * 1024
_LOGS = ("log", "manager.log")


class Piece(NamedTuple):
    """The bytes from `start` to `end`, of `size`."""

    text: str
    start: int
    end: int
    size: int


def inside(folder: Path, name: str) -> Path:
    """The real path of a file of the experiment's. Raises InputError if it lies outside."""
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(os.path.realpath(folder)):
        raise InputError(f"{name} leads out of the experiment's folder, so it is not shown.")
    return path


def open_inside(folder: Path, name: str) -> BinaryIO | None:
    """None if there is no such plain file."""
    try:
        fd = os.open(inside(folder, name), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)  # a FIFO would block
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISREG(os.fstat(fd).st_mode):
        file = os.fdopen(fd, "rb")
        return _masked(file, folder) if Path(name).name in _LOGS else file
    os.close(fd)
    return None


def _masked(log: BinaryIO, folder: Path) -> BinaryIO:
    """The log itself, or a masked copy if an earlier release has let a secret into it."""
    secrets, size = Secrets(), os.fstat(log.fileno()).st_size
    if size and (folder / database.FILE).exists():
        with contextlib.suppress(TrialyardError), Reader(folder) as store:
            secrets = store.unmasked.secrets if store.unmasked else secrets
    if not secrets:
        return log
    with mmap.mmap(log.fileno(), size, access=mmap.ACCESS_READ) as content:
        if all(content.find(value) < 0 for value in secrets.values):
            return log
    masker, copy = Masker(secrets.values), tempfile.TemporaryFile()  # noqa: SIM115
    with log:
        while chunk := log.read(PIECE):
            copy.write(masker.feed(chunk))
    copy.write(masker.finish())
    copy.seek(0)
    return copy


def pieces(file: BinaryIO) -> Iterator[bytes]:
    """Reads an open file as far as it is written now, and closes it."""
    with file:
        left = os.fstat(file.fileno()).st_size
        while piece := file.read(min(16 * PIECE, left)):
            left -= len(piece)
            yield piece


def nodes(folder: Path, trial_id: str, attempt: int) -> list[int]:
    """Those of an attempt that have a log."""
    first = folder / layout.attempt_folder(trial_id, attempt, 0)
    others = (path.parent.name.rpartition("-")[2] for path in first.parent.glob(f"{first.name}-node-*/log"))
    return [0] * (first / "log").exists() + sorted(int(node) for node in others if node.isdecimal())


def read(
    folder: Path, trial_id: str, attempt: int, node: int = 0, offset: int | None = None, limit: int = PIECE
) -> Piece:
    """At most `limit` bytes from `offset`. Without one it is the tail, from the start of a line.

    A character that the piece would cut in two is left for the next, which starts at `end`.
    """
    file = open_inside(folder, layout.log(trial_id, attempt, node))
    if file is None:
        return Piece("", 0, 0, 0)
    with file:
        size = os.fstat(file.fileno()).st_size
        start = max(0, size - limit) if offset is None else min(offset, size)
        file.seek(start)
        data = file.read(min(limit, size - start))
    if offset is None and start:
        skipped = data.find(b"\n", 0, len(data) // 2) + 1
        start, data = start + skipped, data[skipped:]
    text, used = codecs.utf_8_decode(data, "replace", False)
    return Piece(text, start, start + used, size)
