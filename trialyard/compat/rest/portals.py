"""Starts, finds and stops portals: the detached servers of `nnictl create` and of NNI's Python API.

A portal serves one experiment, on loopback, until it is stopped. The manager is another process, so either may die
alone. For as long as a portal lives it holds the lock on its record, a file in the home. Its owner needs no token.
The token for other callers is in a private file beside the record.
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

from trialyard import permissions
from trialyard.compat.rest import callers, client, ports, profile
from trialyard.compat.rest.wire import Json
from trialyard.errors import InputError, TrialyardError, dotted
from trialyard.manager.control import client as control
from trialyard.manager.control import detach
from trialyard.manager.progress import Watcher
from trialyard.manager.session import Session
from trialyard.spec.experiment import Spec
from trialyard.spec.load import Loaded
from trialyard.spec.secrets import secrets_in
from trialyard.store import home, lock
from trialyard.store.reader import Reader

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

    @property
    def token(self) -> str | None:
        """None for any user but the one who started it."""
        try:
            return _token_file(self.folder).read_text()
        except OSError:
            return None

    def notice(self) -> str:
        """Says who is served. It does not have the token, as it may go to a log."""
        command = f"trialyard nnictl webui url {self.id} --token"
        if callers.can_tell():
            return f"The server answers only you, here or through `ssh -L`. Others need the link from: {command}"
        return (
            "This system cannot tell the server which user is calling, so a browser or curl needs its token. A script "
            f"sends the header `Authorization: Bearer TOKEN`. To get a link with the token: {command}"
        )

    def call(self, method: str, path: str, body: Any = None) -> Any:
        return client.call(self.port, self.prefix, method, path, body, self.token)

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
    with _listening(port) as listeners:
        session = Session.new(loaded, watcher, experiment_id)
        with session.lock:
            folder, settings = session.lock.folder, unstored_secrets(session.spec)
        try:
            return _open(folder, listeners, prefix, settings, lambda: detach.resume(folder, settings=settings), tied)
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
    with contextlib.ExitStack() as undo, _listening(port) as listeners:

        def manage() -> None:
            if not managed:
                detach.resume(folder, settings=settings)
                undo.callback(control.stop, folder, Watcher(), settings)

        portal = _open(folder, listeners, prefix, settings, manage, tied)
        undo.pop_all()
        return portal


def view(folder: Path, port: int = 8080, prefix: str | None = None, tied: bool = False) -> Portal:
    prefix = checked_prefix(prefix)
    _refuse_second(folder)
    with _listening(port) as listeners:
        return _open(folder, listeners, prefix, (), None, tied)


def find(folder: Path) -> Portal | None:
    portal, alive = _read(record_of(folder))
    return portal if alive else None


def recorded(folder: Path) -> Portal | None:
    """Also one that was killed."""
    return _read(record_of(folder))[0]


def running() -> list[Portal]:
    found = map(_read, sorted((home.home() / ".portals").glob("*.json")))
    return [portal for portal, alive in found if portal and alive]


def token_at(port: int) -> str | None:
    """The token of this user's portal on that port of this machine, if the home knows one."""
    here = socket.gethostname()
    return next((portal.token for portal in running() if (portal.host, portal.port) == (here, port)), None)


def forget(folder: Path) -> None:
    """Removes what the home has of a portal that has ended."""
    _token_file(folder).unlink(missing_ok=True)
    record_of(folder).unlink(missing_ok=True)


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
    if portal and not _is_ours(portal):
        raise InputError(
            f"Another user serves {portal.id}. To stop its trials all the same: trialyard stop {portal.id}"
        )
    if portal:
        deadline = time.monotonic() + STOP_S
        with contextlib.suppress(ProcessLookupError, FileNotFoundError), record_of(folder).open("rb") as record:
            os.kill(portal.pid, signal.SIGTERM)
            while _is_locked(record):
                if time.monotonic() > deadline:
                    os.kill(portal.pid, signal.SIGKILL)
                time.sleep(0.02)
    if recorded(folder) and not find(folder):
        forget(folder)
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


def _token_file(folder: Path) -> Path:
    return record_of(folder).with_suffix(".token")


def _new_token(folder: Path) -> str:
    """It is not kept where the file system cannot keep it private."""
    token, path = os.urandom(20).hex(), _token_file(folder)
    path.unlink(missing_ok=True)
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if not os.fstat(file.fileno()).st_mode & 0o077:
            file.write(token)
    return token


def _is_ours(portal: Portal) -> bool:
    """Whether this user may end its process. In a team's home, it may be another member's."""
    try:
        os.kill(portal.pid, 0)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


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


@contextlib.contextmanager
def _listening(port: int) -> Iterator[list[socket.socket]]:
    if not isinstance(port, int) or not 0 <= port <= 65535:
        raise InputError(f"{port!r} is not a port. Give a number up to 65535.")
    with contextlib.ExitStack() as stack:
        try:
            listeners = stack.enter_context(ports.listening(port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                why = os.strerror(error.errno or 0)
                raise InputError(f"Port {port} cannot be used: {why}. Choose another.") from None
            ours = "".join(f" by experiment {one.id}" for one in running() if one.port == port)
            raise InputError(f"Port {port} is in use{ours}. Stop that, or choose another port.") from None
        yield listeners


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[BinaryIO]:
    """The record, locked. A child that inherits the file inherits the lock."""
    path = record_of(folder)
    permissions.make_folder(path.parent)
    with path.open("ab", buffering=0) as file:
        permissions.share_with_parent(path)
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
            forget(folder)
            raise


def _open(
    folder: Path,
    listeners: Sequence[socket.socket],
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
        earlier, token = log.tell(), _new_token(folder)
        inherited = [record.fileno(), *(listener.fileno() for listener in listeners)]
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "trialyard.web.server.nni_server", *map(str, inherited)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=inherited,
            start_new_session=True,
        )
        assert process.stdin
        try:
            port = listeners[0].getsockname()[1]
            for listener in listeners:
                listener.close()  # so that a call fails, and does not wait, if the server dies
            owner = os.getpid() if tied else 0
            portal = Portal(name, folder, port, prefix, process.pid, manage is None, socket.gethostname(), owner)
            if manage:
                manage()
            text = json.dumps(asdict(portal), default=str)
            record.write(text.encode())
            with process.stdin:  # secrets go by the pipe, as everybody can read a command line
                secret = json.dumps({"settings": list(settings), "token": token})
                process.stdin.write(f"{text}\n{secret}\n".encode())
            client.call(port, prefix, "GET", "/check-status", token=token)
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
