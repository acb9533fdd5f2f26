"""Starts TensorBoard for some trials' output folders. It has no port, and ends with the process that started it."""

import contextlib
import importlib.util
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trialyard.errors import InputError, TrialyardError
from trialyard.runner import layout
from trialyard.runner.code.working_folder import WorkingFolder
from trialyard.spec.records import Trial
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of

MAX_RUNNING = 4  # each takes a few hundred megabytes, so one more ends the oldest
START_S = 180
PATH = "tensorboard"  # A server shows each TensorBoard below this path, under its id.


@dataclass(frozen=True)
class TensorBoard:
    id: str
    folder: Path
    trials: list[Trial]
    outputs: list[Path]
    process: subprocess.Popen[bytes] = field(repr=False)
    channel: socket.socket = field(repr=False)  # It is the process's standard input.

    @property
    def path(self) -> str:
        return f"{PATH}/{self.id}"

    def connect(self) -> socket.socket:
        """A connection for one HTTP request. It has no address, so no other process can make one."""
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as undo:
            undo.enter_context(ours)
            socket.send_fds(self.channel, [b"."], [theirs.fileno()])
            undo.pop_all()
        return ours


_running: list[TensorBoard] = []
_starting = threading.Lock()


def installed() -> bool:
    return importlib.util.find_spec("tensorboard") is not None


def start(folder: Path, trials: Sequence[str]) -> TensorBoard:
    """Returns once it answers. `trials` are ids or numbers; a TensorBoard that shows the same ones is used again."""
    if not installed():
        raise InputError("TensorBoard is not installed. Install it with: pip install tensorboard")
    chosen = _with_events(folder, trials)
    with _starting:
        for board in running(folder):
            if [trial.id for trial in board.trials] == [trial.id for trial in chosen]:
                return board
        # Relative paths, as the folder's name may have the commas and colons that part this list.
        process, channel = _launch(folder, ",".join(run for trial in chosen for run in _runs(folder, trial)))
        outputs = [folder / layout.output(trial.id) for trial in chosen]
        board = TensorBoard(os.urandom(4).hex(), folder, chosen, outputs, process, channel)
        _running.append(board)
        for oldest in _running[:-MAX_RUNNING]:
            stop(oldest)
        return board


def running(folder: Path | None = None) -> list[TensorBoard]:
    return [board for board in list(_running) if folder in (None, board.folder) and board.process.poll() is None]


def find(board_id: str, folder: Path | None = None) -> TensorBoard | None:
    return next((board for board in running(folder) if board.id == board_id), None)


def stop(board: TensorBoard) -> None:
    _end(board.process, board.channel)
    _running[:] = [other for other in _running if other is not board]


def _with_events(folder: Path, names: Sequence[str]) -> list[Trial]:
    with Reader(folder) as store:
        trials, storage = {t.sequence: t for t in map(store.trial, names)}, spec_of(store).shared_storage
    # The manager links a trial's output to where it lies on shared storage.
    roots = [os.path.realpath(root) for root in (folder, storage and storage.local_mount_point) if root]
    found = []
    for _, trial in sorted(trials.items()):
        output = Path(os.path.realpath(folder / layout.output(trial.id)))
        if any(map(output.is_relative_to, roots)) and (any(output.rglob("*tfevents*")) or _live_runs(folder, trial)):
            found.append(trial)
    if not found:
        raise InputError(
            "These trials have no TensorBoard files here. A trial has to write them below $TRIALYARD_OUTPUT_DIR, "
            "or run with `isolate: true`. From other machines, `collect: all` brings them back."
        )
    return found


def _runs(folder: Path, trial: Trial) -> list[str]:
    return [f"trial-{trial.sequence}:{layout.output(trial.id)}", *_live_runs(folder, trial)]


def _live_runs(folder: Path, trial: Trial) -> list[str]:
    """What a local, isolated trial writes is in its working folder until it ends."""
    runs = set()
    with contextlib.suppress(OSError):
        for path, name in WorkingFolder(str(folder / layout.working(trial.id, 0))).written_so_far().items():
            label, place = (
                f"trial-{trial.sequence}/{os.path.dirname(name) or '.'}",
                Path(path).parent.relative_to(folder),
            )
            if "tfevents" in os.path.basename(name) and not {",", ":"} & set(f"{label}{place}"):
                runs.add(f"{label}:{place}")
    return sorted(runs)


def _launch(folder: Path, runs: str) -> tuple[subprocess.Popen[bytes], socket.socket]:
    channel, theirs = socket.socketpair()
    with tempfile.TemporaryFile() as errors:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "trialyard.analysis.tensorboard_process", str(folder), runs],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
        channel.settimeout(START_S)
        with contextlib.suppress(OSError):
            if channel.recv(1):  # It sends a byte when it is ready.
                return process, channel
        _end(process, channel)
        errors.seek(0)
        last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    raise TrialyardError(f"TensorBoard did not start: {last or f'it said nothing in {START_S} s'}")


def _end(process: subprocess.Popen[bytes], channel: socket.socket) -> None:
    process.kill()
    process.wait()
    channel.close()
