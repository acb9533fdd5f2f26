"""Brings logs and output folders from a lease's workers into the experiment's folder."""

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from trialyard.services.base import Channel


class Fetcher:
    """Each call blocks, and can be repeated. A log goes on from what is there; a folder appears whole."""

    def __init__(self, folder: Path, connect: Callable[[int], Channel]) -> None:
        self._folder = folder
        self._connect = connect
        self._channels: dict[int, Channel] = {}

    def log(self, node: int, path: str) -> None:
        self._use(node, lambda channel: _copy(channel, path, self._folder / path))

    def output(self, stamp: str, path: str) -> None:
        if not (self._folder / stamp).exists():
            self._use(0, lambda channel: _copy_folder(channel, path, self._folder / path))
            open_to_fill(self._folder / stamp).close()

    def close(self) -> None:
        while self._channels:
            with contextlib.suppress(Exception):
                self._channels.popitem()[1].close()

    def _use(self, node: int, job: Callable[[Channel], None]) -> None:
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


def _copy_folder(channel: Channel, path: str, target: Path) -> None:
    partial = target.with_name(f"{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    for name in channel.files(path):
        if not name.startswith("/") and ".." not in PurePosixPath(name).parts:
            _copy(channel, f"{path}/{name}", partial / name)
    shutil.rmtree(target, ignore_errors=True)
    partial.rename(target)


def _copy(channel: Channel, path: str, target: Path) -> None:
    with open_to_fill(target) as file:
        file.seek(0, os.SEEK_END)
        while chunk := channel.read(path, file.tell()):
            file.write(chunk)
            file.flush()
