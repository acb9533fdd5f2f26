"""Lets a fork server do its imports in a working folder of its own, and moves each child into its trial's."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from types import ModuleType

from trialyard.runner.preload import wire
from trialyard.runner.preload.safety import Unsafe

_FINDS_ITS_PLACE = re.compile(rb"__file__|getcwd|\.cwd\(|abspath|realpath|\.resolve\(|\.absolute\(")


class ServerFolder:
    """Made before the imports, in the server of isolated trials."""

    def __init__(self, top: str) -> None:
        self._top = top
        self._before = self._listing()
        self._modules: list[ModuleType] = []

    def check(self, open_files: list[int]) -> None:
        """Raises Unsafe if the imports may have tied themselves to this folder, which no trial runs in."""
        if any(os.readlink(f"/proc/self/fd/{fd}").startswith(self._top) for fd in open_files):
            raise Unsafe("an import left a file in the working folder open, and each trial has its own")
        if self._listing() != self._before:
            raise Unsafe("an import wrote to the working folder, and each trial has its own")
        for name, module in list(sys.modules.items()):
            names = vars(module) if type(module) is ModuleType else {}
            places = [names.get("__file__"), *(names.get("__path__") or ())] if "__spec__" in names else []
            if any(isinstance(place, str) and place.startswith(self._top) for place in places) and _is_own(places[0]):
                self._modules.append(module)
                with contextlib.suppress(OSError), open(places[0] or os.devnull, "rb") as file:
                    if _FINDS_ITS_PLACE.search(file.read()):
                        raise Unsafe(f"{name} may keep the path of the working folder, and each trial has its own")

    def moved(self, text: str, top: str) -> str:
        return text.replace(self._top, top)

    def move_to(self, top: str) -> None:
        """Called in the child."""
        os.environ.update({name: self.moved(value, top) for name, value in os.environ.items() if self._top in value})
        os.chdir(os.environ["PWD"])
        sys.path[:] = [self.moved(path, top) if isinstance(path, str) else path for path in sys.path]
        sys.path_importer_cache.pop(".", None)
        for module in self._modules:
            if getattr(module, "__file__", None):
                module.__file__ = self.moved(str(module.__file__), top)
            if hasattr(module, "__path__"):
                module.__path__ = [self.moved(path, top) for path in module.__path__]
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


def _is_own(path: str | None) -> bool:
    """A library may be reached through a link to a virtual environment in the code directory."""
    return path is None or "/site-packages/" not in path
