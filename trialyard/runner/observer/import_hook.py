"""Calls a function when the script imports a module, so that we import no library that the script does not."""

from __future__ import annotations

import contextlib
import importlib.util
from importlib.machinery import ModuleSpec
from typing import Any, Callable


class ImportHook:
    """A finder for `sys.meta_path`. Each function of `callbacks` gets the module of that name, once it is loaded."""

    def __init__(self, callbacks: dict[str, Callable[[Any], None]]) -> None:
        self._callbacks = callbacks
        self._is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._callbacks or self._is_searching:
            return None
        self._is_searching = True  # The search below asks every finder, and so also this one.
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or not spec.has_location:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            if module.__name__ == name:
                with contextlib.suppress(AttributeError):  # The script must run even with a release unknown to us.
                    self._callbacks[name](module)

        spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]
