"""A stand-in for a code directory: copies of its source as it was, and links to everything else.

The folders above it are mirrored too, so that `../data` is found. A file that a trial creates gets a hard link in the
real directory, and so is there for good. For that, the mirror lies in a hidden folder of the directory.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from trialyard.runner import files, layout

# Programs cannot delete a folder through a link, and some do not search it. So small folders are mirrored file by file.
SMALL_FOLDER = 200
MAX_LINKS = 5000
MAX_FOLDERS = 2000  # Each is looked at several times a second.
BY_TRIALS = ".by-trials"  # The suffix for a trial's version of a file that the user has changed too.
_SOURCE = "source.json"  # The real path and the digest of each source file that the mirror has a copy of.
_TREE = "tree"


@dataclass
class _Folder:
    known: set[str] = field(default_factory=set)  # The names that were on either side at the last look.
    times: tuple[int, ...] = ()  # When either side had last changed, if that was well before the last look.


class Mirror:
    """`copy` has the source, of which `own` names what trials write themselves. Nothing is made before `refresh`."""

    def __init__(self, directory: str, copy: str, mirrors: str, own: set[str]) -> None:
        self._directory = directory
        self._copy = copy
        self._workspace = os.path.join(mirrors, os.path.basename(copy))
        self._tree = os.path.join(self._workspace, _TREE)  # The mirror of any path is that path below this folder.
        self._source = {f"{directory}/{name}" for name in files.below(copy) if name not in own}
        self._folders: dict[str, _Folder] = {}  # The mirrored folders, by their real paths.
        self._published: dict[str, int] = {}  # What trials have made: real paths, and their inodes.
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
        os.makedirs(self.path, exist_ok=True)
        os.chmod(self._workspace, 0o700)
        Path(self._workspace).with_name(".gitignore").write_text("*\n")
        for path in self._source:
            os.makedirs(os.path.dirname(self._tree + path), exist_ok=True)
            shutil.copy(self._copy + path[len(self._directory) :], self._tree + path)
        digests = {path: _digest(self._tree + path) for path in self._source}
        Path(self._workspace, _SOURCE).write_text(json.dumps(digests))
        for parent, folders, names in os.walk(self._tree):
            self._folders[parent[len(self._tree) :] or "/"] = _Folder({*folders, *names})

    def _compare(self, path: str, folder: _Folder) -> None:
        mirrored = self._tree + path
        times = tuple(os.stat(side).st_mtime_ns for side in (path, mirrored))
        if times == folder.times:
            return
        folder.times = times if time.time_ns() - max(times) > 2e9 else ()
        real, own = _entries(path), _entries(mirrored)
        known, folder.known = folder.known, {*real, *own}
        for name in sorted(folder.known):
            original, stand_in = os.path.join(path, name), os.path.join(mirrored, name)
            with contextlib.suppress(OSError):
                if name not in own and name not in known:
                    self._add(original, stand_in)
                elif name not in own and self._withdraw(original):
                    folder.known.remove(name)
                elif name not in real and _points_to(stand_in, original):  # The original has been deleted.
                    os.unlink(stand_in)
                    folder.known.remove(name)
                elif name in own and original not in self._source and self._is_new(own[name], original, known):
                    self._publish(own[name], original)

    def _add(self, original: str, stand_in: str) -> None:
        """Gives the mirror something that is in the real directory."""
        if self._is_small_folder(original):
            os.mkdir(stand_in)
            self._compare(original, self._folders.setdefault(original, _Folder()))
        else:
            os.symlink(original, stand_in)
            self._links += original.startswith(self._directory + "/")

    def _is_small_folder(self, path: str) -> bool:
        if not path.startswith(self._directory + "/") or self._links > MAX_LINKS or len(self._folders) > MAX_FOLDERS:
            return False
        if os.path.basename(path) == ".git" or os.path.islink(path) or not os.path.isdir(path):
            return False
        names = os.listdir(path)
        return len(names) <= SMALL_FOLDER and "pyvenv.cfg" not in names and "experiment.sqlite" not in names

    def _is_new(self, entry: os.DirEntry[str], original: str, known: set[str]) -> bool:
        """Whether a trial has made it since the last look, perhaps in the place of a link or an earlier file."""
        if entry.is_file(follow_symlinks=False):
            return entry.inode() != self._published.get(original)
        if entry.is_symlink():
            return entry.name not in known and not _points_to(entry.path, original)
        return original not in self._folders and original not in self._published

    def _publish(self, entry: os.DirEntry[str], original: str) -> None:
        """Gives the real directory something that a trial has made."""
        if entry.is_dir(follow_symlinks=False) and len(self._folders) <= MAX_FOLDERS:
            if not os.path.isdir(original):
                os.mkdir(original)
                self._published[original] = os.lstat(original).st_ino
            self._compare(original, self._folders.setdefault(original, _Folder(set(os.listdir(original)))))
            return
        self._published[original] = entry.inode()
        scratch = f"{original}.{os.getpid()}.link"
        try:
            os.link(entry.path, scratch, follow_symlinks=False)
            os.replace(scratch, original)
        except OSError:  # It is a folder, or on another disk. `dissolve` moves it.
            os.symlink(entry.path, original)

    def _withdraw(self, original: str) -> bool:
        """Follows a deletion in the mirror, if trials had made the file. Returns whether the original is gone."""
        made = [path for path in self._published if path == original or path.startswith(original + "/")]
        for path in sorted(made, reverse=True):
            inode = self._published.pop(path)
            self._folders.pop(path, None)
            with contextlib.suppress(OSError):
                if _points_to(path, self._tree + path) or os.lstat(path).st_ino == inode:
                    (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
        return not os.path.lexists(original)


def dissolve(mirrors: str) -> None:
    """Removes a runner's mirrors, once its trials have ended. Raises OSError, and can then be repeated."""
    try:
        lock = os.open(mirrors, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return
    try:
        with contextlib.suppress(OSError):  # The runner and a manager may both come to do it.
            fcntl.flock(lock, fcntl.LOCK_EX)
        for listing in Path(mirrors).glob(f"*/{_SOURCE}"):
            _move_back(str(listing.with_name(_TREE)), "/", json.loads(listing.read_text()))
        shutil.rmtree(mirrors, ignore_errors=True)
    finally:
        os.close(lock)


def _move_back(mirrored: str, path: str, source: dict[str, str]) -> None:
    """What trials have made and the real directory lacks. It replaces neither a newer file nor an edit."""
    for name, entry in _entries(mirrored).items():
        original = os.path.join(path, name)
        if _points_to(entry.path, original) or (original in source and _digest(entry.path) == source[original]):
            continue
        if original in source:  # A trial has changed it, and the user may have too.
            original += "" if _digest(original) == source[original] else BY_TRIALS
        elif _points_to(original, entry.path):
            os.unlink(original)
        elif entry.is_dir(follow_symlinks=False):
            _move_back(entry.path, original, source)
            continue
        elif os.path.lexists(original) and os.lstat(original).st_mtime_ns >= os.lstat(entry.path).st_mtime_ns:
            continue
        os.makedirs(path, exist_ok=True)
        shutil.move(entry.path, original)


def _entries(folder: str) -> dict[str, os.DirEntry[str]]:
    """Leaves out mirrors and bytecode. The bytecode of the edited source must not be taken for that of the copy."""
    with os.scandir(folder) as entries:
        return {
            entry.name: entry
            for entry in entries
            if entry.name != "__pycache__" and not entry.name.startswith(layout.mirrors(""))
        }


def _digest(path: str) -> str | None:
    with contextlib.suppress(OSError):
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return None


def _points_to(link: str, target: str) -> bool:
    return os.path.islink(link) and os.path.normpath(os.readlink(link)) == os.path.normpath(target)
