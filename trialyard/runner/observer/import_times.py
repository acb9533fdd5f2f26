"""Times the libraries that a script imports, to tell which are worth preloading."""

from __future__ import annotations

import builtins
import os
import sys
import time
from types import ModuleType
from typing import Any, Sequence

from trialyard.runner.observer.option import is_below

LEAST_IMPORT_S = 0.02
LEAST_LATE_IMPORT_S = 0.3


class ImportTimes:
    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self._folder = os.getcwd()
        self._import = builtins.__import__
        self._in_library = False
        self._has_set_variable = False
        self._prepares_imports = False

    @property
    def preloadable(self) -> dict[str, float]:
        """None are if the script first sets a variable, as a library may read that while it is imported."""
        return {} if self._prepares_imports else dict(self._seconds)

    def watch(self) -> None:
        builtins.__import__ = self._timed_import
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.putenv" and not self._in_library:
            self._has_set_variable = True

    def _timed_import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        is_top_level = globals is locals
        is_loaded = name in sys.modules and not (fromlist and is_top_level)
        if self._in_library or level or is_loaded or globals is None or self._is_own(name):
            return self._import(name, globals, locals, fromlist, level)
        self._in_library, began = True, time.monotonic()
        try:
            module = self._import(name, globals, locals, fromlist, level)
            loaded = _modules_behind(name, module, fromlist or ())
        finally:
            self._in_library = False
        seconds = time.monotonic() - began
        if seconds >= LEAST_IMPORT_S and is_top_level and self._is_own(globals.get("__name__", "")):
            self._prepares_imports |= self._has_set_variable
            self._seconds.update(dict.fromkeys(loaded, seconds / len(loaded)))
        elif seconds >= LEAST_LATE_IMPORT_S and _top(name) in map(_top, self._seconds):
            self._seconds[name] = seconds  # Such as the part of torch that its first optimizer loads.
        return module

    def _is_own(self, module: str) -> bool:
        """Whether the module belongs to the user's code."""
        top = _top(module)
        own = [folder for folder in sys.path if is_below(folder, self._folder) and "-packages" not in folder]
        return top == "__main__" or any(os.path.exists(f"{at}/{top}{end}") for at in own for end in ("/", ".py"))


def _modules_behind(name: str, module: Any, imported: Sequence[str]) -> list[str]:
    """The modules that `from NAME import ...` loads."""
    found = [f"{name}.{one}" for one in imported if f"{name}.{one}" in sys.modules]
    if type(module) is not ModuleType:  # Transformers and others load a module only when a name from it is asked for.
        homes = [getattr(getattr(module, one, None), "__module__", None) for one in imported]
        found += [home for home in homes if isinstance(home, str) and home.startswith(f"{name}.")]
    return found or [name]


def _top(module: str) -> str:
    return module.partition(".")[0]
