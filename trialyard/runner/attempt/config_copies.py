"""Writes an attempt's copies of config files, for `{{config:FILE}}`.

A config file may name others by paths relative to itself, as `_base_: ../base.yaml` does. So while the attempt runs,
each folder above the copy has links to what is in the same folder above the original.
"""

from __future__ import annotations

import contextlib
import os
from typing import Iterable

from trialyard.runner.protocol import ConfigCopy

MAX_LINKED_FILES = 1000  # A folder with more holds data, and only the folders in it are linked.


def write(folder: str, copy: ConfigCopy) -> None:
    """`folder` is the attempt's."""
    path = os.path.join(folder, copy["copy"])
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(copy["text"].encode(copy["encoding"]))


def link_neighbours(folder: str, cwd: str, copy: ConfigCopy) -> list[str]:
    """Gives the links that it has made."""
    ours, theirs = os.path.join(folder, copy["copy"]), os.path.abspath(os.path.join(cwd, copy["file"]))
    links = []
    for _ in range(copy["copy"].count("/")):
        ours, theirs = os.path.dirname(ours), os.path.dirname(theirs)
        for name in _neighbours(theirs):
            with contextlib.suppress(OSError):  # The name is on the way to the copy, or the disk cannot have links.
                os.symlink(os.path.join(theirs, name), os.path.join(ours, name))
                links.append(os.path.join(ours, name))
    return links


def remove(links: Iterable[str]) -> None:
    for link in links:
        if os.path.islink(link):
            with contextlib.suppress(OSError):
                os.unlink(link)


def _neighbours(folder: str) -> list[str]:
    try:
        entries = list(os.scandir(folder))
        return [entry.name for entry in entries if len(entries) <= MAX_LINKED_FILES or entry.is_dir()]
    except OSError:  # The folder was not sent with the code.
        return []
