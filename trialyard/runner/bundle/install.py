"""Writes the runner's bundle on a worker. It is sent ahead of the rest, so it imports nothing of ours."""

from __future__ import annotations

import os
import shutil
import tempfile
from typing import Callable


def install(folder: str, files: dict[str, str], finish: Callable[[str], None] = lambda _: None) -> None:
    """`folder` is named after the content, so one that exists is right. `finish` may add to it before it appears."""
    if os.path.isdir(folder):
        return
    os.makedirs(os.path.dirname(folder), mode=0o700, exist_ok=True)
    scratch = tempfile.mkdtemp(dir=os.path.dirname(folder), prefix=".partial-")
    try:
        for name, text in files.items():
            path = os.path.join(scratch, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "w", encoding="utf-8") as file:
                file.write(text)
            if text.startswith("#!"):
                os.chmod(path, 0o755)
        finish(scratch)
        os.rename(scratch, folder)
    except OSError:
        shutil.rmtree(scratch, ignore_errors=True)
        if not os.path.isdir(folder):
            raise
