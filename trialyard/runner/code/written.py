"""Lists the files that trials have written beside the code on a worker, for the manager to bring back."""

from __future__ import annotations

import contextlib
import json
import os
from collections import deque
from typing import Collection, Dict, Tuple

from trialyard.runner import layout

MAX_ENTRIES = 20_000  # The most entries that are listed, starting at the top of the tree.
DATA_ENTRIES = 2000  # A folder that has more is a data set, which a trial may have downloaded.
NAMED = 20  # So many of the files that are left out are named.

_Listing = Dict[str, Tuple[int, int]]  # Each file's time of change and its size.


class WrittenFiles:
    """`limit` is the number of bytes that may come back."""

    def __init__(self, root: str, lease: str, limit: int) -> None:
        self._root = root
        self._index = os.path.join(root, layout.written_index(lease))
        self._limit_bytes = limit
        self._before: dict[str, _Listing] = {}  # The first listing of each version of the code, by its folder.
        self._skipped: dict[str, set[str]] = {}
        self._listed: dict[str, tuple[int, int, str]] = {}

    def watch(self, code: str, skipped: Collection[str] = ()) -> None:
        """`code` is a folder below the root. What it holds at this moment is not the trials' work.

        The folders in `skipped` hold so much data that the listing could end before it came to a trial's model.
        """
        if code not in self._before:
            self._skipped[code] = {f"{folder}/" for folder in skipped}
            self._before[code] = _listing(os.path.join(self._root, code), self._skipped[code])

    def update(self) -> bool:
        """Whether trials have written anything since the last call.

        The list gives each file's time of change, size and path, and names those that are `latest` or `leftOut`. The
        newest files come first within the limit, as a model is saved after its data is downloaded.
        """
        written: dict[str, tuple[int, int, str]] = {}
        for code, before in self._before.items():
            for name, status in _listing(os.path.join(self._root, code), self._skipped[code]).items():
                if status != before.get(name):
                    written[name] = max((*status, f"{code}/{name}"), written.get(name, (0, 0, "")))
        if written == self._listed:
            return False
        taken, left_out, room = {}, [], self._limit_bytes
        for name, (changed, size, path) in sorted(written.items(), key=lambda item: item[1], reverse=True):
            if size <= room:
                taken[name], room = (changed, size, path), room - size
            else:
                left_out.append(name)
        latest = [name for name in taken if taken[name] != self._listed.get(name)]
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(self._index), exist_ok=True)
            with open(self._index + ".partial", "w") as file:
                json.dump({"files": taken, "latest": latest, "leftOut": left_out[:NAMED]}, file)
            os.replace(self._index + ".partial", self._index)
            self._listed = written
            return bool(latest)
        return False


def _listing(root: str, skipped: Collection[str]) -> _Listing:
    """Leaves out hidden folders and bytecode, which are caches."""
    found: _Listing = {}
    waiting = deque([""])
    while waiting and len(found) + len(waiting) < MAX_ENTRIES:
        prefix = waiting.popleft()
        if prefix in skipped:
            continue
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
