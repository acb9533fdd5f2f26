"""Logs and a trial's own files, streamed."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from trialyard.analysis.logs import open_inside
from trialyard.errors import InputError
from trialyard.runner import layout
from trialyard.spec.records import Trial

# A trial's two streams are kept together, so each of NNI's three names gives the whole log.
TRIAL_LOGS = ("stdout", "stderr", "trial.log")
# The first that exists. Only a custom algorithm has a log of its own.
MANAGER_LOGS = {"nnimanager.log": ["manager.log"], "dispatcher.log": ["log/dispatcher.log", "manager.out"]}
PIECE = 1 << 18


def trial_file(folder: Path, trial: Trial, name: str) -> Response:
    if name in TRIAL_LOGS:
        return _log(open_inside(folder, layout.log(trial.id, trial.attempts, 0)), f"{name} is empty.")
    if "\0" not in name and (file := open_inside(folder, f"{layout.output(trial.id)}/{name}")):
        return _streamed(file, "application/octet-stream")
    raise InputError(f"Trial {trial.id} has no file '{name}' in its output folder.")


def manager_log(folder: Path, name: str) -> Response:
    if name not in MANAGER_LOGS:
        raise HTTPException(404, f"The logs are {' and '.join(MANAGER_LOGS)}.")
    return _log(next(filter(None, (open_inside(folder, ours) for ours in MANAGER_LOGS[name])), None), "")


def _log(file: BinaryIO | None, if_empty: str) -> Response:
    if file and os.fstat(file.fileno()).st_size:
        return _streamed(file, "text/plain")
    with file or contextlib.nullcontext():
        return PlainTextResponse(if_empty)


def _streamed(file: BinaryIO, media_type: str) -> Response:
    """As far as it is written now. It has no Content-Length, as a log may be cut back while it is sent."""

    def pieces(left: int) -> Iterator[bytes]:
        with file:
            while piece := file.read(min(PIECE, left)):
                left -= len(piece)
                yield piece

    return StreamingResponse(pieces(os.fstat(file.fileno()).st_size), media_type=media_type)
