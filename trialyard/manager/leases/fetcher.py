"""Brings logs and output folders from a lease's workers into the experiment's folder."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TypeVar

from trialyard import wording
from trialyard.errors import listed
from trialyard.services.base import Channel

T = TypeVar("T")


class Fetcher:
    """Each call blocks, and can be repeated. A log goes on from what is there; a folder appears whole."""

    def __init__(self, folder: Path, connect: Callable[[int], Channel]) -> None:
        self._folder = folder
        self._connect = connect
        self._channels: dict[int, Channel] = {}

    def log(self, node: int, path: str) -> None:
        self._use(node, lambda channel: _copy(channel, path, self._folder / path))

    def output(self, stamp: str, is_its_disk: bool, path: str) -> None:
        """Unless this `is_its_disk`, finding nothing does not show that the trial saved nothing."""
        if not (self._folder / stamp).exists():
            found = self._use(0, lambda channel: _copy_folder(channel, path, self._folder / path))
            if found or is_its_disk:
                open_to_fill(self._folder / stamp).close()

    def last_written(self, index: str, path: str) -> None:
        """What the trial that has just ended wrote beside the code."""
        self._use(0, lambda channel: _copy_written(channel, index, self._folder / path, "latest"))

    def written(self, notify: Callable[[str], None] | None, index_path: str, path: str) -> None:
        """What all trials have written beside the code. `notify` is told of it."""
        target = self._folder / path
        index = self._use(0, lambda channel: _copy_written(channel, index_path, target, "files"))
        if notify and index["files"]:
            notify(f"Trials wrote {listed(list(index['files']), 3)} beside the code. That has come back to {target}.")
        if notify and index["leftOut"]:
            key = wording.current().key("maxCodeSize")
            notify(
                f"Trials wrote more than {key} beside the code, so {listed(index['leftOut'], 3)} did not come "
                f"back. Have them save into $TRIALYARD_OUTPUT_DIR, or raise {key}."
            )

    def close(self) -> None:
        while self._channels:
            with contextlib.suppress(Exception):
                self._channels.popitem()[1].close()

    def _use(self, node: int, job: Callable[[Channel], T]) -> T:
        if node in self._channels:
            with contextlib.suppress(Exception):  # it may have dropped since it was last used
                return job(self._channels[node])
            self.close()
        self._channels[node] = self._connect(node)
        return job(self._channels[node])


def open_to_fill(path: Path) -> BinaryIO:
    """Neither emptied nor appended to: two who write the same bytes to the same places do no harm."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb")


def _copy_folder(channel: Channel, path: str, target: Path) -> bool:
    """False if it is empty. What an earlier attempt on another worker saved is then left in place."""
    names = list(filter(_stays_inside, channel.files(path)))
    if not names:
        return False
    partial = target.with_name(f"{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    for name in names:
        _copy(channel, f"{path}/{name}", partial / name)
    shutil.rmtree(target, ignore_errors=True)
    partial.rename(target)
    return True


def _copy_written(channel: Channel, index_path: str, target: Path, key: str) -> dict[str, Any]:
    """Copies the files that the index has under `key`, and returns the index. See runner/code/written.py."""
    content = b""
    while chunk := channel.read(index_path, len(content)):
        content += chunk
    index: dict[str, Any] = json.loads(content) if content else {"files": {}, "latest": [], "leftOut": []}
    partial = target.with_name(f"{target.name}.partial")
    for name in index[key]:
        path, (changed, size, source) = target / name, index["files"][name]
        if not _stays_inside(name) or (path.is_file() and path.stat().st_mtime_ns == changed):
            continue
        partial.unlink(missing_ok=True)
        _copy(channel, source, partial)
        if partial.stat().st_size >= size or not path.exists():  # else a running trial is writing it anew
            os.utime(partial, ns=(changed, changed))
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(path)
    partial.unlink(missing_ok=True)
    return index


def _stays_inside(name: str) -> bool:
    return not name.startswith("/") and ".." not in PurePosixPath(name).parts


def _copy(channel: Channel, path: str, target: Path) -> None:
    with open_to_fill(target) as file:
        file.seek(0, os.SEEK_END)
        while chunk := channel.read(path, file.tell()):
            file.write(chunk)
            file.flush()
