"""Notes which libraries a script imports, and which files it opens."""

from __future__ import annotations

import builtins
import os
import sys
import time
from typing import Any

from trialyard.runner.observer.option import is_below

MAX_PATHS = 2000
LEAST_IMPORT_S = 0.02
LEAST_LATE_IMPORT_S = 0.3
_OPENING = ("open", "os.scandir", "os.listdir")
_WRITING = os.O_WRONLY | os.O_RDWR


class Activity:
    def __init__(self) -> None:
        self.import_seconds: dict[str, float] = {}  # For the libraries that its own modules import at their top level.
        self.prepares_imports = False  # It set a variable, which a library may read as it is imported.
        self.read: set[str] = set()  # Below the working folder, and relative to it.
        self.written_elsewhere: set[str] = set()
        self._folder = os.getcwd()
        self._import = builtins.__import__
        self._in_library = False
        self._has_set_variable = False

    def watch(self) -> None:
        builtins.__import__ = self._timed_import
        sys.addaudithook(self._audit)

    def _timed_import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        is_loaded = name in sys.modules and not (fromlist and globals is locals)
        if self._in_library or level or is_loaded or globals is None or self._is_own(name):
            return self._import(name, globals, locals, fromlist, level)
        self._in_library, began = True, time.monotonic()
        try:
            module = self._import(name, globals, locals, fromlist, level)
            # Transformers and others load a module only when a name from it is asked for.
            homes = [getattr(getattr(module, one, None), "__module__", None) for one in fromlist or ()]
        finally:
            self._in_library = False
        seconds = time.monotonic() - began
        if seconds >= LEAST_IMPORT_S and globals is locals and self._is_own(globals.get("__name__", "")):
            self.prepares_imports |= self._has_set_variable
            parts = [f"{name}.{one}" for one in fromlist or () if f"{name}.{one}" in sys.modules]
            if type(module) is not type(sys):
                parts += [home for home in homes if isinstance(home, str) and home.startswith(f"{name}.")]
            self.import_seconds.update(dict.fromkeys(parts or [name], seconds / max(len(parts), 1)))
        elif seconds >= LEAST_LATE_IMPORT_S and _top(name) in map(_top, self.import_seconds):
            self.import_seconds[name] = seconds  # Such as the part of torch that its first optimizer loads.
        return module

    def _is_own(self, module: str) -> bool:
        """Whether the module belongs to the user's code."""
        top = _top(module)
        own = [folder for folder in sys.path if is_below(folder, self._folder) and "-packages" not in folder]
        return top == "__main__" or any(os.path.exists(f"{at}/{top}{end}") for at in own for end in ("/", ".py"))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.putenv":
            self._has_set_variable |= not self._in_library
        elif event in _OPENING and not self._in_library and isinstance(arguments[0], (str, os.PathLike)):
            self._opened(os.fsdecode(arguments[0]), event == "open" and bool(arguments[2] & _WRITING))

    def _opened(self, path: str, is_written: bool) -> None:
        try:
            path = os.path.abspath(path)
        except OSError:  # The script has deleted its working folder.
            return
        if not is_below(path, self._folder):
            if is_written and len(self.written_elsewhere) < MAX_PATHS:
                self.written_elsewhere.add(path)
        elif not is_written and len(self.read) < MAX_PATHS:
            # Two levels are enough to tell a data folder by, and there may be millions of files below.
            self.read.add("/".join(os.path.relpath(path, self._folder).split("/")[:2]))


def _top(module: str) -> str:
    return module.partition(".")[0]
