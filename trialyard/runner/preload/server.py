"""The fork server, under the trial's own interpreter: imports some modules once, then forks a child for each trial.

It forks twice, so that the runner adopts the child. A running trial then owes the server nothing.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import importlib
import os
import signal
import socket
import sys
import time
import traceback
import types
from typing import Any, NoReturn

from trialyard.runner.preload import wire
from trialyard.runner.preload.child import ServerState
from trialyard.runner.preload.safety import ImportWatch, Unsafe


def main(bundle: str) -> NoReturn:
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    ctypes.CDLL(None).prctl(1, signal.SIGKILL, 0, 0, 0)  # PR_SET_PDEATHSIG: an import that hangs ends with the runner.
    server = os.getpid()

    def answer_and_exit(message: dict[str, Any]) -> NoReturn:
        if os.getpid() == server:
            atexit._run_exitfuncs()  # No child will clear up after the imports.
            wire.send(channel, message)
        os._exit(0)

    try:
        request, _ = wire.receive(channel)
        _look_fresh(request["kind"], request["target"])
        state = ServerState(request)
        watch = ImportWatch(lambda why: answer_and_exit({"unsafe": why}), strict=request["survey"])
        with watch, state.seeds:
            seconds = _import(request["modules"], request["survey"])
        _flush()
        watch.check(request["target"] if request["kind"] == "script" else None)
        if state.folder:
            state.folder.check(watch.files)
        if request["survey"]:
            answer_and_exit({"seconds": seconds})
        state.record(watch.files, watch.argv)
        gc.freeze()  # Otherwise each child's collections would write to every page, and so copy it.
        wire.send(channel, {"reads": watch.reads})
        child = _serve(channel)
    except Unsafe as error:
        answer_and_exit({"unsafe": str(error)})
    except (EOFError, ConnectionError):
        os._exit(0)
    state.become_trial(*child)


def _look_fresh(kind: str, target: str) -> None:
    """Puts the interpreter into the state that it would have just before it ran the trial's program."""
    del sys.path[0]  # The entry file put the bundle there.
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = {"-c": "", "-m": os.getcwd()}.get(kind, os.path.dirname(os.path.realpath(target)))
    sys.argv = [target if kind == "script" else kind]
    sys.meta_path[:] = [finder for finder in sys.meta_path if getattr(finder, "__module__", "") != "trialyard"]
    for name in [name for name in sys.modules if name.partition(".")[0] == "trialyard"]:
        del sys.modules[name]
    sys.modules["__main__"] = types.ModuleType("__main__")


def _import(names: list[str], survey: bool) -> dict[str, float]:
    """The seconds that each took. A survey's names are guesses."""
    seconds = {}
    for name in names:
        began = time.monotonic()
        try:
            importlib.import_module(name)
        except BaseException as error:
            if not (survey and isinstance(error, ImportError)):
                last = traceback.format_exception_only(type(error), error)[-1].strip()[:300]
                raise Unsafe(f"importing {name} failed: {last}") from None
        else:
            seconds[name] = time.monotonic() - began
    return seconds


def _flush() -> None:
    """What the imports printed goes to the runner once, which puts it at the top of every log."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    ctypes.CDLL(None).fflush(None)


def _serve(channel: socket.socket) -> tuple[socket.socket, int]:
    """Returns only in a child: its own channel to the runner, and the process that is about to orphan it."""
    while True:
        _, (fd,) = wire.receive(channel)
        intermediate = os.fork()
        if not intermediate:
            intermediate = os.getpid()
            try:
                if os.fork():
                    os._exit(0)
            except OSError:
                os._exit(1)
            channel.close()
            return socket.socket(fileno=fd), intermediate
        os.close(fd)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(intermediate, 0)
