"""Notes which files a script opens from Python. What native code opens cannot be seen."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from typing import Any, Callable

from trialyard.runner.observer.option import is_below

MAX_PATHS = 2000

# Devices, caches and locks are written by libraries, and are made to be shared.
_NOT_THE_SCRIPTS = re.compile(
    r"^/(proc|sys|dev/(?!shm))|/\.|/__pycache__/|-packages/|/torchinductor|(?i:cache)|\.lock$"
)


class FileUse:
    """`scratch` has the run's own files. `before_overwrite` is told of a file elsewhere that is about to be lost."""

    def __init__(self, scratch: str, before_overwrite: Callable[[str], None]) -> None:
        self.read: set[str] = set()  # Below the working folder, and relative to it.
        self.written_elsewhere: set[str] = set()
        self._folder = os.getcwd()
        self._scratch = os.path.realpath(scratch)
        self._temporary = os.path.realpath(tempfile.gettempdir())
        self._began = os.stat(scratch).st_mtime
        self._before_overwrite = before_overwrite

    def watch(self) -> None:
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.scandir", "os.listdir") or not isinstance(arguments[0], (str, os.PathLike)):
            return
        try:
            path = os.path.abspath(os.fsdecode(arguments[0]))
        except OSError:  # The script has deleted its working folder.
            return
        flags = arguments[2] if event == "open" else os.O_RDONLY
        is_written = flags & (os.O_WRONLY | os.O_RDWR)
        if is_below(path, self._folder):
            is_of_environment = "/lib/python" in path
            if not is_written and not is_of_environment and len(self.read) < MAX_PATHS:
                # Two levels are enough to tell a data folder by, and there may be millions of files below.
                self.read.add("/".join(os.path.relpath(path, self._folder).split("/")[:2]))
        elif is_written and not _NOT_THE_SCRIPTS.search(path) and not is_below(os.path.realpath(path), self._scratch):
            if flags & os.O_TRUNC and self._is_users(path):
                self._before_overwrite(path)
            if len(self.written_elsewhere) < MAX_PATHS:
                self.written_elsewhere.add(path)

    def _is_users(self, path: str) -> bool:
        """Whether it is a file from before this run, and one that somebody may want to keep."""
        is_temporary = os.path.dirname(os.path.realpath(path)) == self._temporary
        return os.path.isfile(path) and os.path.getmtime(path) < self._began and not is_temporary
