"""The manager's end of the driver: starts it, bounds each call, and replaces it when it dies or hangs."""

import contextlib
import importlib.util
import itertools
import os
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from multiprocessing import Pipe
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import trialyard
from trialyard.errors import InputError
from trialyard.services import calls
from trialyard.services.base import ServiceError
from trialyard.services.ray import explanations
from trialyard.spec.secrets import MASK
from trialyard.spec.values import format_duration

CONNECT_S = 90.0  # How long the driver may take to start and to join the cluster.
PATIENCE_S = 30.0  # How long a head that has worked before may be away until a call counts as failed.
CLIENT_PORT = 10001
_SERVE = "import sys; sys.path.append(sys.argv[2]); from trialyard.services.ray.driver import serve; serve()"


class _NoAnswer(ServiceError):
    """The driver has not answered in time."""


def require_ray() -> None:
    if importlib.util.find_spec("ray") is None:
        raise InputError("Ray is not installed. Install the cluster's version of it: pip install 'ray[default]==X.Y.Z'")


class Cluster:
    """One namespace of one cluster. Its calls are the methods of Driver, and may come from several threads."""

    def __init__(self, address: str, namespace: str, token: str | None) -> None:
        self.address = address
        self.version: str | None = None  # Ray's version, once the cluster has been reached.
        self._namespace = namespace
        self._token = token
        self._lock = threading.Lock()
        self._process: _Process | None = None
        self._joined: Future[_Process] | None = None
        self._closed = False

    def call(self, step: str, *arguments: Any, wait_s: float = 0) -> Any:
        """`wait_s` is how long the call may take by design. A cluster that has never answered is not waited for."""
        patience_s = PATIENCE_S if self.version else 0
        return calls.call(step, lambda: self.call_once(step, *arguments, wait_s=wait_s), patience_s=patience_s)

    def call_once(self, method: str, *arguments: Any, wait_s: float = 0) -> Any:
        return self.join().ask(method, arguments, wait_s + calls.TIMEOUT_S)

    def join(self) -> "_Process":
        """Starts the driver if there is none. Threads that call during one try share its outcome."""
        with self._lock:
            joined = self._joined
            first = joined is None or (joined.done() and bool(joined.exception() or joined.result().ended))
            if first or joined is None:
                joined = self._joined = Future()
        if first:
            try:
                joined.set_result(self._start())
            except BaseException as error:
                joined.set_exception(error)
        return joined.result()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._process:
            self._process.kill()

    def _start(self) -> "_Process":
        require_ray()
        if not self._closed:
            self._check_port()
        with self._lock:
            if self._closed:
                raise ServiceError("the connection was closed.")
            process = self._process = _Process(self.address, self._token)
        try:
            # Asked again, `auto` might lead to another cluster, where our actors would seem to be gone.
            self.version, self.address = process.ask("connect", (self.address, self._namespace), CONNECT_S)
        except ServiceError as error:
            # Each further try at an address that has never answered would take as long again.
            error.permanent |= isinstance(error, _NoAnswer) and self.version is None
            process.kill()
            raise
        return process

    def _check_port(self) -> None:
        """Ray itself would try a dead address for minutes."""
        if self.address != "auto":
            url = urlsplit(f"//{self.address.removeprefix('ray://')}")
            try:
                socket.create_connection((url.hostname, url.port or CLIENT_PORT), calls.TIMEOUT_S).close()
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", None) or str(error)
                raise ServiceError(explanations.why_unreachable(self.address, reason), transient=True) from None


class _Process:
    def __init__(self, address: str, token: str | None) -> None:
        self.ended = False
        self._address = address
        self._token = token
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[tuple[Any, Any]]] = {}
        self._sending = threading.Lock()
        self._pipe, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        env = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        env["RAY_ENABLE_AUTO_CONNECT"] = "0"  # Otherwise a call without a connection would start a cluster.
        if token:
            env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        if "RAY_AUTH_TOKEN_PATH" in env:
            env["RAY_AUTH_TOKEN_PATH"] = os.path.abspath(env["RAY_AUTH_TOKEN_PATH"])
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE, str(theirs.fileno()), str(Path(trialyard.__file__).parents[1])],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=env,
                cwd="/",  # Ray puts a driver's folder on its actors' import path
                start_new_session=True,  # Ctrl-C is for the manager, which needs the driver to clear up
            )
        threading.Thread(target=self._listen, name="ray-driver", daemon=True).start()

    def ask(self, method: str, arguments: tuple[Any, ...], timeout_s: float) -> Any:
        number = next(self._numbers)
        reply = self._waiting[number] = Future()
        try:
            if self.ended:
                problem = explanations.why_unreachable(self._address, "the connection was closed")
                raise ServiceError(problem, transient=True)
            with self._sending, contextlib.suppress(OSError):  # If the driver has died, `_listen` reports it.
                self._pipe.send((number, method, arguments))
            result, failure = reply.result(timeout_s)
        except TimeoutError:
            self.kill()  # Otherwise the call might still take effect later.
            silence = f"no answer within {format_duration(timeout_s)}"
            raise _NoAnswer(explanations.why_unreachable(self._address, silence), transient=True) from None
        finally:
            del self._waiting[number]
        if failure:
            kinds, text = failure
            raise explanations.error_for(kinds, text.replace(self._token, MASK) if self._token else text, self._address)
        return result

    def kill(self) -> None:
        self.ended = True
        self._child.kill()
        self._child.wait()

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, result, failure = self._pipe.recv()
                if reply := self._waiting.get(number):
                    reply.set_result((result, failure))
        self.kill()
        with self._log, self._sending, self._pipe:
            self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 20_000))
            last_words = self._log.read().decode(errors="replace")
        for reply in list(self._waiting.values()):
            if not reply.done():
                reply.set_result((None, ([explanations.DRIVER_DIED], last_words)))
