"""Stops a trial before it writes to a file of the user's that it has only a link to.

On Linux, whoever holds a lease on a file gets SIGIO when a process opens it for writing, and that process waits. This
needs no privilege, and holds for root and for native code. A waiting process that is stopped looks up the path again
once it is continued, so the link can be replaced by a copy in between.
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import re
import resource
import signal
import sys
import time
from typing import NamedTuple

from trialyard.runner.host import processes

STOP_S = 2.0  # How long to wait for all processes to have stopped.

_LEASE = re.compile(r"(\d+): LEASE +BREAKING +\w+ +(\d+) \w+:\w+:(\d+) ")
_WAITER = re.compile(r"(\d+): +-> LEASE +BREAKER +\w+ +(\d+) ")


class Writer(NamedTuple):
    """A process that was about to write to a guarded file. It stays stopped until it is released."""

    pid: int
    attempt: str | None
    inode: int


class WriteGuard:
    def __init__(self) -> None:
        self.writers: list[Writer] = []
        self._files: dict[tuple[int, int], int] = {}  # The descriptor for each device and inode.
        self._leased: dict[int, int] = {}  # The inode of each descriptor that has its lease.
        self._is_busy = False
        self._is_called = False
        signal.signal(signal.SIGIO, lambda *_: self._on_signal())

    def guard(self, path: str) -> str | None:
        """What a link to the file is to lead to, or None if the file cannot be guarded.

        The link leads through this process. So if the runner is killed, it leads nowhere, and the file is still safe.
        """
        if sys.platform != "linux":
            return None
        try:
            status = os.stat(path)
            key = status.st_dev, status.st_ino
            fd = self._files.get(key) or _open_leased(path)
            self._files[key] = fd
            if fd not in self._leased:
                self._leased[fd] = status.st_ino
                self._lease(fd)
        except OSError:  # It is another user's, or on a network file system, or there are too many.
            return None
        return f"/proc/{os.getpid()}/fd/{fd}" if fd in self._leased else None

    def release(self, writer: Writer, number: int) -> None:
        """Sends it a signal, which continues or kills it."""
        self.writers.remove(writer)
        if number == signal.SIGKILL or all(other.pid != writer.pid for other in self.writers):
            processes.send_signal([writer.pid], number)

    def _lease(self, fd: int) -> None:
        try:
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:  # The user is writing to it.
            self._leased.pop(fd, None)

    def _on_signal(self) -> None:
        """This cannot wait for the runner's loop, as the kernel lets the writer go on after 45 s."""
        self._is_called = True
        while self._is_called and not self._is_busy:
            self._is_called, self._is_busy = False, True
            try:
                self._catch_writers()
            finally:
                self._is_busy = False

    def _catch_writers(self) -> None:
        broken = [fd for fd in list(self._leased) if fcntl.fcntl(fd, fcntl.F_GETLEASE) != fcntl.F_RDLCK]
        if not broken:
            return
        table = processes.table()
        trials = processes.with_descendants(table, [os.getpid()]) - {os.getpid()}
        self.writers += [Writer(pid, _attempt(pid, table), inode) for pid, inode in _waiting() if pid in trials]
        # A lease has to be given up before it can be taken again, and no trial may run in between.
        _stop(trials)
        for fd in broken:
            with contextlib.suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            self._lease(fd)
        processes.send_signal(trials - {writer.pid for writer in self.writers}, signal.SIGCONT)


def _open_leased(path: str) -> int:
    """The descriptor is in the upper half of those allowed, which leaves the lower half for the runner's other work."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)  # No descriptor is kept for a file that cannot have a lease.
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, min(allowed // 2, 4096))
    finally:
        os.close(fd)


def _waiting() -> set[tuple[int, int]]:
    """Each process that waits for one of our leases, with the file's inode."""
    with open("/proc/locks") as file:
        locks = file.read()
    ours = {number: int(inode) for number, pid, inode in _LEASE.findall(locks) if int(pid) == os.getpid()}
    return {(int(pid), ours[number]) for number, pid in _WAITER.findall(locks) if number in ours}


def _attempt(pid: int, table: dict[int, processes.Process]) -> str | None:
    """A process that has cleared its environment belongs to the attempt of its parent."""
    while pid in table and pid != os.getpid():
        if found := processes.variable([pid], "TRIALYARD_ATTEMPT"):
            return found[pid]
        pid = table[pid].parent
    return None


def _stop(pids: set[int]) -> None:
    processes.send_signal(pids, signal.SIGSTOP)
    deadline = time.monotonic() + STOP_S
    for thread in [path for pid in pids for path in glob.glob(f"/proc/{pid}/task/*/stat")]:
        while _runs(thread) and time.monotonic() < deadline:
            time.sleep(0.001)


def _runs(stat_file: str) -> bool:
    with contextlib.suppress(OSError, IndexError), open(stat_file, "rb") as file:
        return file.read().rpartition(b")")[2].split()[0] not in b"TtZX"
    return False
