"""Runs a command on this machine as an SSH connection would on another."""

import contextlib
import socket
import subprocess
import threading

from trialyard.services.base import ServiceError


class LocalSession:
    """A running command's stdin and stdout."""

    def __init__(self, command: str) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            # It gets a session of its own, so that Ctrl-C reaches only the manager.
            process = subprocess.Popen(
                command, shell=True, stdin=end, stdout=end, stderr=subprocess.DEVNULL, start_new_session=True
            )
        threading.Thread(target=process.wait, daemon=True).start()

    def read(self, timeout_s: float) -> bytes:
        self._socket.settimeout(timeout_s)
        try:
            return self._socket.recv(1 << 20)
        except ConnectionResetError:  # The command has ended without reading all of its input.
            return b""
        except OSError as error:
            raise ServiceError(f"no answer: {error}.") from None

    def write(self, data: bytes) -> None:
        # If the command has ended, the next read gives its last words, which say more than a broken pipe does.
        with contextlib.suppress(BrokenPipeError):
            self._socket.sendall(data)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
