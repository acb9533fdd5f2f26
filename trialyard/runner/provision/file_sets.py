"""Waits for a set of files to be in the cache, and puts them where they are needed."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from typing import Iterator

from trialyard.runner.protocol import FileSet
from trialyard.runner.provision.cache import Cache, Entry
from trialyard.runner.provision.progress import Progress

COPY_BYTES = 1 << 30  # A set up to this size is copied, so that trials can do with it whatever they like.
SMALL_BYTES = 16 << 10  # Of a larger set, only files below this size are. They include the lock files of databases.
POLL_S = 0.1


def is_whole(cache: Cache, files: FileSet) -> bool:
    return all(cache.has(digest, size) for digest, size in _objects(cache, files))


def await_files(cache: Cache, files: FileSet, what: str, progress: Progress) -> None:
    """Asks the manager for what is missing, which sends it in the order of the list."""
    done = 0
    for digest, size in _objects(cache, files):
        while not cache.has(digest, size):
            progress.ask_for(files)
            progress.count(f"receiving {what}", done + cache.arrived(digest), files["size"] + files["bytes"])
            time.sleep(POLL_S)
        done += size
    progress.has_got(files)


def place(cache: Cache, files: FileSet, folder: str) -> None:
    """Each file appears whole or not at all, so this may be cut short, repeated, or done by two at once."""
    copies_all, made = files["bytes"] <= COPY_BYTES, None
    scratch_name = f".partial-{os.urandom(8).hex()}"
    for entry in cache.entries(files["digest"]):
        target = os.path.normpath(os.path.join(folder, entry.path))
        parent = os.path.dirname(target) if entry.digest else target
        if parent != made:
            os.makedirs(made := parent, exist_ok=True)
        if entry.digest:
            is_copied = copies_all or entry.size < SMALL_BYTES or entry.is_executable
            _put(cache.path(entry.digest), entry, os.path.join(parent, scratch_name), target, is_copied)


def _put(source: str, entry: Entry, scratch: str, target: str, is_copied: bool) -> None:
    try:
        if is_copied or not _link(source, scratch):
            shutil.copyfile(source, scratch)
        if entry.is_executable:
            os.chmod(scratch, 0o755)
        os.replace(scratch, target)
    finally:
        with contextlib.suppress(FileNotFoundError):  # `replace` leaves it if both are links to one file.
            os.unlink(scratch)


def _link(source: str, target: str) -> bool:
    """A hard link needs both to be on one disk, which a pod and its volume are not."""
    for link in (os.link, os.symlink):
        with contextlib.suppress(OSError):
            link(source, target)
            return True
    return False


def _objects(cache: Cache, files: FileSet) -> Iterator[tuple[str, int]]:
    """The list comes first. It is opened only when the next item is asked for."""
    yield files["digest"], files["size"]
    yield from ((entry.digest, entry.size) for entry in cache.entries(files["digest"]) if entry.digest)
