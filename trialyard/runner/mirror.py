"""A stand-in for a code directory: copies of its source as it was, and links to everything else.

The folders above it are mirrored too, so that `../data` is found. What is created on either side gets a link on the
other, and `dissolve` at last moves the trials' files to where they would have been without a mirror.
"""

from __future__ import annotations

import contextlib
import filecmp
import json
import os
import shutil
import time
from dataclasses import dataclass, field

from trialyard.runner import files

# Programs cannot delete a folder through a link, and some do not search it. So small folders are mirrored file by file.
SMALL_FOLDER = 200
MAX_LINKS = 5000
_ORIGIN = "origin.json"
_TREE = "tree"
_PRIVATE = frozenset(["__pycache__"])  # bytecode of the edited source must not be taken for that of the copy


@dataclass
class _Folder:
    known: set[str] = field(default_factory=set)  # the names that were on either side at the last look
    times: tuple[int, ...] = ()  # when either side had last changed, if that was well before the last look


class Mirror:
    """The mirror of any path is that path below `workspace`. Nothing is made before the first `refresh`."""

    def __init__(self, directory: str, copy: str, workspace: str) -> None:
        self._directory = directory
        self._copy = copy
        self._workspace = workspace
        self._tree = os.path.join(workspace, _TREE)
        self._folders: dict[str, _Folder] = {}  # by their real paths
        self._links = 0
        self.path = self._tree + directory

    @property
    def is_made(self) -> bool:
        return bool(self._folders)

    def refresh(self) -> None:
        """Raises OSError if the mirror cannot be made."""
        if not self.is_made:
            self._build()
        for path, folder in list(self._folders.items()):
            with contextlib.suppress(OSError):
                self._compare(path, folder)

    def _build(self) -> None:
        os.makedirs(self._workspace, mode=0o700, exist_ok=True)
        with open(os.path.join(self._workspace, _ORIGIN), "w") as file:
            json.dump({"directory": self._directory, "copy": self._copy}, file)
        shutil.copytree(self._copy, self.path, dirs_exist_ok=True)
        for parent, folders, names in os.walk(self._tree):
            self._folders[parent[len(self._tree) :] or "/"] = _Folder({*folders, *names})

    def _compare(self, path: str, folder: _Folder) -> None:
        mirrored = self._tree + path
        times = tuple(os.stat(side).st_mtime_ns for side in (path, mirrored))
        if times == folder.times:
            return
        folder.times = times if time.time_ns() - max(times) > 2e9 else ()
        real, own = (set(os.listdir(side)) - _PRIVATE for side in (path, mirrored))
        for name in real ^ own:
            original, stand_in = os.path.join(path, name), os.path.join(mirrored, name)
            with contextlib.suppress(OSError):
                if _points_to(stand_in, original):  # the original has been deleted
                    os.unlink(stand_in)
                    own.remove(name)
                elif _points_to(original, stand_in):  # a trial has deleted its own file
                    os.unlink(original)
                    real.remove(name)
                elif name in real and name not in folder.known:
                    self._add(original, stand_in)
                elif name not in folder.known:
                    os.symlink(stand_in, original)
        folder.known = real | own

    def _add(self, original: str, stand_in: str) -> None:
        if self._is_small_folder(original):
            os.mkdir(stand_in)
            self._compare(original, self._folders.setdefault(original, _Folder()))
        else:
            os.symlink(original, stand_in)
            self._links += original.startswith(self._directory + "/")

    def _is_small_folder(self, path: str) -> bool:
        if not path.startswith(self._directory + "/") or self._tree.startswith(path + "/") or self._links > MAX_LINKS:
            return False
        if os.path.basename(path).startswith(".") or os.path.islink(path) or not os.path.isdir(path):
            return False
        names = os.listdir(path)
        return len(names) <= SMALL_FOLDER and "pyvenv.cfg" not in names


def dissolve(workspaces: str, rewritten: str) -> list[str]:
    """Removes a runner's mirrors, once its trials have ended. Raises OSError, and can then be repeated.

    Source that trials have changed goes to the folder `rewritten`, as it must not replace the user's edits.
    Gives the names of those files.
    """
    names = []
    for workspace in [os.path.join(workspaces, name) for name in os.listdir(workspaces)]:
        tree = os.path.join(workspace, _TREE)
        if os.path.isdir(tree):
            with open(os.path.join(workspace, _ORIGIN)) as file:
                origin = json.load(file)
            names += _remove_source(origin["copy"], tree + origin["directory"], rewritten)
            _move_back(tree, "/")
    shutil.rmtree(workspaces)
    return names


def _remove_source(copy: str, mirrored: str, rewritten: str) -> list[str]:
    changed = []
    for name in files.below(copy):
        path = os.path.join(mirrored, name)
        if not os.path.isfile(path):
            continue
        if not filecmp.cmp(path, os.path.join(copy, name), shallow=False):
            os.makedirs(os.path.dirname(os.path.join(rewritten, name)), exist_ok=True)
            shutil.copy(path, os.path.join(rewritten, name))
            changed.append(name)
        os.unlink(path)
    return changed


def _move_back(mirrored: str, path: str) -> None:
    for name in set(os.listdir(mirrored)) - _PRIVATE:
        original, stand_in = os.path.join(path, name), os.path.join(mirrored, name)
        is_folder = os.path.isdir(stand_in) and not os.path.islink(stand_in)
        if _points_to(stand_in, original):
            continue
        if _points_to(original, stand_in):
            os.unlink(original)
        elif is_folder:
            _move_back(stand_in, original)
            continue
        os.makedirs(path, exist_ok=True)
        shutil.move(stand_in, original)


def _points_to(link: str, target: str) -> bool:
    return os.path.islink(link) and os.path.normpath(os.readlink(link)) == os.path.normpath(target)
