"""The lock that makes a process an experiment's one writer. The system drops it when that process dies."""

import contextlib
import fcntl
import os
import shutil
import socket
import time
from pathlib import Path
from typing import Self

from trialyard import permissions, wording
from trialyard.errors import InputError
from trialyard.store import soundness

FILE = "manager.lock"
REQUESTS = "requests"
PATIENCE_S = 0.3  # A reader that checks for a manager holds the lock for an instant.


class Busy(InputError):
    pass


class Lock:
    """Raises Busy if another process has it. If `checked`, a damaged store is refused before anything changes.

    Writing to a damaged file can overwrite what is still sound. So all of it is checked, however large, unless it is
    just as the last holder left it. The lock's file names the holder, and gains the store's stamp after a clean end.
    """

    def __init__(self, folder: Path, checked: bool = True) -> None:
        self.folder = folder
        self._checked = checked
        if checked and not is_held(folder):
            _refuse_anothers_runners(folder)
            soundness.check(folder, quickly=_is_as_it_was_left(folder))
        try:
            self._fd = os.open(folder / FILE, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InputError(f"{folder} cannot be changed: {error.strerror}. Work on a writable copy.") from None
        try:
            self._take(time.monotonic() + PATIENCE_S)
        except BaseException:
            os.close(self._fd)
            raise
        self._taken = time.time()
        permissions.protect(folder)
        permissions.share_with_parent(folder / FILE)
        # What was asked of an earlier manager is not meant for this one. Whoever still waits asks again.
        shutil.rmtree(folder / REQUESTS, ignore_errors=True)
        self.sign()

    def _take(self, deadline: float) -> None:
        while True:
            try:
                return fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise Busy(
                        f"Experiment {self.folder.name} is already running ({holder(self.folder)}). "
                        f"Watch it with `trialyard status`, or end it with "
                        f"`{wording.current().command('stop', self.folder.name)}`."
                    ) from None
                time.sleep(0.01)
            except OSError as error:
                raise InputError(
                    f"The file system of {self.folder} has no file locks ({error.strerror}). Mount it with "
                    "locking (Lustre: -o flock), or point TRIALYARD_HOME at another disk."
                ) from None

    def sign(self, stamp: str = "") -> None:
        with contextlib.suppress(OSError):
            os.ftruncate(self._fd, 0)
            os.pwrite(self._fd, f"process {os.getpid()} on {socket.gethostname()}\n{stamp}".encode(), 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            # In a team's folder, the next writer may be another member.
            permissions.share_contents(self.folder, since=self._taken)
            if self._checked and not error:
                self.sign(stamp=soundness.stamp(self.folder))
        finally:
            os.close(self._fd)


def _is_as_it_was_left(folder: Path) -> bool:
    try:
        return (folder / FILE).read_text(errors="replace").partition("\n")[2] == soundness.stamp(folder)
    except OSError:
        return False


def _refuse_anothers_runners(folder: Path) -> None:
    """A manager opens its files to the team as it ends. After a kill, only its user can reach its local trials."""
    runners = folder / "runners"
    for runner in [runners, *runners.glob("*")]:
        if not os.access(runner, os.R_OK) and os.path.exists(runner):
            raise InputError(
                f"The user {permissions.owner_name(runner)} ran {folder.name} last, and its manager was killed. "
                f"Its trials may still run, so that user has to resume it, or end it with: trialyard stop {folder.name}"
            )


def is_held(folder: Path) -> bool:
    try:
        with (folder / FILE).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def holder(folder: Path) -> str:
    return (folder / FILE).read_text(errors="replace").partition("\n")[0] or "another process"
