"""One isolated attempt's working folder, and how what it wrote there gets to the trial's output folder.

Each step can be repeated, and done by a later process, as the runner may be killed at any moment.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
from typing import Any, Callable

from trialyard.runner.code.survey import is_within

PARENT = (
    "parent-folder"  # In the output, this stands for each `..` of a file that was written above the working folder.
)
NAME_TAKEN = "from-working-folder"  # A file goes here if the trial gave its name to another in the output folder.
_RECORD = ".working-folder.json"


class WorkingFolder:
    """`top` lies beside the trial's output folder. It holds the working folder, and stand-ins for the folders above it.

    Names are relative to `top`, so that the experiment's folder can be moved.
    """

    def __init__(self, top: str) -> None:
        self.top = top
        self._output = os.path.join(os.path.dirname(top), "output")
        self._record = os.path.join(top, _RECORD)
        self._moved = top + ".json"  # For each file that went to the output folder, its name there.

    def open(self, attempt: str, cwd: str, copies: list[str], node: int) -> None:
        """Called once it is filled. All but links and untouched `copies` counts as written from now on."""
        statuses = {self._name(path): _status(path) for path in copies}
        _save(self._record, {"attempt": attempt, "cwd": self._name(cwd), "node": node, "copies": statuses})
        self._bring_back()

    def replace_link(self, path: str, copy_to: Callable[[str], None]) -> None:
        """Puts a copy in the place of a link to a file, if that is still there."""
        if not os.path.islink(path):
            return
        partial = self._record + ".copy"  # With this name it never counts as written.
        copy_to(partial)
        os.replace(partial, path)
        record = _load(self._record)
        record["copies"][self._name(path)] = _status(path)
        _save(self._record, record)

    def written_so_far(self) -> dict[str, str]:
        """For a trial that is running: the path of each file that it has written, and its later name in the output."""
        record = _load(self._record)
        return {f"{self.top}/{name}": _place(name, record) for name in self._written(record)} if record else {}

    def close(self, only_of: str | None = None) -> dict[str, int]:
        """Moves what was written to the output folder, and removes the rest. Raises OSError.

        Gives the size of each file that was written, by its path from the working folder.
        With `only_of`, it does nothing if the folder is not that attempt's. On shared storage a later one may have it.
        """
        sizes, record = {}, _load(self._record)
        if only_of and record.get("attempt", only_of) != only_of:
            return {}
        if record:
            names = self._written(record)
            sizes = {_from_cwd(name, record): os.lstat(f"{self.top}/{name}").st_size for name in names}
            self._move_out(names, record)
            os.unlink(self._record)
        shutil.rmtree(self.top, ignore_errors=True)
        return sizes

    def _written(self, record: dict[str, Any]) -> list[str]:
        """The files that the trial has made or changed, and then the links that it has made to places in the folder."""
        copies = record["copies"]
        found, links, waiting = [], [], [self.top]
        while waiting:
            folder = waiting.pop()
            if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(folder, stat.S_IRWXU)
            for entry in list(os.scandir(folder)):
                name = self._name(entry.path)
                if entry.is_symlink():
                    links += [name] if is_within(_target(entry.path), self.top) else []
                elif entry.is_dir():
                    waiting += [] if entry.name == "__pycache__" else [entry.path]
                elif entry.is_file() and not name.startswith(_RECORD) and _status(entry.path) != copies.get(name):
                    found.append(name)
        return found + links

    def _move_out(self, names: list[str], record: dict[str, Any]) -> None:
        places = {name: self._free_place(name, record) for name in names}
        if places:
            _save(self._moved, {**_load(self._moved), **places})
        for name, place in places.items():
            path, target = f"{self.top}/{name}", f"{self._output}/{place}"
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if not os.path.islink(path):
                shutil.move(path, target)
                continue
            # A link such as last.ckpt is kept if what it leads to was written too.
            leads_to = f"{self._output}/{_place(self._name(_target(path)), record)}"
            if os.path.exists(leads_to) and not os.path.lexists(target):
                os.symlink(os.path.relpath(leads_to, os.path.dirname(target)), target)

    def _free_place(self, name: str, record: dict[str, Any]) -> str:
        place = _place(name, record)
        try:
            os.lstat(f"{self._output}/{place}")
        except FileNotFoundError:
            return place
        except NotADirectoryError:
            pass
        return f"{NAME_TAKEN}/{place}"

    def _bring_back(self) -> None:
        """An attempt finds the checkpoints of the one before it where that one saved them."""
        real_top = os.path.realpath(self.top)
        for name, place in _load(self._moved).items():
            path = f"{self.top}/{name}"
            if is_within(os.path.realpath(os.path.dirname(path)), real_top):  # A link would lead to the user's files.
                with contextlib.suppress(OSError):
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    os.replace(f"{self._output}/{place}", path)

    def _name(self, path: str) -> str:
        return path[len(self.top) + 1 :]


def _place(name: str, record: dict[str, Any]) -> str:
    """A file's name in the output folder. Nodes may share that, so each but the first has a folder in it."""
    parts = _from_cwd(name, record).split("/")
    node = [f"node-{record['node']}"] if record["node"] else []
    return "/".join(node + [PARENT if part == ".." else part for part in parts])


def _from_cwd(name: str, record: dict[str, Any]) -> str:
    return os.path.relpath(f"/{name}", f"/{record['cwd']}")


def _target(link: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))


def _status(path: str) -> list[int]:
    """A copy has its original's time of change, so any write shows here, however soon it comes."""
    found = os.lstat(path)
    return [found.st_size, found.st_mtime_ns]


def _load(path: str) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError), open(path) as file:
        return dict(json.load(file))
    return {}


def _save(path: str, content: dict[str, Any]) -> None:
    with open(path + ".partial", "w") as file:
        file.write(json.dumps(content))
    os.replace(path + ".partial", path)
