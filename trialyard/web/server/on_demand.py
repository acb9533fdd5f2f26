"""The dashboard of a `run`, which costs nothing until someone connects.

The manager only holds the listening socket. At the first connection it hands that to a server in a process of its
own. A manager that shares another's address keeps trying to bind it, so the link works for as long as any of them runs.
"""

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from trialyard.store import home
from trialyard.web.server.address import Address, Note, bound, listen, new_token

POLL_S = 0.5
MAX_CRASHES = 3


def check_port(port: int) -> None:
    """Raises InputError if a Door could not have it."""
    if note := Note.join(port):
        note.leave()
    else:
        listen(port).close()


class Door:
    """It has no thread before `attend`, so the process may still fork."""

    def __init__(self, folder: Path, port: int | None, say: Callable[[str], None]) -> None:
        self._say = say
        self._home = home.home()
        self._listener: socket.socket | None = None
        self._server: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None
        # An experiment that the home does not know gets a server of its own.
        self._folders = [] if (self._home / folder.name).resolve() == folder else [str(folder)]
        self._note = None if self._folders else Note.join(port)
        if self._note:
            self._address = self._note.address()
        else:
            self._listener = listen(port)
            self._address = Address(self._listener.getsockname()[1], new_token())
            self._note = None if self._folders else Note.write(self._address)
        self._woken, self._wake = socket.socketpair()
        self.link = self._address.link(folder.name)
        self.link_without_token = self._address.link(folder.name, with_token=False)

    def attend(self) -> None:
        self._thread = threading.Thread(target=self._attend, name="dashboard", daemon=True)
        self._thread.start()

    def close(self, forked: bool = False) -> None:
        """A server goes on while a page is open. With `forked`, the other process keeps the address."""
        if self._thread:
            self._wake.send(b".")  # closing it would not do: a process that a tuner has forked has it too
            self._thread.join()
        self._wake.close()
        self._woken.close()
        if self._listener:
            self._listener.close()
        if self._note:
            os.close(self._note.fd) if forked else self._note.leave()
        if self._server:
            self._let_go(self._server)

    def _attend(self) -> None:
        crashes = 0
        while crashes < MAX_CRASHES:
            if self._server and self._server.poll() is not None:
                crashes += 1
                self._let_go(self._server)
                self._server = None
            if not self._server and not self._listener:
                with contextlib.suppress(OSError):
                    self._listener = bound(self._address.port)
            if self._is_closed():
                return
            if self._listener and _ready([self._listener], 0):
                try:
                    self._server = self._start(self._listener)
                except OSError:
                    crashes += 1
                self._listener.close()
                self._listener = None
        if self._listener:
            self._listener.close()
        self._say("The dashboard's server keeps ending. The run goes on. To see why: trialyard ui")

    def _is_closed(self) -> bool:
        """Waits for that, for a connection, or until it is time to look again."""
        if self._listener:
            return self._woken.fileno() in _ready([self._woken, self._listener], None)
        return bool(_ready([self._woken], POLL_S))

    def _start(self, listener: socket.socket) -> subprocess.Popen[bytes]:
        """Its input carries the token, which arguments would show to all. It also tells when this process is gone."""
        note = self._note and Note.hold(self._note.path)
        try:
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", "trialyard.web.server.main", str(self._home)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno(), *([note.fd] if note else [])],
                env={**os.environ, "TRIALYARD_HOME": str(self._home)},
                start_new_session=True,  # Ctrl-C is for the run
            )
        finally:
            if note:
                os.close(note.fd)
        orders = {
            "listener": listener.fileno(),
            "address": self._address,
            "folders": self._folders,
            "note": note and [str(note.path), note.fd],
        }
        assert server.stdin
        with contextlib.suppress(BrokenPipeError):
            server.stdin.write(json.dumps(orders).encode() + b"\n")
        return server

    @staticmethod
    def _let_go(server: subprocess.Popen[bytes]) -> None:
        assert server.stdin
        with contextlib.suppress(BrokenPipeError):
            server.stdin.write(b".")
        server.stdin.close()
        threading.Thread(target=server.wait, daemon=True).start()


def _ready(sockets: list[socket.socket], timeout_s: float | None) -> list[int]:
    """With poll, as select fails on a descriptor above 1023."""
    poll = select.poll()
    for one in sockets:
        poll.register(one, select.POLLIN)
    return [fd for fd, _ in poll.poll(None if timeout_s is None else timeout_s * 1000)]
