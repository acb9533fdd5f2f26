"""What each isolated trial's working folder is made from: the code directory as the runner first saw it."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import re
import shutil
import sys
from typing import Callable

from trialyard.runner.code.survey import CROWDED, SMALL_BYTES, Survey, folders_above, is_within
from trialyard.runner.code.write_guard import WriteGuard
from trialyard.runner.protocol import Isolate

LARGE_BYTES = 100 << 20  # The user is told if each trial needs so much room for a copy or a download.
_FICLONE = 0x40049409  # Linux's request for a reflink.


class Template:
    """`spelling` is the code directory's path as it was given, and `root` the runner's.

    Small files are read at once, and held in memory. So a later edit changes nothing, and no further copy is stored.
    """

    def __init__(self, spelling: str, settings: Isolate, root: str, guard: WriteGuard, say: Callable[[str], None]):
        self.directory = os.path.realpath(spelling)
        self.survey = survey = Survey(self.directory, settings, root)
        self.always_copied: set[str] = set()  # The files that trials write to in a way that a link cannot serve.
        self._guard = guard
        self._say = say
        self._private = set(settings["private"])
        # Code that was sent lies in the runner's root, and nothing above that is the user's.
        self._base = survey.root if survey.is_sent else ""
        if survey.is_sent:  # PBT's trials reach each other's checkpoints as ../checkpoint.
            os.makedirs(os.path.join(root, "checkpoint"), exist_ok=True)
        self.left_out = sorted(map(survey.name, survey.left_out))
        self._shared = {path: _changed_at(path) for path in survey.too_large}

        self._small: dict[str, tuple[bytes, os.stat_result]] = {}
        originals = {path: path for path in survey.small_files() if path not in self._private}
        for path, original in {**originals, **survey.source}.items():
            with contextlib.suppress(OSError), open(original, "rb") as file:
                self._small[path] = file.read(), os.fstat(file.fileno())
        # The largest come first, as only so many can be guarded.
        self.linked_files = sorted(set(survey.files) - self._small.keys(), key=lambda path: -survey.sizes[path])
        above = [folder for folder in folders_above(self.directory) if is_within(folder, self._base)]
        self._folders = sorted({*above, *survey.folders, *self._source_folders()})
        placed = {*self._folders, *survey.files, *survey.links, *survey.left_out}
        self._links = survey.links + [path for folder in above for path in _some_entries(folder) if path not in placed]
        self._path_pattern = self._compile_paths(spelling)
        self._spelling_out = {path for path in survey.source if self._spells_directory(self._small.get(path))}
        self._guard_linked_folders()

    def stand_in(self, top: str, path: str) -> str:
        """Where a path of the user's is for the trial whose folders are below `top`."""
        return top + path[len(self._base) :]

    def fill(self, top: str, in_container: bool = False) -> list[str]:
        """Makes the folders, copies and links below `top`, and gives the paths of the copies."""
        os.makedirs(top, mode=0o700, exist_ok=True)
        for folder in self._folders:
            with contextlib.suppress(FileExistsError):
                os.mkdir(self.stand_in(top, folder))
        for path in self._links:
            os.symlink(path, self.stand_in(top, path))
        for path, (content, status) in self._small.items():
            if path in self._spelling_out:
                content = os.fsencode(self.redirect(os.fsdecode(content), top))
            _write(self.stand_in(top, path), content, status)
        copied = [path for path in self.linked_files if self._link_or_copy(path, top, in_container)]
        return [self.stand_in(top, path) for path in [*self._small, *copied]]

    def redirect(self, text: str, top: str) -> str:
        """Puts the working folder's path in place of the directory's. Raises ValueError if that would need quotes."""
        cwd = self.stand_in(top, self.directory)
        redirected, count = self._path_pattern.subn(lambda _: cwd, text)
        if count and (special := set(re.findall(r"[^\w@%+=:,./-]", cwd)) - set(self.directory)):
            raise ValueError(
                f"its command or code spells out {self.directory}, and the path of its working folder cannot stand "
                f"there because of the {min(special)!r} in {top}. Use relative paths"
            )
        return redirected

    def changed_shared_folders(self) -> list[str]:
        """Those that are linked as a whole for their size, and have gained or lost an entry."""
        changed = [path for path, before in self._shared.items() if _changed_at(path) != before]
        return [self.survey.name(path) for path in changed if not self.survey.is_declared(path)]

    def _link_or_copy(self, path: str, top: str, in_container: bool) -> bool:
        """Returns whether it made a copy. A container cannot follow a guarded link, which leads through /proc."""
        stand_in = self.stand_in(top, path)
        if path not in self.always_copied and not in_container and (guarded := self._guard.guard(path)):
            os.symlink(guarded, stand_in)
            return False
        size = self.survey.sizes[path]
        if path not in self.always_copied:
            is_bulk_data = self.survey.is_data(path) and (size > SMALL_BYTES or self.survey.is_crowded(path))
            may_copy = path not in self._private and os.access(path, os.R_OK | os.W_OK)
            if may_copy and size > SMALL_BYTES and _reflink(path, stand_in):
                return True
            if is_bulk_data or not may_copy:
                os.symlink(path, stand_in)
                return False
            if size > LARGE_BYTES:
                name = self.survey.name(path)
                self._say(
                    f"Each trial gets a copy of {name}, to keep it safe. If they only read it, list it under `data`."
                )
        with contextlib.suppress(FileNotFoundError):  # The user has deleted it.
            copy(path, stand_in)
        return os.path.exists(stand_in)

    def _source_folders(self) -> set[str]:
        """These are there even if the user has deleted them since the source was kept."""
        return {one for path in self.survey.source for one in folders_above(path) if is_within(one, self.directory)}

    def _guard_linked_folders(self) -> None:
        """Large files that the survey saw in a folder that is linked as a whole."""
        survey, linked = self.survey, set(self.survey.links)
        large = [path for path, size in survey.sizes.items() if size > SMALL_BYTES and not survey.is_declared(path)]
        large = [path for path in large if not linked.isdisjoint(folders_above(path))]
        for path in sorted(large, key=lambda path: path.count("/"))[:CROWDED]:
            self._guard.guard(path)

    def _compile_paths(self, spelling: str) -> re.Pattern[str]:
        """Matches the directory's path, unless it goes on into what is only linked, such as a virtual environment."""
        spellings = {os.path.normpath(spelling), self.directory}
        home = os.path.expanduser("~")
        for path in [path for path in spellings if path.startswith(home + "/")]:
            spellings |= {start + path[len(home) :] for start in ("~", "$HOME", "${HOME}")}
        whole = [*self.survey.links, self.survey.root]
        linked = [path[len(self.directory) :] for path in whole if path.startswith(self.directory + "/")]
        into_link = "".join(rf"(?!{re.escape(name)}(?![\w.-]))" for name in linked)
        return re.compile(rf"(?<![\w./}}-])(?:{'|'.join(map(re.escape, spellings))})(?![\w.-]){into_link}")

    def _spells_directory(self, small: tuple[bytes, os.stat_result] | None) -> bool:
        """A path as short as /data may be just a piece of another, as in `root + "/data"`."""
        if small is None or b"\0" in small[0] or self.directory.count("/") < 2:
            return False
        text = os.fsdecode(small[0])
        return os.path.basename(self.directory) in text and bool(self._path_pattern.search(text))


def copy(path: str, target: str) -> None:
    if not _reflink(path, target):
        shutil.copy2(path, target)


def _reflink(path: str, target: str) -> bool:
    """Makes a copy that takes neither time nor room, where the file system can: APFS, Btrfs, XFS and ZFS."""
    if sys.platform == "darwin":
        import ctypes

        return bool(ctypes.CDLL(None).clonefile(os.fsencode(path), os.fsencode(target), 0) == 0)
    try:
        with open(path, "rb") as original, open(target, "xb") as file:
            fcntl.ioctl(file, _FICLONE, original.fileno())
        shutil.copystat(path, target)
    except OSError:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(target)
        return False
    return True


def _write(path: str, content: bytes, like: os.stat_result) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, like.st_mode & 0o777), "wb") as file:
        file.write(content)
    os.utime(path, ns=(like.st_atime_ns, like.st_mtime_ns))


def _changed_at(folder: str) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(folder).st_mtime_ns
    return None


def _some_entries(folder: str) -> list[str]:
    """Of a folder above the directory. One as crowded as /tmp is not listed: the survey has what the code names."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        paths = [entry.path for entry in itertools.islice(entries, CROWDED + 1)]
        if len(paths) <= CROWDED:
            return paths
    return [path for path in (os.path.join(folder, name) for name in (".git", "checkpoint")) if os.path.exists(path)]
