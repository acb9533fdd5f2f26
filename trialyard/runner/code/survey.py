"""Looks through a code directory, and sorts what is in it for the working folders of isolated trials."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections import Counter
from typing import Iterable

from trialyard.runner import files, layout
from trialyard.runner.code import earlier_results
from trialyard.runner.protocol import Isolate

SMALL_BYTES = 1 << 20
MAX_COPIES = 1000  # These two limits do not count source, which is always copied.
MAX_COPIED_BYTES = 32 << 20
CROWDED = 200  # A folder with more entries holds data, unless it is the directory itself or is for results.
MAX_FOLDER_ENTRIES = 10_000  # A folder with more, at any depth, costs too much to make for each trial.
MAX_ENTRIES = 12_000
MAX_LOOKED_AT = 100_000
FEW_FOLDERS = 20

_PROGRAMS = (".py", ".sh")
_DATA_FOLDER = re.compile(r"(.*[_-])?(data|datasets?|corpus|corpora|pretrained)([_-].*)?", re.IGNORECASE)
_TOOL_FOLDERS = (".git", ".hg", ".svn", ".dvc", ".ssh", ".gnupg", "node_modules", "site-packages")
_MARKERS = frozenset(["pyvenv.cfg", "conda-meta", "experiment.sqlite"])  # A folder with one of these is not the code's.


class _TooLarge(Exception):
    """The folder has more entries than there is room for."""


class Survey:
    """All paths are absolute. Links in the directory count as what they lead to. `root` is the runner's."""

    def __init__(self, directory: str, settings: Isolate, root: str) -> None:
        self.directory = directory
        self.folders: list[str] = []  # Each comes after the one that it is in.
        self.files: list[str] = []
        self.links: list[str] = []  # The folders that are linked as a whole, and what is neither file nor folder.
        self.left_out: list[str] = []
        self.too_large: list[str] = []  # The folders that were linked for their size.
        self.sizes: dict[str, int] = {}  # Of every file that was seen, also in a folder that is linked.
        kept = settings.get("source")
        self.source = {f"{directory}/{name}": f"{kept}/{name}" for name in files.below(kept)} if kept else {}
        self._source_folders = {folder for path in self.source for folder in folders_above(path)}
        self._data = [os.path.normpath(os.path.join(directory, name)) for name in settings["data"]]
        self._searches_folders = settings["searchesFolders"]
        self.root = os.path.realpath(root)
        self.is_sent = directory.startswith(self.root + "/") and not kept
        self._crowded: set[str] = set()
        self._looked_at = 0

        self.folders.append(directory)
        self._add_entries(directory, _entries(directory, None), None)
        for path in self._above(settings):
            if os.path.isdir(path):
                self._add_folder(path, None)
            elif os.path.isfile(path):
                self.sizes[path] = os.path.getsize(path)
                self.files.append(path)

    def small_files(self) -> list[str]:
        """The files beside the kept source that each trial gets a copy of. The nearest come first, within limits."""
        chosen = [path for path in self.files if path.endswith(_PROGRAMS)]
        others = [path for path in self.files if self.sizes[path] <= SMALL_BYTES and not path.endswith(_PROGRAMS)]
        others = sorted((path for path in others if not self.is_data(path)), key=lambda path: path.count("/"))
        totals = itertools.accumulate(self.sizes[path] for path in others[:MAX_COPIES])
        return chosen + [path for path, total in zip(others, totals) if total <= MAX_COPIED_BYTES]

    def is_data(self, path: str) -> bool:
        return self.is_crowded(path) or self._is_named_data(path)

    def is_crowded(self, path: str) -> bool:
        return os.path.dirname(path) in self._crowded

    def is_declared(self, path: str) -> bool:
        return any(is_within(path, data) for data in self._data)

    def name(self, path: str) -> str:
        prefix = self.directory + "/"
        return path[len(prefix) :] if path.startswith(prefix) else os.path.relpath(path, self.directory)

    def _above(self, settings: Isolate) -> list[str]:
        """What trials use of the folders above. On a worker, that is all that was sent along with the directory."""
        if not self.is_sent:
            return settings["above"]
        line = [self.directory, *(one for one in folders_above(self.directory) if one.startswith(self.root + "/"))]
        return [entry.path for folder in line[1:] for entry in _entries(folder, None) if entry.path not in line]

    def _is_named_data(self, path: str) -> bool:
        return self.is_declared(path) or any(map(_DATA_FOLDER.fullmatch, self.name(path).split("/")[:-1]))

    def _is_needed(self, path: str) -> bool:
        """Whether it is, or holds, something that trials get whatever its name."""
        holds_data = any(is_within(data, path) for data in self._data)
        return holds_data or path in self._source_folders or self._is_named_data(path)

    def _add_folder(self, path: str, limit: int | None) -> None:
        """With a `limit` on the entries in all, raises _TooLarge. Without, links what is too large."""
        if earlier_results.is_run_folder(self.name(path)) and not self._is_needed(path):
            self.left_out.append(path)
            return
        try:
            entries = _entries(path, None if path in self._source_folders else MAX_FOLDER_ENTRIES + 1)
        except OSError:
            self.links.append(path)
            return
        self._looked_at += len(entries)
        if self._is_foreign(path, entries):
            self.links.append(path)
        elif self._is_trainers_output(path, entries):
            self._add_empty(path)
        elif limit is not None:
            self._add_whole(path, entries, limit)
        elif not self._fits(path, entries):
            self._add_large(path, entries)

    def _is_foreign(self, path: str, entries: list[os.DirEntry[str]]) -> bool:
        if path in self._source_folders:
            return False
        if os.path.basename(path) in _TOOL_FOLDERS or not _MARKERS.isdisjoint(entry.name for entry in entries):
            return True
        real = os.path.realpath(path)
        return real == self.root or is_within(os.path.realpath(os.path.dirname(path)), real)

    def _is_trainers_output(self, path: str, entries: list[os.DirEntry[str]]) -> bool:
        """A model that was downloaded has the same files, so the folder's name counts too."""
        is_saved = earlier_results.is_trainers_output({entry.name for entry in entries})
        is_for_results = any(map(earlier_results.is_for_results, self.name(path).split("/")))
        return is_saved and is_for_results and not self._is_needed(path)

    def _add_empty(self, path: str) -> None:
        self.folders.append(path)
        self.left_out.append(path)

    def _add_whole(self, path: str, entries: list[os.DirEntry[str]], limit: int) -> None:
        if self._count() + len(entries) > limit or self._looked_at > MAX_LOOKED_AT:
            raise _TooLarge
        self.folders.append(path)
        self._add_entries(path, entries, limit)

    def _fits(self, path: str, entries: list[os.DirEntry[str]]) -> bool:
        """Adds the folder with all that is below it, or nothing."""
        lists = self.folders, self.files, self.links, self.left_out
        lengths = [len(one) for one in lists]
        try:
            self._add_whole(path, entries, min(self._count() + MAX_FOLDER_ENTRIES, MAX_ENTRIES))
        except _TooLarge:
            for one, length in zip(lists, lengths):
                del one[length:]
            return False
        return True

    def _add_large(self, path: str, entries: list[os.DirEntry[str]]) -> None:
        """A real folder keeps a trial's new files apart. But `os.walk` and `rglob` pass over the links in one."""
        holds_source = path in self._source_folders or any(entry.name == "__init__.py" for entry in entries)
        if holds_source and (path in self._source_folders or len(entries) <= MAX_FOLDER_ENTRIES):
            self.folders.append(path)
            self._add_entries(path, entries, None)
        elif earlier_results.is_for_results(self.name(path)) and not self._is_needed(path):
            self._add_empty(path)
        elif self._searches_folders or len(entries) > MAX_FOLDER_ENTRIES // 5 or self._looked_at > MAX_LOOKED_AT:
            self.links.append(path)
            self.too_large.append(path)
            self._measure(_unusual(_entries(path, MAX_LOOKED_AT) if len(entries) > MAX_FOLDER_ENTRIES else entries))
        else:
            folders = {entry.path for entry in entries if entry.is_dir()}
            linked = folders if len(folders) > FEW_FOLDERS else set()
            self.folders.append(path)
            self.links += sorted(linked)
            self.too_large += sorted(linked)
            self._add_entries(path, [entry for entry in entries if entry.path not in linked], None)

    def _add_entries(self, path: str, entries: list[os.DirEntry[str]], limit: int | None) -> None:
        names = {entry.name for entry in entries}
        if len(entries) > CROWDED and path != self.directory and not earlier_results.is_for_results(path):
            self._crowded.add(path)
        self._measure(entries)
        # Folders for results are made first, so that data cannot use up the room for them.
        for entry in sorted(entries, key=lambda entry: (not earlier_results.is_for_results(entry.name), entry.name)):
            if entry.path in self.source:
                continue
            if entry.path in self.sizes:
                is_result = earlier_results.is_result(self.name(entry.path), names)
                (self.left_out if is_result and not self._is_needed(entry.path) else self.files).append(entry.path)
            elif os.path.isdir(entry.path):
                self._add_folder(entry.path, limit)
            else:
                self.links.append(entry.path)

    def _measure(self, entries: Iterable[os.DirEntry[str]]) -> None:
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.is_file():
                    self.sizes[entry.path] = entry.stat().st_size

    def _count(self) -> int:
        return len(self.folders) + len(self.files) + len(self.links)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def folders_above(path: str) -> list[str]:
    """The nearest comes first, and / last."""
    parent = os.path.dirname(path)
    return [] if parent == path else [parent, *folders_above(parent)]


def _unusual(entries: list[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    """Those whose kind is rare in their folder, as that of a cache is among images."""
    kinds = Counter(entry.name.rpartition(".")[2] for entry in entries)
    return [entry for entry in entries if kinds[entry.name.rpartition(".")[2]] <= CROWDED]


def _entries(folder: str, most: int | None) -> list[os.DirEntry[str]]:
    """Leaves out mirrors, and bytecode, which may be that of an edit."""
    with os.scandir(folder) as entries:
        return [
            entry
            for entry in itertools.islice(entries, most)
            if entry.name != "__pycache__" and not entry.name.startswith(layout.mirrors(""))
        ]
