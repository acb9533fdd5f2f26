"""Starts and ends runners on this machine. Each step can be repeated, and done by a later process."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from typing import Iterator, Mapping

from trialyard.runner import layout
from trialyard.runner.host import processes
from trialyard.runner.host.processes import GRACE_S
from trialyard.runner.protocol import Event, decode_events, encode
from trialyard.runner.transport.mailbox import EnvironmentPipe, Mailbox, MailboxClient, exit_event, read_lines

ENTRY = "trialyard_runner.py"
MAILBOX_VARIABLE = "TRIALYARD_MAILBOX"  # A runner is found by this variable once its folder is gone.
SHUTDOWN_S = 10.0  # This is longer than the grace period that a runner gives its trials.


def claim(box: Mailbox) -> int | None:
    """The mailbox's lock, or None if the mailbox has had its runner already."""
    os.makedirs(box.folder, mode=0o700, exist_ok=True)
    fd = os.open(box.lock, os.O_RDWR | os.O_CREAT, 0o600)
    while not os.path.exists(box.spool):
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.close(os.open(box.spool, os.O_CREAT | os.O_EXCL, 0o600))
            return fd
        except (BlockingIOError, FileExistsError):
            time.sleep(0.01)
    os.close(fd)
    return None


def launch(bundle: str, root: str, folder: str, env: Mapping[str, str | None]) -> None:
    """Starts a runner that outlives this process. `env` is for secrets: it is written nowhere. None unsets."""
    box = Mailbox(folder)
    lock = claim(box)
    if lock is None:
        return
    argv = [sys.executable, "-I", "-S", os.path.join(bundle, ENTRY), root, box.folder, "--daemon", str(lock)]
    try:
        with open(box.log, "ab") as log:
            subprocess.run(
                argv,
                env={**_environment(env), MAILBOX_VARIABLE: os.path.basename(box.folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
            )
    finally:
        os.close(lock)


def refresh(folder: str, env: Mapping[str, str | None]) -> None:
    """From its next `configure`, a runner's trials get the environment that `launch` would give them now."""
    if Mailbox(folder).alive():
        with contextlib.closing(EnvironmentPipe(Mailbox(folder).environment_pipe)) as environment_pipe:
            environment_pipe.give(_environment(env))


def _environment(changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **changes}.items() if value is not None}


def release(folder: str) -> None:
    """Ends the runner and everything it started, then removes its mailbox. Raises OSError if something lives on."""
    box = Mailbox(folder)
    if not os.path.exists(box.lock):
        _kill_leftovers(box)  # Its folder may have been deleted or moved from under its trials.
        shutil.rmtree(box.folder, ignore_errors=True)
        return
    if box.alive():
        with contextlib.closing(MailboxClient(box.folder, 0)) as client:
            client.send(encode([{"type": "shutdown"}]))
        deadline = time.monotonic() + SHUTDOWN_S
        while box.alive() and time.monotonic() < deadline:
            time.sleep(0.002)
    if box.alive() or not _left_cleanly(box):
        _kill_leftovers(box)
    _close_working_folders(box)
    shutil.rmtree(box.folder, ignore_errors=True)


def _close_working_folders(box: Mailbox) -> None:
    """What the isolated trials of a killed runner have written is their output all the same."""
    with contextlib.suppress(FileNotFoundError):
        for mark in list(os.scandir(os.path.join(box.folder, layout.OPEN_FOLDERS))):
            from trialyard.runner.code.working_folder import WorkingFolder  # It is seldom needed.

            with contextlib.suppress(OSError):
                WorkingFolder(os.path.realpath(mark.path)).close(only_of=mark.name)


def _left_cleanly(box: Mailbox) -> bool:
    with contextlib.suppress(OSError), open(box.spool, "rb") as file:
        return exit_event(file.fileno()) is not None
    return False


def _events(box: Mailbox) -> Iterator[Event]:
    with contextlib.suppress(FileNotFoundError), open(box.spool, "rb") as file:
        offset = 0
        while lines := read_lines(file.fileno(), offset):
            offset += len(lines)
            yield from decode_events(lines)


def _kill_leftovers(box: Mailbox) -> None:
    """Ends what a dead or stuck runner left: all that carries its mark, and their sessions and descendants."""
    mark = box.mark() if os.path.exists(box.lock) else None
    name = os.path.basename(box.folder)  # Once the lock is gone, this is all that is known of the mark.
    leaders: dict[str, tuple[int, str | None]] = {}
    for event in _events(box):
        if event["type"] == "ready" and event["mark"] == mark:
            leaders[""] = event["pid"], event["born"]
        elif "" in leaders and event["type"] == "process":
            leaders[event["of"]] = event["pid"], event["born"]
        elif event["type"] == "ended":
            leaders.pop(event["attempt"], None)
    known = set(leaders.values())
    told: set[int] = set()
    began = time.monotonic()
    while True:
        table = processes.table()
        marks = processes.variable(table, "TRIALYARD_RUNNER").items()
        roots = {pid for pid, its in marks if (its == mark if mark else its.rpartition(".")[0] == name)}
        if not mark:
            roots |= {pid for pid, its in processes.variable(table, MAILBOX_VARIABLE).items() if its == name}
        roots |= {process.pid for process in table.values() if (process.pid, process.born) in known}
        sessions = {table[pid].session for pid in roots}
        pids = processes.with_descendants(table, [p.pid for p in table.values() if p.session in sessions])
        pids.discard(os.getpid())
        if not pids:
            return
        known = {(pid, table[pid].born) for pid in pids}
        waited = time.monotonic() - began
        if waited > GRACE_S + SHUTDOWN_S:
            raise OSError(f"these processes survive SIGKILL: {', '.join(map(str, sorted(pids)))}")
        processes.send_signal(pids - told, signal.SIGTERM)
        told |= pids
        if waited > GRACE_S:
            processes.send_signal(pids, signal.SIGKILL)
        time.sleep(0.02)
