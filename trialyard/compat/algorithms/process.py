"""The manager's end of host/main.py.

A class runs in a process of its own, as under NNI. So its prints, its variables, its choice of GPUs and its
crashes stay there, and it may use another Python.
"""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trialyard.errors import InputError, TrialyardError
from trialyard.manager.trials.outcome import last_lines

PYTHON = "TRIALYARD_NNI_PYTHON"
LOG = "log/dispatcher.log"
EXIT_S = 5


class Crashed(TrialyardError):
    def __init__(self, who: str, details: str) -> None:
        super().__init__(f"{who} crashed. Mend it, then resume.\n{details}")
        self.details = details


def python() -> str:
    named = os.environ.get(PYTHON)
    found = shutil.which(os.path.expanduser(named)) if named else sys.executable
    if not found:
        raise InputError(f"{PYTHON} names {named}, which is no program. Point it at a Python, or unset it.")
    return os.path.abspath(found)


class Process:
    """Call it from one thread at a time. It ends with `close`, with this object, or with the manager."""

    def __init__(
        self, who: str, code: str | None, folder: Path | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        self.delivered: deque[tuple[Any, Any]] = deque()  # a tuner's proposals, as (id, parameters)
        self._who = who
        scratch = None if folder else tempfile.mkdtemp(prefix="trialyard-")
        root = Path(scratch or folder or "").absolute()
        self._log, checkpoints = root / LOG, root / "checkpoint"
        for one in (self._log.parent, checkpoints):
            one.mkdir(exist_ok=True)
        variables = {
            **os.environ,
            "SDK_PROCESS": "dispatcher",
            "NNI_CHECKPOINT_DIRECTORY": str(checkpoints),
            "NNI_LOG_DIRECTORY": str(self._log.parent),
            **(env or {}),
        }
        if path := os.environ.get("PYTHONPATH"):  # Relative entries would not hold in its working directory.
            variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, path.split(os.pathsep)))
        argv = [python(), "-u", str(Path(__file__).parent / "host" / "main.py"), *filter(None, [code])]
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._log.parent,
                env=variables,
                start_new_session=True,  # Ctrl-C is for the manager, which then ends it in order
            )
        self.close = weakref.finalize(self, _end, self._child, scratch)

    def call(self, method: str, *arguments: Any) -> Any:
        stdin, stdout = self._child.stdin, self._child.stdout
        assert stdin and stdout
        with contextlib.suppress(BrokenPipeError):
            stdin.write(json.dumps([method, *arguments]).encode() + b"\n")
            stdin.flush()
        # If it dies, a child of its own may still hold the pipe open.
        poller = select.poll()
        poller.register(stdout, select.POLLIN)
        while not poller.poll(500) and self._child.poll() is None:
            pass
        line = stdout.readline() if poller.poll(0) else b""
        reply: dict[str, Any] = json.loads(line) if line.endswith(b"\n") else {"error": self._death()}
        if "error" in reply:
            self.close()
            raise Crashed(self._who, reply["error"])
        self.delivered += [(number, json.loads(text)) for number, text in reply["delivered"]]
        return reply["result"]

    def kill(self) -> None:
        """From any thread."""
        if self.close.alive:
            _kill(self._child)

    def _death(self) -> str:
        code = self._child.wait()
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
        with self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 4000))
            tail = last_lines(log.read().decode(errors="replace"), 20)
        return "\n".join([*tail, f"Its process {how}."])


def _kill(child: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


def _end(child: "subprocess.Popen[bytes]", scratch: str | None) -> None:
    assert child.stdin and child.stdout
    with contextlib.suppress(OSError):
        child.stdin.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(EXIT_S)
    _kill(child)
    child.wait()
    child.stdout.close()
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
