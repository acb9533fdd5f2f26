"""The manager's side of the mirror: it starts the process, passes on what that says, and ends it.

MLflow takes seconds to import, and its calls may hang. So the manager never imports it, and `main.py` runs apart.
"""

import contextlib
import importlib.util
import json
import os
import selectors
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from trialyard import wording
from trialyard.errors import InputError, explain
from trialyard.manager.events import Notice
from trialyard.manager.log import log
from trialyard.manager.runtime import Runtime
from trialyard.spec.experiment import Spec
from trialyard.spec.secrets import known_secrets
from trialyard.spec.values import format_duration

REQUEST_TIMEOUT_S = 10
SILENT_WAIT_S = 2
DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
FORCED_VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    # A request that timed out may have arrived, and sending it again could create a run twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    # Otherwise MLflow makes one more request for each run, to print its link.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def check(spec: Spec) -> None:
    """Refuses, before the run, what would keep every trial from being sent. It contacts nothing."""
    if not spec.mlflow:
        return
    if not _is_installed("mlflow"):
        raise InputError("it needs MLflow's client. Install it: pip install 'mlflow-skinny>=2.14'", ("mlflow",))
    try:
        address = spec.mlflow.address()
    except InputError as error:
        raise InputError(error.message, ("mlflow", "uri")) from None
    if not _is_address(address):
        examples = "http://localhost:5000, sqlite:///mlflow.db or databricks"
        raise InputError(f"expected an address such as {examples}.", ("mlflow", "uri"))
    if address.startswith(DATABASES) and not all(map(_is_installed, ("sqlalchemy", "alembic"))):
        raise InputError(
            "a database needs more than MLflow's client. Install it: pip install mlflow", ("mlflow", "uri")
        )


def _is_installed(package: str) -> bool:
    found = importlib.util.find_spec(package)
    return bool(found and found.origin)  # A mere folder of that name has no origin.


def _is_address(address: str) -> bool:
    """MLflow takes whatever has no scheme for a folder, so `localhost:5000` would never reach that server."""
    try:
        parts = urlsplit(address)
        if parts.scheme in ("http", "https"):
            return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return "://" in address or address.startswith(("/", "./", "../", "file:", "arn:", "databricks"))


class MirrorProcess:
    """Runs while it is entered, if the spec has `mlflow`. Nothing that goes wrong with it is raised."""

    def __init__(self, spec: Spec, folder: Path, notice: Callable[[str], None]) -> None:
        self._spec = spec
        self._folder = folder
        self._notice = notice
        self._process: subprocess.Popen[bytes] | None = None
        self._unfinished_line = b""

    def __enter__(self) -> Self:
        if self._spec.mlflow:
            try:
                check(self._spec)
                self._start(self._spec.mlflow.address())
            except (InputError, OSError) as error:
                self._say(f"Nothing is sent to MLflow: {explain(error)}")
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()

    def relay_to(self, runtime: Runtime) -> None:
        """Turns each line of the process into a notice in the manager's loop."""
        if not (self._process and self._process.stdout):
            return
        output = self._process.stdout.fileno()

        def relay() -> None:
            lines = self._read_lines(output)
            if lines is None:
                runtime.unwatch(output)
            for line in lines or ():
                runtime.post(Notice(line))

        runtime.watch(output, relay)

    def finish(self, may_wait: bool = True) -> None:
        """Waits until all is sent, a request fails, `mlflow.timeLimit` has passed, or the user presses Ctrl-C."""
        if not (self._process and self._spec.mlflow):
            return
        self._tell("finish")
        limit_s, settings = self._spec.mlflow.time_limit if may_wait else 0, {}
        with contextlib.suppress(KeyboardInterrupt):
            has_exited = self._relay_until_exit(min(limit_s, SILENT_WAIT_S))
            if not has_exited and limit_s > SILENT_WAIT_S:
                self._notice(f"Sending to MLflow, for at most {format_duration(limit_s)}. Ctrl-C leaves it for later.")
                has_exited = self._relay_until_exit(limit_s - SILENT_WAIT_S)
            if has_exited and self._process.wait() == 0:
                return
            if may_wait and not has_exited:
                settings = {"mlflow.timeLimit": "1h"}
        resume = wording.current().command("resume", self._folder.name, settings)
        self._say(f"MLflow may lack some results. They are sent at the next: {resume}")

    def _start(self, address: str) -> None:
        code = self._spec.trial_code_directory
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "trialyard.manager.tracking.main", str(self._folder.absolute())],
            # A relative path in the address then means the same place at every resume.
            cwd=code if os.path.isdir(code) else self._folder,
            env={"MLFLOW_HTTP_REQUEST_TIMEOUT": str(REQUEST_TIMEOUT_S), **os.environ, **FORCED_VARIABLES},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the manager, whose last results are still to be sent.
        )
        self._tell(json.dumps(address))  # It may hold a password, so it is no argument.

    def _tell(self, line: str) -> None:
        assert self._process and self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())

    def _relay_until_exit(self, limit_s: float) -> bool:
        """False if the time ran out first."""
        assert self._process and self._process.stdout
        output, deadline = self._process.stdout.fileno(), time.monotonic() + limit_s
        with selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            while selector.select(max(0, deadline - time.monotonic())):
                lines = self._read_lines(output)
                if lines is None:
                    return True
                for line in lines:
                    self._say(line)
        return False

    def _read_lines(self, output: int) -> list[str] | None:
        """The whole lines that have come, with secrets masked. None means that the process has ended."""
        data = os.read(output, 1 << 16)
        if not data:
            return None
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        secrets = known_secrets(self._spec)
        return [secrets.quoted(line.decode(errors="replace"))[:1000] for line in lines]

    def _say(self, text: str) -> None:
        log(self._folder, text)
        self._notice(text)


def catch_up(spec: Spec, folder: Path, notice: Callable[[str], None]) -> None:
    """Sends what has changed in an experiment that has no manager."""
    with MirrorProcess(spec, folder, notice) as mirror:
        mirror.finish()
