"""Lets a fork server do its imports in a working folder of its own, and moves each child into its trial's."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from pathlib import PosixPath
from types import ModuleType
from typing import Any

from trialyard.runner.preload import wire
from trialyard.runner.preload.safety import Unsafe

_FINDS_ITS_PLACE = re.compile(rb"__file__|getcwd|\.cwd\(|abspath|realpath|\.resolve\(|\.absolute\(")


class ServerFolder:
    """Made before the imports, in the server of isolated trials."""

    def __init__(self, top: str) -> None:
        self._top = top
        self._before = self._listing()
        self._paths: list[tuple[dict[str, Any], str]] = []  # A module's names, and one that is a path in the folder.
        self._packages: list[dict[str, Any]] = []

    def check(self, open_files: list[int]) -> None:
        """Raises Unsafe if the imports may have tied themselves to this folder, which no trial runs in."""
        if any(os.readlink(f"/proc/self/fd/{fd}").startswith(self._top) for fd in open_files):
            raise Unsafe("an import left a file in the working folder open, and each trial has its own")
        if self._listing() != self._before:
            raise Unsafe("an import wrote to the working folder, and each trial has its own")
        for name, module in list(sys.modules.items()):
            if type(module) is ModuleType:
                self._check_module(name, vars(module))

    def _check_module(self, name: str, names: dict[str, Any]) -> None:
        """A path at a module's top level can be moved. A module of the user's may keep one anywhere."""
        self._paths += [(names, key) for key, value in list(names.items()) if self._is_own(value)]
        if any(map(self._is_own, names.get("__path__") or ())):
            self._packages.append(names)
        if self._is_own(names.get("__file__")):
            with contextlib.suppress(OSError), open(names["__file__"], "rb") as file:
                source = file.read()
                if _FINDS_ITS_PLACE.search(source) or os.fsencode(self._top) in source:
                    raise Unsafe(f"{name} may keep the path of the working folder, and each trial has its own")

    def _is_own(self, value: object) -> bool:
        """Whether it is a path in the folder, other than into a virtual environment that is linked there."""
        text = str(value) if type(value) in (str, PosixPath) else ""
        return text.startswith(self._top) and "/site-packages/" not in text

    def moved(self, text: str, top: str) -> str:
        return text.replace(self._top, top)

    def move_to(self, top: str) -> None:
        """Called in the child."""
        os.environ.update({name: self.moved(value, top) for name, value in os.environ.items() if self._top in value})
        os.chdir(os.environ["PWD"])
        sys.path[:] = [self.moved(path, top) if isinstance(path, str) else path for path in sys.path]
        sys.path_importer_cache.pop(".", None)
        for names, key in self._paths:
            names[key] = type(names[key])(self.moved(str(names[key]), top))
        for names in self._packages:
            names["__path__"] = [self.moved(path, top) for path in names["__path__"]]
        for name, finder in sys.modules.items():
            if name.startswith("__editable__"):
                mapping = getattr(finder, "MAPPING", {})
                mapping.update({package: self.moved(path, top) for package, path in mapping.items()})

    def _listing(self) -> dict[str, int]:
        found = {}
        for parent, folders, names in os.walk(self._top):
            folders[:] = [folder for folder in folders if folder != "__pycache__"]
            found.update({f"{parent}/{name}": os.lstat(f"{parent}/{name}").st_mtime_ns for name in names})
            found[parent] = 0
        return found


def server_folder() -> ServerFolder | None:
    top = wire.top_of(os.environ)
    return ServerFolder(top) if top else None
