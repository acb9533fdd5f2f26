"""Tells whether a file that has changed in a trial's working folder can only have been changed by that trial."""

from __future__ import annotations

import contextlib
import fcntl
import os
import weakref
from typing import ClassVar, NamedTuple

_NETWORK_FILE_SYSTEMS = (
    *("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "wekafs"),
    *("fuse.sshfs", "fuse.glusterfs", "fuse.gcsfuse", "fuse.ceph", "fuse.juicefs"),
)


class Workplace(NamedTuple):
    path: str  # Where the command runs.
    code: str | None  # The code directory, which other trials may run in too. None if `path` is the trial's own.


class SharedUse:
    """One attempt's use of a code directory. `doubt` says why a file there may be another trial's.

    The attempts of one runner know of each other directly. Those of other runners and other experiments show by a
    lock on the directory, which each of them shares while it runs. That changes nothing in the directory.
    """

    _current: ClassVar[weakref.WeakSet[SharedUse]] = weakref.WeakSet()

    def __init__(self, directory: str) -> None:
        self.doubt: str | None = None
        self._directory = directory
        self._fd: int | None = None
        for other in self._current:
            if other._directory == directory:
                self.doubt = other.doubt = "other trials ran in the same folder"
        self._current.add(self)
        try:
            self._fd = os.open(directory, os.O_RDONLY)
            weakref.finalize(self, os.close, self._fd)
            if _is_on_network(os.fstat(self._fd).st_dev):
                self.doubt = "trials on other machines may run in the same folder"
        except OSError as error:
            self.doubt = f"it is not known whether other trials run in the same folder ({error.strerror})"
        self.check()

    def check(self) -> None:
        """Call it often, to notice a trial that comes and goes."""
        if self._fd is None:
            return
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.doubt = self.doubt or "other trials ran in the same folder"
        with contextlib.suppress(OSError):
            fcntl.flock(self._fd, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def close(self) -> None:
        self._current.discard(self)
        if self._fd is not None:
            with contextlib.suppress(OSError):
                fcntl.flock(self._fd, fcntl.LOCK_UN)
            self._fd = None


def _is_on_network(device: int) -> bool:
    """There, a lock on a directory is seen only on the machine that holds it."""
    number = f"{os.major(device)}:{os.minor(device)}"
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        for line in mounts:
            if line.split()[2] == number:
                return line.partition(" - ")[2].startswith(_NETWORK_FILE_SYSTEMS)
    return False
