"""Keeps local trials on the code that their run began with.

The manager has copied the source. As long as the code directory still matches that copy, trials run in the
directory itself, exactly as they would by hand. After an edit they run in a mirror of it, which has the copy's source.
"""

from __future__ import annotations

import filecmp
import os
import time
from typing import Any, Callable

from trialyard.runner import files
from trialyard.runner.attempt import Attempt
from trialyard.runner.mirror import Mirror

START_UP_S = 60.0  # a trial is taken to read its scripts and settings within this time
CHECK_S = 1.0  # between looks for edits while trials run
JUST_CHECKED_S = 0.02  # a check at one trial's end serves for the next one's start
LOOK_S = 0.2  # between looks for new files in a mirror


class KeptCode:
    """`workspace` is a folder of the runner's own, for the mirror."""

    def __init__(self, directory: str, copy: str, workspace: str) -> None:
        self.directory = os.path.realpath(directory)
        self.copy = copy
        self.checked_at = 0.0
        self.mirror: Mirror | None = None
        self._workspace = os.path.join(workspace, os.path.basename(copy))
        # The files that have not been edited, with their status when that was last made sure of.
        self._unedited: dict[str, object] = dict.fromkeys(files.below(copy))

    def new_edits(self) -> list[str]:
        """The files that have come to differ from the copy since the last call."""
        self.checked_at = time.monotonic()
        edited = [name for name in self._unedited if not self._is_unedited(name)]
        for name in edited:
            del self._unedited[name]
        if edited and self.mirror is None:
            self.mirror = Mirror(self.directory, self.copy, self._workspace)
        return edited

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


class CodeKeeper:
    """Watches the code for a runner, which may have trials of several versions after a resume."""

    def __init__(self, workspace: str, emit: Callable[..., None]) -> None:
        self._workspace = workspace
        self._emit = emit
        self._versions: dict[str, KeptCode] = {}
        self._current: KeptCode | None = None
        self._in_place: dict[Attempt, KeptCode] = {}  # the attempts that run in the code directory itself
        self._ticked = 0.0

    def configure(self, settings: dict[str, Any]) -> None:
        copy = settings.get("keptCode")
        if copy and copy not in self._versions:
            self._versions[copy] = KeptCode(settings["cwd"], copy, self._workspace)
        self._current = self._versions[copy] if copy else None

    def mirror_for_next_trial(self) -> str | None:
        """None while trials run in the code directory itself. Raises OSError if the mirror cannot be made."""
        code = self._current
        if code and not code.mirror and time.monotonic() - code.checked_at > JUST_CHECKED_S:
            self._check(code)
        if not code or not code.mirror:
            return None
        code.mirror.refresh()
        return code.mirror.path

    def started(self, attempt: Attempt) -> None:
        if self._current and not self._current.mirror:
            self._in_place[attempt] = self._current

    def ending(self, attempt: Attempt) -> None:
        """Before its end is told, as an edit may yet void it."""
        if attempt in self._in_place:
            self._check(self._in_place[attempt])
            del self._in_place[attempt]

    def tick(self, now: float) -> None:
        if now - self._ticked < LOOK_S:
            return
        self._ticked = now
        for code in set(self._in_place.values()):
            if now - code.checked_at > CHECK_S:
                self._check(code)
        for code in self._versions.values():
            if code.mirror and code.mirror.is_made:
                code.mirror.refresh()

    def _check(self, code: KeptCode) -> None:
        is_first = code.mirror is None
        edited = code.new_edits()
        if not edited:
            return
        names = ", ".join(edited[:3]) + (" and more" if len(edited) > 3 else "")
        if is_first and code is self._current:
            text = f"{names} changed. This run keeps the code that it began with; `resume` or `retry` takes the new."
            self._emit("notice", text=text)
        for attempt in [attempt for attempt, its_code in self._in_place.items() if its_code is code]:
            if time.monotonic() - attempt.began < START_UP_S:
                attempt.discard(f"{names} changed just after it had started")
            elif not all(name.endswith(".py") for name in edited):  # Python is kept by standins/sitecustomize.py
                attempt.reports.note("edited", f"{names} changed while it ran")
