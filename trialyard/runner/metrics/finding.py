"""Finds the files that match a source's glob, again and again, without reading through the user's data."""

from __future__ import annotations

import fnmatch
import functools
import itertools
import os
import re
import time
from typing import Iterator, NamedTuple

LARGEST_FOLDER = 10_000  # Beside the code, a folder with more entries than this holds data, and no wildcard reads it.
ENTRIES_PER_LOOK = 20  # Listing so many entries takes about as long as looking at one file.
SETTLED_S = 2.0  # A folder's time of change is coarse, so it proves that nothing is new only once it is this old.

_WILDCARD = re.compile(r"[*?[]")
_EVENT_FILES = ["**", "*tfevents*"]
_OF_AN_EXPERIMENT = frozenset(["trials", "runners", "written"])  # These folders hold the files of other trials.


class _Listing(NamedTuple):
    folders: list[str]  # Those that `**` goes into.
    matches: list[str]
    size: int


class Search:
    """One search below `root`. `cost` counts the folders and files that it has looked at.

    `**` never follows a link. Where `beside_code` is set, it also keeps out of hidden folders, virtual environments
    and experiments.
    """

    def __init__(self, root: str, beside_code: bool) -> None:
        self.cost = 0
        self._root = root
        self._beside_code = beside_code

    def files(self, glob: str) -> list[str]:
        """Their paths from the root."""
        return self._files([_parts(glob)])

    def event_files(self, glob: str) -> list[str]:
        """The glob may name them, or any folder above them."""
        parts = _parts(glob)
        return [name for name in self._files([parts, parts + _EVENT_FILES]) if "tfevents" in os.path.basename(name)]

    def _files(self, patterns: list[list[str]]) -> list[str]:
        found = {name for parts in patterns for name in self._matches("", parts)}
        self.cost += len(found)
        return sorted(name for name in found if os.path.isfile(os.path.join(self._root, name)))

    def _matches(self, name: str, parts: list[str]) -> Iterator[str]:
        """The paths below `name` that match. Some may not exist."""
        if not parts:
            yield name
            return
        part, rest = parts[0], parts[1:]
        if part == "**":
            while rest[:1] == ["**"]:
                rest = rest[1:]
            first, *later = rest or ["*"]
            waiting = [name]
            while waiting:
                folder = waiting.pop()
                listing = self._list(folder, first)
                waiting += [os.path.join(folder, below) for below in listing.folders]
                for match in listing.matches:
                    yield from self._matches(os.path.join(folder, match), later)
        else:
            matches = self._list(name, part).matches if _WILDCARD.search(part) else []
            for match in {*matches, part}:  # A name may have brackets in it.
                yield from self._matches(os.path.join(name, match), rest)

    def _list(self, name: str, pattern: str) -> _Listing:
        self.cost += 1
        path = os.path.join(self._root, name)
        try:
            changed = os.stat(path).st_mtime
            if time.time() - changed > SETTLED_S:
                return _remembered_listing(path, changed, pattern, self._beside_code)
            listing = _listing(path, changed, pattern, self._beside_code)
        except OSError:
            return _Listing([], [], 0)
        self.cost += listing.size // ENTRIES_PER_LOOK
        return listing


def _parts(glob: str) -> list[str]:
    return [part for part in glob.split("/") if part not in ("", ".")]


def _listing(path: str, changed: float, pattern: str, beside_code: bool) -> _Listing:
    """`changed` is there for the cache's key."""
    with os.scandir(path) as scan:
        entries = list(itertools.islice(scan, LARGEST_FOLDER + 1 if beside_code else None))
    names = {entry.name for entry in entries}
    if beside_code:
        if len(entries) > LARGEST_FOLDER or not names.isdisjoint(["pyvenv.cfg", "conda-meta"]):
            return _Listing([], [], len(entries))
        if {"trials", "runners"} <= names:
            names -= _OF_AN_EXPERIMENT
    visible = {name for name in names if not name.startswith(".")}
    searched = visible if beside_code else names
    folders = [entry.name for entry in entries if entry.name in searched and entry.is_dir(follow_symlinks=False)]
    return _Listing(folders, fnmatch.filter(names if pattern.startswith(".") else visible, pattern), len(entries))


_remembered_listing = functools.lru_cache(maxsize=50_000)(_listing)
