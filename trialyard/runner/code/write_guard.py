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
import time
from typing import NamedTuple

from trialyard.runner.host import processes

FIRST_FD = 4096  # The descriptors below this are left for the runner's other work.
MAX_FILES = 12_500
STOP_S = 2.0  # How long to wait for all processes to have stopped.
RENEW_S = 1.0  # How long they stay stopped for a file that somebody else is writing to.

_LEASE = re.compile(r"(\d+): LEASE +BREAKING +\w+ +\d+ \w+:\w+:(\d+) ")
_WAITER = re.compile(r"(\d+): +-> LEASE +BREAKER +\w+ +(\d+) ")


class Writer(NamedTuple):
    """A process that was about to write to a guarded file. It stays stopped until it is released."""

    pid: int
    attempt: str | None
    paths: frozenset[str]  # All that the file is known by.


class WriteGuard:
    def __init__(self) -> None:
        self.writers: list[Writer] = []
        self._files: dict[tuple[int, int], int] = {}  # The descriptor for each device and inode.
        self._paths: dict[int, set[str]] = {}  # By inode.
        self._lapsed: set[int] = set()  # The descriptors that are without their lease, as the user is writing.
        self._has_proc = os.path.exists("/proc/locks") and os.path.realpath("/proc/self") == f"/proc/{os.getpid()}"
        self._is_busy = False
        self._is_called = False
        processes.allow_open_files(FIRST_FD + MAX_FILES)
        signal.signal(signal.SIGIO, lambda *_: self._on_signal())

    def guard(self, path: str) -> str | None:
        """What a link to the file is to lead to, or None if the file cannot be guarded.

        The link leads through this process. So if the runner is killed, it leads nowhere, and the file is still safe.
        """
        if not self._has_proc:
            return None
        try:
            status = os.stat(path)
            key = status.st_dev, status.st_ino
            self._paths.setdefault(status.st_ino, set()).add(path)
            if key not in self._files:
                self._files[key] = _open_for_lease(path)
                self._lease(self._files[key])
        except OSError:  # It is another user's, or on a network file system, or there are too many.
            return None
        return None if self._files[key] in self._lapsed else f"/proc/{os.getpid()}/fd/{self._files[key]}"

    def renew(self) -> None:
        """Guards those files again that the user has finished writing to."""
        for fd in list(self._lapsed):
            self._lease(fd)

    def release(self, writer: Writer, number: int) -> None:
        """Sends it a signal, which continues or kills it."""
        self.writers.remove(writer)
        if number == signal.SIGKILL or all(other.pid != writer.pid for other in self.writers):
            processes.send_signal([writer.pid], number)

    def _lease(self, fd: int) -> None:
        self._lapsed.discard(fd)
        try:
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            self._lapsed.add(fd)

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
        leased = set(self._files.values()) - self._lapsed
        broken = [fd for fd in leased if fcntl.fcntl(fd, fcntl.F_GETLEASE) != fcntl.F_RDLCK]
        if not broken:
            return
        waiting = _waiting()
        # A lease has to be given up before it can be taken again, and no trial may run in between.
        trials = _stop_descendants()
        for pid, inode in waiting:
            if pid in trials and inode in self._paths:
                self.writers.append(Writer(pid, _attempt(pid, trials), frozenset(self._paths[inode])))
        for fd in broken:
            with contextlib.suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            self._lease(fd)
        # The writer may be the user, or a trial of another runner that is about to stop it.
        deadline = time.monotonic() + RENEW_S
        while self._lapsed.intersection(broken) and time.monotonic() < deadline:
            time.sleep(0.002)
            self.renew()
        processes.send_signal(trials.keys() - {writer.pid for writer in self.writers}, signal.SIGCONT)


def _open_for_lease(path: str) -> int:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)  # No descriptor is kept for a file that cannot have a lease.
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, min(allowed // 2, FIRST_FD))
    finally:
        os.close(fd)


def _waiting() -> set[tuple[int, int]]:
    """Each process that waits for a lease, with the file's inode."""
    with open("/proc/locks") as file:
        locks = file.read()
    inodes = dict(_LEASE.findall(locks))
    return {(int(pid), int(inodes[number])) for number, pid in _WAITER.findall(locks) if number in inodes}


def _attempt(pid: int, table: dict[int, processes.Process]) -> str | None:
    """A process that has cleared its environment belongs to the attempt of its parent."""
    while pid in table:
        if found := processes.variable([pid], "TRIALYARD_ATTEMPT"):
            return found[pid]
        pid = table[pid].parent
    return None


def _stop_descendants() -> dict[int, processes.Process]:
    """Looks again until it finds no more, as a process may start another just before it stops."""
    stopped: dict[int, processes.Process] = {}
    while True:
        table = processes.table()
        new = processes.with_descendants(table, [os.getpid()]) - {os.getpid(), *stopped}
        if not new:
            return stopped
        processes.send_signal(new, signal.SIGSTOP)
        stopped.update({pid: table[pid] for pid in new})
        deadline = time.monotonic() + STOP_S
        for thread in [path for pid in new for path in glob.glob(f"/proc/{pid}/task/*")]:
            while _runs(thread) and time.monotonic() < deadline:
                time.sleep(0.001)


def _runs(thread: str) -> bool:
    """`thread` is its folder in /proc. One that waits in vfork cannot stop, but nor can it open a file."""
    with contextlib.suppress(OSError, IndexError), open(f"{thread}/stat", "rb") as file:
        state = file.read().rpartition(b")")[2].split()[0]
        return state not in b"TtZX" and not (state == b"D" and _waits_in_vfork(thread))
    return False


def _waits_in_vfork(thread: str) -> bool:
    with contextlib.suppress(OSError), open(f"{thread}/wchan") as file:
        return bool(re.search("clone|fork", file.read()))
    return False
