"""Requests to a running manager are files in its folder. So it needs no port, and whoever may write there may ask."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trialyard import permissions
from trialyard.errors import TrialyardError
from trialyard.store import lock

ANSWER_S = 60


def ask(folder: Path, request: dict[str, Any]) -> dict[str, Any] | None:
    """The manager's answer, or None if it went away without giving one."""
    path = folder / lock.REQUESTS / f"{time.time_ns()}-{os.urandom(4).hex()}.request"
    reply = path.with_suffix(".answer")
    deadline = time.monotonic() + ANSWER_S
    try:
        path.parent.mkdir(exist_ok=True)
        permissions.share_with_parent(path.parent)
        _write(path, request)
        while lock.is_held(folder) and path.exists() and not reply.exists():
            if time.monotonic() > deadline:
                raise TrialyardError(
                    f"The manager ({lock.holder(folder)}) does not answer. If it is suspended, continue it; "
                    "or kill it, which is safe, and try again."
                )
            time.sleep(0.02)
        return dict(json.loads(reply.read_bytes()))
    except FileNotFoundError:
        return None
    finally:
        path.unlink(missing_ok=True)
        reply.unlink(missing_ok=True)


def waiting(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The requests that have not been answered, oldest first."""
    try:
        names = sorted(name for name in os.listdir(folder / lock.REQUESTS) if name.endswith(".request"))
    except (FileNotFoundError, PermissionError):  # Another member of a team may be about to share it.
        return
    for path in (folder / lock.REQUESTS / name for name in names):
        try:
            request = json.loads(path.read_bytes())
        except (OSError, ValueError):
            continue
        yield path, request


def answer(path: Path, content: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):
        _write(path.with_suffix(".answer"), content)
    path.unlink(missing_ok=True)


def _write(path: Path, content: dict[str, Any]) -> None:
    scratch = path.with_suffix(f"{path.suffix}-new")
    scratch.write_text(json.dumps(content))
    permissions.share_with_parent(scratch)
    scratch.rename(path)
