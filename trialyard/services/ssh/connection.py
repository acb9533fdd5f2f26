"""One SSH connection to a host, shared by all that is done there, and made anew when it has dropped."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

import paramiko

from trialyard.services.base import ServiceError
from trialyard.services.ssh import auth, host_keys
from trialyard.services.ssh.login import Login

REFUSALS = 5  # How often to ask for a session. A server allows only so many at once.
_FAILURES = (OSError, EOFError, paramiko.SSHException)

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # It would print tracebacks of its own.


class Connection:
    def __init__(self, login: Login, notify: Callable[[str], None]) -> None:
        self._login = login
        self._notify = notify
        self._jump = Connection(login.jump, notify) if login.jump else None
        self._transport: paramiko.Transport | None = None
        self._connecting = threading.Lock()

    def run(self, command: str) -> "Session":
        transport, channel = self._open(lambda transport: transport.open_session(timeout=self._login.timeout_s))
        # paramiko would wait for ever for the answer.
        watchdog = threading.Timer(self._login.timeout_s, transport.close)
        watchdog.daemon = True
        watchdog.start()
        try:
            channel.exec_command(command)
        except _FAILURES as error:
            channel.close()
            raise ServiceError(f"{self._login} does not run commands: {_why(error)}.") from None
        finally:
            watchdog.cancel()
        return Session(transport, channel)

    def close(self) -> None:
        if self._transport:
            self._transport.close()
        if self._jump:
            self._jump.close()

    def _open(
        self, opener: Callable[[paramiko.Transport], paramiko.Channel], refusals: int = REFUSALS
    ) -> tuple[paramiko.Transport, paramiko.Channel]:
        failure: Exception | None = None
        for attempt in range(refusals):
            transport = self._connected()
            try:
                return transport, opener(transport)
            except paramiko.ChannelException as error:
                failure = error
                time.sleep(0.1 * 2**attempt)
            except _FAILURES as error:
                transport.close()
                if failure:
                    break
                failure = error  # It had dropped unnoticed, so a new one is worth a try.
        assert failure
        raise ServiceError(f"{self._login} opens no channel: {_why(failure)}.")

    def _connected(self) -> paramiko.Transport:
        with self._connecting:
            if self._transport is None or not self._transport.is_active():
                self._transport = self._connect()
            return self._transport

    def _connect(self) -> paramiko.Transport:
        login = self._login
        try:
            with contextlib.ExitStack() as undo:
                transport = undo.enter_context(paramiko.Transport(self._socket()))
                transport.banner_timeout = transport.auth_timeout = login.timeout_s
                options, known = transport.get_security_options(), host_keys.known_types(login)
                options.key_types = tuple(sorted(options.key_types, key=lambda kind: kind not in known))
                transport.start_client(timeout=login.timeout_s)
                if notice := host_keys.check(login, transport.get_remote_server_key()):
                    self._notify(notice)
                auth.authenticate(transport, login)
                transport.set_keepalive(30)
                undo.pop_all()
                return transport
        except _FAILURES as error:
            raise ServiceError(
                f"cannot reach {login}: {_why(error)}. Check host and port, and that it is up."
            ) from None

    def _socket(self) -> Any:
        login = self._login
        if self._jump:

            def tunnel(transport: paramiko.Transport) -> paramiko.Channel:
                target = (login.host, login.port)
                return transport.open_channel("direct-tcpip", target, ("127.0.0.1", 0), timeout=login.timeout_s)

            try:
                return self._jump._open(tunnel, refusals=2)[1]
            except ServiceError as error:
                raise ServiceError(f"on the way to {login}: {error}", permanent=error.permanent) from None
        if login.proxy_command:
            return paramiko.ProxyCommand(login.proxy_command)
        connection = socket.create_connection((login.host, login.port), timeout=login.timeout_s)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection


class Session:
    """A running command's stdin and stdout."""

    def __init__(self, transport: paramiko.Transport, channel: paramiko.Channel) -> None:
        self._transport = transport
        self._channel = channel

    def read(self, timeout_s: float) -> bytes:
        self._channel.settimeout(timeout_s)
        try:
            return self._channel.recv(1 << 20)
        except TimeoutError:
            self._transport.close()  # A connection that died silently would hang its next session too.
            raise ServiceError(f"no answer for {timeout_s:.0f}s.") from None

    def write(self, data: bytes) -> None:
        try:
            self._channel.sendall(data)
        except _FAILURES as error:
            raise ServiceError(f"the connection was closed: {_why(error)}.") from None

    def close(self) -> None:
        with contextlib.suppress(*_FAILURES):
            self._channel.close()


def _why(error: Exception) -> str:
    if isinstance(error, paramiko.ChannelException):
        return error.text
    return str(getattr(error, "strerror", None) or error).rstrip(".") or "connection closed"
