"""A set of this machine's files that workers can ask for. Its list is on disk, as it may be very long."""

import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator

from trialyard.runner.protocol import FileSet
from trialyard.runner.provision.cache import Entry, digest_of
from trialyard.runner.provision.transfer import Source
from trialyard.runner.transport.mailbox import read_lines
from trialyard.services.base import ServiceError

Hasher = Callable[[str, os.stat_result], str]


class LocalFiles:
    """`found` gives each file or folder as its path on the worker, and its path here. Raises OSError."""

    def __init__(self, found: Iterable[tuple[str, str]], hasher: Hasher = lambda path, _: digest_of(path)) -> None:
        self.count = 0
        self._list = tempfile.TemporaryFile()  # noqa: SIM115
        self._origins = tempfile.TemporaryFile()  # noqa: SIM115
        total = 0
        for name, path in found:
            entry = Entry(name)
            if not os.path.isdir(path):
                status = os.stat(path)
                entry = Entry(name, hasher(path, status), status.st_size, _is_program(path, status))
                self._origins.write(_line([path, entry.digest, entry.size, status.st_mtime_ns]))
                self.count, total = self.count + 1, total + entry.size
            self._list.write(_line(entry))
        self._origins.flush()
        size = self._list.tell()
        self._list.seek(0)
        digest = hashlib.file_digest(self._list, "sha256").hexdigest()
        self.summary: FileSet = {"digest": digest, "size": size, "bytes": total}

    def sources(self) -> Iterator[Source]:
        """The list, and then the files in its order. Several threads may do this at once."""
        yield Source(self.summary["digest"], self.summary["size"], self._read_list)
        offset = 0
        while lines := read_lines(self._origins.fileno(), offset):
            offset += len(lines)
            for path, digest, size, changed_ns in map(json.loads, lines.splitlines()):
                yield Source(digest, size, _Reader(path, digest, changed_ns).read)

    def _read_list(self, offset: int, length: int) -> bytes:
        return os.pread(self._list.fileno(), length, offset)


class _Reader:
    """Refuses a file that is no longer what the run began with, as all trials are to see the same data."""

    def __init__(self, path: str, digest: str, changed_ns: int) -> None:
        self._path = path
        self._digest = digest
        self._changed_ns = changed_ns

    def read(self, offset: int, length: int) -> bytes:
        failure = functools.partial(ServiceError, permanent=True)
        try:
            with open(self._path, "rb", buffering=0) as file:
                data = os.pread(file.fileno(), length, offset)
                changed_ns = os.fstat(file.fileno()).st_mtime_ns
            is_same = len(data) == length and (changed_ns == self._changed_ns or digest_of(self._path) == self._digest)
        except OSError as error:
            raise failure(
                f"cannot read {self._path} to send it: {error.strerror}. Put that right, and resume."
            ) from None
        if not is_same:
            raise failure(f"{self._path} has changed since the run began. Resume, to send it as it is now.")
        self._changed_ns = changed_ns
        return data


def _is_program(path: str, status: os.stat_result) -> bool:
    """Some file systems mark every file as executable, so a file with a suffix such as .jpg does not count."""
    return bool(status.st_mode & 0o100) and os.path.splitext(path)[1] in ("", ".sh", ".py")


def _line(values: Iterable[object]) -> bytes:
    return json.dumps(values, separators=(",", ":")).encode() + b"\n"
