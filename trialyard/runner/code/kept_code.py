"""Keeps local trials on the code that their run began with, of which the manager has made a copy.

Trials run in the code directory itself, exactly as they would by hand. After an edit, their Python processes read the
copy (shims/sitecustomize.py). Where that may not be enough, later trials run in a mirror of the directory.
"""

from __future__ import annotations

import contextlib
import filecmp
import os
import re
import time
from importlib.machinery import SourceFileLoader
from typing import TYPE_CHECKING

from trialyard.runner import files, layout
from trialyard.runner.protocol import Configure, Emit, Start

if TYPE_CHECKING:  # These are slow to import. The manager needs neither, and few runners need a mirror.
    from trialyard.runner.attempt.attempt import Attempt
    from trialyard.runner.code.mirror import Mirror

START_UP_S = 60.0  # A trial is taken to read its scripts and settings within this time.
CHECK_S = 1.0  # The pause between two checks for edits while trials run.
JUST_CHECKED_S = 0.02  # A check at one trial's end serves for the next one's start.
LOOK_S = 0.2  # The pause between two checks for new files in a mirror.

# Python that is started in one of these ways does not find our sitecustomize.
_BYPASSES = re.compile(
    r"PYTHONPATH=(?!\S*\$\{?PYTHONPATH)|unset PYTHONPATH|python\S* +-\w*[IES]|\benv -i"
    r"|docker|podman|singularity|apptainer"
)
_SETTINGS = (".yml", ".yaml", ".json", ".toml", ".ini", ".cfg", ".conf", ".gin")


class KeptCode:
    """One version of the code. `mailbox` is the runner's folder."""

    def __init__(self, directory: str, copy: str, mailbox: str) -> None:
        self.directory = os.path.realpath(directory)
        self.copy = copy
        self.checked_at = 0.0
        self.is_edited = False
        self.mirror: Mirror | None = None
        parent = self.directory if os.access(self.directory, os.W_OK) else mailbox
        self.mirrors = os.path.join(parent, layout.mirrors(os.path.basename(mailbox)))
        self._spellings = {directory.rstrip("/"), self.directory}
        # The files that have not been edited, with their status when that was last made sure of.
        self._unedited: dict[str, object] = dict.fromkeys(files.below(copy))

    def new_edits(self) -> list[str]:
        """The files that have come to differ from the copy since the last call, but for those that trials wrote."""
        self.checked_at = time.monotonic()
        changed = [name for name in self._unedited if not self._is_unedited(name)]
        for name in changed:
            del self._unedited[name]
        own = own_files(os.path.dirname(self.copy)) if changed else set()
        return [name for name in changed if name not in own]

    def python_keeps(self, names: list[str], suffixes: tuple[str, ...], command: str) -> bool:
        """Whether these files are of a kind that only Python reads, and trials' Python reads the copy."""
        if not all(name.endswith(suffixes) and os.path.exists(f"{self.directory}/{name}") for name in names):
            return False
        scripts = [_text(f"{self.copy}/{name}") for name in files.below(self.copy) if name.endswith("sh")]
        return os.path.exists(self.copy + layout.PYTHON_HAS_RUN) and not any(map(_BYPASSES.search, [command, *scripts]))

    def in_mirror(self, command: str) -> str:
        """Puts the mirror's path in place of the directory's absolute path, unless that would need quotes."""
        if not self.mirror or not re.fullmatch(r"[\w@%+=:,./-]+", self.mirror.path):
            return command
        spellings = "|".join(map(re.escape, self._spellings))
        return re.sub(rf"(?<![\w./-])({spellings})(?![\w.-])", self.mirror.path, command)

    def _is_unedited(self, name: str) -> bool:
        path = f"{self.directory}/{name}"
        try:
            found = os.stat(path)
            status = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
            if status != self._unedited[name]:
                filecmp.clear_cache()
                if not filecmp.cmp(path, os.path.join(self.copy, name), shallow=False):
                    return False
                self._unedited[name] = status
        except OSError:
            return False
        return True


def own_files(copies: str) -> set[str]:
    """What looks like source, but was written by a trial. `copies` is the experiment's folder for kept code."""
    with contextlib.suppress(OSError):
        return set(_text(os.path.join(copies, layout.OWN_FILES)).splitlines())
    return set()


def _text(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


class CodeKeeper:
    """Watches the code for a runner, which may have trials of several versions after a resume."""

    def __init__(self, mailbox: str, bundle: str, emit: Emit) -> None:
        self._mailbox = mailbox
        self._hook = os.path.join(bundle, "startup", "sitecustomize.py")
        self._emit = emit
        self._versions: dict[str, KeptCode] = {}
        self._current: KeptCode | None = None
        self._in_place: dict[Attempt, KeptCode] = {}  # The attempts that run in the code directory itself.
        self._command = ""  # The command of the latest trial.
        self._ticked = 0.0

    def configure(self, settings: Configure) -> None:
        copy = settings.get("keptCode")
        if copy and copy not in self._versions:
            # This stores its bytecode, which trials would not do where PYTHONDONTWRITEBYTECODE is set.
            with contextlib.suppress(OSError):
                SourceFileLoader("sitecustomize", self._hook).get_code("sitecustomize")
            self._versions[copy] = KeptCode(settings["cwd"], copy, self._mailbox)
        self._current = self._versions[copy] if copy else None

    def prepare(self, order: Start) -> tuple[str | None, Start]:
        """The mirror that a trial is to run in, if any, and its order for that. Raises OSError if none can be made."""
        code, self._command = self._current, order["command"]
        if code and not code.mirror and time.monotonic() - code.checked_at > JUST_CHECKED_S:
            self._check(code)
        if not code or not code.mirror:
            return None, order
        code.mirror.refresh()
        return code.mirror.path, {**order, "command": code.in_mirror(order["command"])}

    def started(self, attempt: Attempt) -> None:
        if self._current and not self._current.mirror:
            self._in_place[attempt] = self._current

    def ending(self, attempt: Attempt) -> None:
        """Called before the attempt's end is reported, as an edit may yet make it run again."""
        if attempt in self._in_place:
            self._check(self._in_place[attempt])
            del self._in_place[attempt]
        self._refresh_mirrors()

    def tick(self, now: float) -> None:
        if now - self._ticked >= LOOK_S:
            self._ticked = now
            for code in set(self._in_place.values()):
                if now - code.checked_at > CHECK_S:
                    self._check(code)
            self._refresh_mirrors()

    def close(self) -> None:
        """Removes the mirrors. If this fails, or the runner is killed, the release of its lease does it."""
        for folder in {code.mirrors for code in self._versions.values() if code.mirror}:
            from trialyard.runner.code.mirror import dissolve

            with contextlib.suppress(OSError):
                dissolve(folder)

    def _refresh_mirrors(self) -> None:
        for code in self._versions.values():
            if code.mirror and code.mirror.is_made:
                code.mirror.refresh()

    def _check(self, code: KeptCode) -> None:
        edited = code.new_edits()
        if not edited:
            return
        names = ", ".join(edited[:3]) + (" and more" if len(edited) > 3 else "")
        if not code.is_edited and code is self._current:
            text = f"{names} changed. This run keeps the code that it began with; `resume` or `retry` takes the new."
            self._emit({"type": "notice", "text": text})
        code.is_edited = True
        # A shell or a library that is not written in Python may read settings too, so later trials get a mirror.
        if not code.mirror and not code.python_keeps(edited, (".py",), self._command):
            from trialyard.runner.code.mirror import Mirror

            code.mirror = Mirror(code.directory, code.copy, code.mirrors, own_files(os.path.dirname(code.copy)))
        for attempt in [attempt for attempt, its_code in self._in_place.items() if its_code is code]:
            if code.python_keeps(edited, (".py", *_SETTINGS), attempt.order["command"]):
                continue
            if time.monotonic() - attempt.began < START_UP_S:
                attempt.discard(f"{names} changed just after it had started")
            else:
                attempt.reports.note("edited", f"{names} changed while it ran")
