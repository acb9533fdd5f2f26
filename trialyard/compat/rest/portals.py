"""Starts, finds and stops portals: the detached servers of `nnictl create` and of NNI's Python API.

A portal serves one experiment, on loopback and without a token, until it is stopped. The manager is another process,
so either may die alone. For as long as a portal lives it holds the lock on its record, a file in the home.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO

from trialyard.compat.rest import client, profile
from trialyard.compat.rest.wire import Json
from trialyard.errors import InputError, TrialyardError, dotted
from trialyard.manager import background, control
from trialyard.manager.session import Session
from trialyard.manager.watcher import Watcher
from trialyard.spec.experiment import Spec
from trialyard.spec.load import Loaded
from trialyard.spec.secrets import secrets_in
from trialyard.store import home, lock
from trialyard.store.reader import Reader

NOTICE = (
    "NNI's clients send no token, so this server takes requests without one. It listens on loopback only: "
    "every user of this machine can see and steer this experiment, and no other."
)
OUTPUT = "portal.out"
STOP_S = 120  # after which a portal is killed, and the experiment stopped without it


@dataclass(frozen=True)
class Portal:
    id: str
    folder: Path
    port: int
    prefix: str | None
    pid: int
    view: bool
    host: str = ""
    owner: int = 0  # the process that started it, if it is to stop when that has gone

    @property
    def url(self) -> str:
        return f"http://{client.LOOPBACK}:{self.port}" + (f"/{self.prefix}" if self.prefix else "")

    def call(self, method: str, path: str, body: Any = None) -> Any:
        return client.call(self.port, self.prefix, method, path, body)

    @classmethod
    def parse(cls, text: bytes) -> "Portal":
        fields = json.loads(text)
        return cls(**fields | {"folder": Path(fields["folder"])})


def create(
    loaded: Loaded,
    watcher: Watcher,
    port: int = 8080,
    prefix: str | None = None,
    experiment_id: str | None = None,
    tied: bool = False,
) -> Portal:
    """Stores a new experiment, and starts its manager and its portal. If any of that fails, nothing is left.

    With `tied`, both stop when this process ends, even by a signal.
    """
    prefix = checked_prefix(prefix)
    with _listening(port) as listener:
        session = Session.new(loaded, watcher, experiment_id)
        with session.lock:
            folder, settings = session.lock.folder, unstored_secrets(session.spec)
        try:
            return _open(folder, listener, prefix, settings, lambda: background.resume(folder, settings=settings), tied)
        except BaseException:
            with contextlib.suppress(TrialyardError):
                control.stop(folder, watcher, settings)
            control.delete(folder, watcher, settings, force=True)
            raise


def resume(
    folder: Path, port: int = 8080, prefix: str | None = None, settings: Sequence[str] = (), tied: bool = False
) -> Portal:
    """An experiment whose manager still lives only gets its portal back."""
    prefix, managed = checked_prefix(prefix), lock.is_held(folder)
    _refuse_second(folder)
    with contextlib.ExitStack() as undo, _listening(port) as listener:

        def manage() -> None:
            if not managed:
                background.resume(folder, settings=settings)
                undo.callback(control.stop, folder, Watcher(), settings)

        portal = _open(folder, listener, prefix, settings, manage, tied)
        undo.pop_all()
        return portal


def view(folder: Path, port: int = 8080, prefix: str | None = None, tied: bool = False) -> Portal:
    prefix = checked_prefix(prefix)
    _refuse_second(folder)
    with _listening(port) as listener:
        return _open(folder, listener, prefix, (), None, tied)


def find(folder: Path) -> Portal | None:
    portal, alive = _read(record_of(folder))
    return portal if alive else None


def recorded(folder: Path) -> Portal | None:
    """Also one that was killed."""
    return _read(record_of(folder))[0]


def running() -> list[Portal]:
    found = map(_read, sorted((home.home() / ".portals").glob("*.json")))
    return [portal for portal, alive in found if portal and alive]


def status(folder: Path) -> Json:
    """What /check-status says, or would say."""
    portal, alive = _read(record_of(folder))
    if portal and alive and portal.view:
        return {"status": "VIEWED", "errors": []}
    with Reader(folder) as store:
        found = profile.status(store)
    if portal and not alive and not portal.view and found["status"] in ("RUNNING", "NO_MORE_TRIAL"):
        return profile.error(
            f"The server on port {portal.port} was killed, or crashed: see {folder / OUTPUT}. The trials go on. "
            f"To serve them again: trialyard nnictl resume {portal.id}"
        )
    return found


def stop(folder: Path, watcher: Watcher, settings: Sequence[str] = ()) -> None:
    """Returns when the portal has gone, and nothing of the experiment runs. A view leaves the experiment alone."""
    portal = find(folder)
    if portal and portal.host != socket.gethostname():
        raise InputError(f"{portal.id} is served on the machine {portal.host}. Stop it there.")
    if portal:
        deadline = time.monotonic() + STOP_S
        with contextlib.suppress(ProcessLookupError, FileNotFoundError), record_of(folder).open("rb") as record:
            os.kill(portal.pid, signal.SIGTERM)
            while _is_locked(record):
                if time.monotonic() > deadline:
                    os.kill(portal.pid, signal.SIGKILL)
                time.sleep(0.02)
    if recorded(folder) and not find(folder):
        record_of(folder).unlink(missing_ok=True)
    if not (portal and portal.view):
        control.stop(folder, watcher, settings)  # the portal has tried, but only its log would say why it failed


def checked_prefix(prefix: str | None) -> str | None:
    parts = (prefix or "").strip("/").split("/")
    if parts != [""] and not all(re.fullmatch(r"[\w-][\w.-]*", part, re.ASCII) for part in parts):
        raise InputError(f"'{prefix}' cannot be a URL prefix. Use letters, digits, '_', '-' and '.', with '/' between.")
    return "/".join(parts) or None


def unstored_secrets(spec: Spec) -> list[str]:
    """As `--set` takes them: those that no file and no variable holds, which each manager has to be given."""
    literal = [secret for secret in secrets_in(spec) if secret.value is not None and not secret.file]
    return [f"{dotted(s.key)}={json.dumps(s.value, ensure_ascii=False)}" for s in literal if s.key]


def record_of(folder: Path) -> Path:
    """Not in the experiment's folder, which may be read-only, or be copied."""
    return home.home() / ".portals" / f"{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]}.json"


def _read(record: Path) -> tuple[Portal | None, bool]:
    """The portal, and whether it lives."""
    try:
        with record.open("rb") as file:
            return Portal.parse(file.read()), _is_locked(file)
    except (OSError, ValueError, TypeError, KeyError):
        return None, False


def _is_locked(record: BinaryIO) -> bool:
    try:
        fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _refuse_second(folder: Path) -> None:
    if portal := find(folder):
        raise InputError(
            f"{portal.id} is served already, at {portal.url}. To end that: trialyard nnictl stop {portal.id}"
        )


def _listening(port: int) -> socket.socket:
    if not isinstance(port, int) or not 0 <= port <= 65535:
        raise InputError(f"{port!r} is not a port. Give a number up to 65535.")
    try:
        return socket.create_server((client.LOOPBACK, port), backlog=1024)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise InputError(f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another.") from None
        ours = "".join(f" by experiment {one.id}" for one in running() if one.port == port)
        raise InputError(f"Port {port} is in use{ours}. Stop that, or choose another port.") from None


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[BinaryIO]:
    """The record, locked. A child that inherits the file inherits the lock."""
    path = record_of(folder)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        deadline = time.monotonic() + 1  # whoever looks for a portal holds the lock for an instant
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise InputError(f"Another command is starting a server for {folder.name}. Use that one.")
            time.sleep(0.01)
        file.truncate(0)
        try:
            yield file
        except BaseException:
            path.unlink(missing_ok=True)
            raise


def _open(
    folder: Path,
    listener: socket.socket,
    prefix: str | None,
    settings: Sequence[str],
    manage: Callable[[], None] | None,
    tied: bool,
) -> Portal:
    """`manage` starts the manager, while the server loads. Without it, it is a view, and writes nothing."""
    folder = folder.resolve()
    with Reader(folder) as store:
        name = store.id
    with _claimed(folder) as record, (folder / OUTPUT).open("a+b") if manage else tempfile.TemporaryFile() as log:
        earlier = log.tell()
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "trialyard.web.portal", str(listener.fileno()), str(record.fileno())],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=(listener.fileno(), record.fileno()),
            start_new_session=True,
        )
        assert process.stdin
        try:
            port = listener.getsockname()[1]
            listener.close()  # so that a call fails, and does not wait, if the server dies
            owner = os.getpid() if tied else 0
            portal = Portal(name, folder, port, prefix, process.pid, manage is None, socket.gethostname(), owner)
            if manage:
                manage()
            text = json.dumps(asdict(portal), default=str)
            record.write(text.encode())
            with process.stdin:  # secrets go by the pipe, as everybody can read a command line
                process.stdin.write(f"{text}\n{json.dumps(list(settings))}\n".encode())
            portal.call("GET", "/check-status")
        except BaseException as error:
            process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                process.stdin.close()
            if not isinstance(error, client.Unreachable | BrokenPipeError):
                raise
            log.seek(earlier)
            last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise TrialyardError(f"The server did not start: {last or error}") from None
    threading.Thread(target=process.wait, daemon=True).start()  # NNI's client would wait for a zombie for ever
    return portal
