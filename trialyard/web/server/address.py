"""Where a dashboard listens, and the note in the home by which the next `run` finds it. Quick to import."""

import contextlib
import errno
import fcntl
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote

from trialyard import permissions
from trialyard.errors import InputError
from trialyard.store import home

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8642
NEAR_PORTS = 20


class Address(NamedTuple):
    port: int
    token: str
    prefix: str = ""

    def link(self, experiment: str | None = None, host: str = LOOPBACK, with_token: bool = True) -> str:
        query = f"?token={self.token}" if with_token else ""
        page = f"#/e/{quote(experiment, safe='')}" if experiment else ""
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}{self.prefix}/{query}{page}"


def new_token() -> str:
    return os.urandom(20).hex()


def listen(port: int | None, host: str = LOOPBACK) -> socket.socket:
    """Without a port: the default, or the next that is free."""
    if port is not None and not 0 <= port <= 65535:
        raise InputError(f"--port {port}: expected a number up to 65535, or 0 for any that is free.")
    for near in range(DEFAULT_PORT, DEFAULT_PORT + NEAR_PORTS) if port is None else ():
        with contextlib.suppress(OSError, UnicodeError):
            return bound(near, host)
    try:
        return bound(port or 0, host)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            problem = f"Port {port} is in use. Choose another --port, or leave it out to get a free one."
            raise InputError(problem) from None
        why = getattr(error, "strerror", "that is no host's name")
        raise InputError(f"Cannot listen on {host}, port {port or 0}: {why}. Choose another address.") from None


def bound(port: int, host: str = LOOPBACK) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with contextlib.ExitStack() as undo:
        # asyncio turns off Nagle's delay only where the protocol is named.
        listener = undo.enter_context(socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        listener.listen(128)
        undo.pop_all()
    return listener


class Note:
    """A file with an address, for its owner's eyes only. Each process that keeps the address alive holds a shared
    lock on it, so a note that nobody holds is a dead one's, however that died."""

    def __init__(self, path: Path, fd: int) -> None:
        self.path, self.fd = path, fd

    @classmethod
    def write(cls, address: Address) -> Self | None:
        """None where the home cannot keep it private. The dashboard is then not shared."""
        path = home.home() / f"{_stem()}{address.port}"
        scratch = path.with_name(f".new{path.name}-{os.getpid()}")
        with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
            permissions.make_folder(path.parent)
            fd = os.open(scratch, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            undo.callback(os.close, fd)
            undo.callback(scratch.unlink, missing_ok=True)
            if _is_private(fd):
                fcntl.flock(fd, fcntl.LOCK_SH)
                os.write(fd, json.dumps(address).encode())
                scratch.rename(path)
                undo.pop_all()
                return cls(path, fd)
        return None

    @classmethod
    def join(cls, port: int | None = None) -> Self | None:
        """A live one; on that port, if one is given."""
        for path in _notes():
            if port is None or path.name == f"{_stem()}{port}":
                note = cls.hold(path)
                if note:
                    return note
        return None

    @classmethod
    def hold(cls, path: Path) -> Self | None:
        with contextlib.suppress(OSError, ValueError, TypeError), contextlib.ExitStack() as undo:
            note = cls(path, os.open(path, os.O_RDWR | os.O_NOFOLLOW))
            undo.callback(os.close, note.fd)
            if _is_private(note.fd) and not note._removed_if_unused():
                fcntl.flock(note.fd, fcntl.LOCK_SH)
                if note._is_there() and note.address():
                    undo.pop_all()
                    return note
        return None

    def address(self) -> Address:
        return Address(*json.loads(os.pread(self.fd, 10_000, 0)))

    def leave(self) -> None:
        """The last to leave removes it."""
        with contextlib.suppress(OSError):
            self._removed_if_unused()
        os.close(self.fd)

    def _removed_if_unused(self) -> bool:
        try:
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        if self._is_there():
            self.path.unlink()
        return True

    def _is_there(self) -> bool:
        return os.path.samestat(os.fstat(self.fd), os.stat(self.path))


def _stem() -> str:
    """A home may be shared between machines, and between users."""
    return f".dashboard-{quote(socket.gethostname(), safe='')}-{os.getuid()}-"


def _notes() -> Iterator[Path]:
    with contextlib.suppress(OSError):
        stem = _stem()
        yield from (home.home() / name for name in sorted(os.listdir(home.home())) if name.startswith(stem))


def _is_private(fd: int) -> bool:
    found = os.fstat(fd)
    return found.st_uid == os.getuid() and not found.st_mode & 0o077
