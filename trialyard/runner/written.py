"""Lists the files that trials have written beside the code on a worker, for the manager to bring back."""

from __future__ import annotations

import contextlib
import json
import os
from collections import deque
from typing import Dict, Tuple

from trialyard.runner import layout

MAX_ENTRIES = 20_000  # that are looked at, nearest first
DATA_ENTRIES = 2000  # a folder that has more is a data set, which a trial may have downloaded
NAMED = 20  # of the files that are left out

_Listing = Dict[str, Tuple[int, int]]  # each file's time of change and its size


class Written:
    """`code` is the code's folder below `root`. What it holds at this moment is not the trials' work.

    `limit` is the number of bytes that may come back.
    """

    def __init__(self, root: str, code: str, lease: str, limit: int) -> None:
        self.code = code
        self._folder = os.path.join(root, code)
        self._index = os.path.join(root, layout.written_index(lease))
        self._limit_bytes = limit
        self._before = _listing(self._folder)
        self._listed: _Listing = {}

    def update(self) -> None:
        """The newest files come first within the limit, as a model is saved after its data is downloaded."""
        written = {name: status for name, status in _listing(self._folder).items() if status != self._before.get(name)}
        if written == self._listed:
            return
        taken, left_out, room = {}, [], self._limit_bytes
        for name, (changed, size) in sorted(written.items(), key=lambda item: item[1], reverse=True):
            if size <= room:
                taken[name], room = (changed, size), room - size
            else:
                left_out.append(name)
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(self._index), exist_ok=True)
            with open(self._index + ".partial", "w") as file:
                json.dump({"folder": self.code, "files": taken, "leftOut": left_out[:NAMED]}, file)
            os.replace(self._index + ".partial", self._index)
            self._listed = written


def _listing(root: str) -> _Listing:
    """Hidden folders and bytecode are caches."""
    found: _Listing = {}
    waiting = deque([""])
    while waiting and len(found) + len(waiting) < MAX_ENTRIES:
        prefix = waiting.popleft()
        with contextlib.suppress(OSError):
            entries = list(os.scandir(os.path.join(root, prefix)))
            if prefix and (len(entries) > DATA_ENTRIES or any(entry.name == "pyvenv.cfg" for entry in entries)):
                continue
            for entry in entries:
                if entry.is_file(follow_symlinks=False):
                    with contextlib.suppress(FileNotFoundError):
                        found[prefix + entry.name] = entry.stat().st_mtime_ns, entry.stat().st_size
                elif entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name != "__pycache__":
                    waiting.append(f"{prefix}{entry.name}/")
    return found
