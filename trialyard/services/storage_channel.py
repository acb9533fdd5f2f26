"""The mailbox channel across machines: the manager's side of the storage, which a sync process serves on the worker."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trialyard.runner import lifecycle
from trialyard.runner.protocol import encode
from trialyard.runner.transport.encryption import seal
from trialyard.runner.transport.storage import BEAT_S, ObjectStorage, commands_folder, spool_piece, state_file
from trialyard.services.base import Channel, ServiceError

SILENT_S = 60.0  # without a beat
PING_S = 5.0  # storage is paid for by the request


class StorageChannel(Channel):
    """`secrets` are variables for the trials; None leaves them as they are.

    `gone` says why the job is over, from the service's latest status, and also once the lease is released or the
    service closed. It is called often, and must not block.
    """

    def __init__(
        self, storage: ObjectStorage, mailbox: str, secrets: Mapping[str, str] | None, gone: Callable[[], str | None]
    ) -> None:
        self._storage = storage
        self._mailbox = mailbox
        self._secrets = secrets
        self._gone = gone
        self._offset = 0
        self._state: dict[str, Any] = {}
        self._sent_at = -PING_S
        self._sent = threading.Event()  # so an answer may soon come
        self._sending = threading.Lock()
        self._closed = False
        self._pause = 0.0
        self._looked_at = -BEAT_S

    def follow(self, offset: int) -> None:
        """Waits for as long as the job does."""
        self._offset, pause = offset, 0.05
        while not self._gone() and not self._look():
            time.sleep(pause := min(1.2 * pause, 4 * self._storage.poll_s))

    def send(self, lines: bytes) -> None:
        with self._sending:  # nothing of this channel's may follow what the next one sends
            if self._closed or not self._state or self._state["ended"]:
                return
            if lines:
                sealed = None if self._secrets is None else seal(self._state["key"], json.dumps(self._secrets).encode())
                _post(self._storage, self._mailbox, lines, sealed)
                self._secrets = None
                self._sent.set()
            elif time.monotonic() - self._sent_at >= PING_S:
                _post(self._storage, self._mailbox, b"")
            else:
                return
            self._sent_at = time.monotonic()

    def receive(self) -> tuple[bytes, str | None]:
        """A state that lies there proves nothing: only a new beat shows that the worker lives."""
        deadline = time.monotonic() + SILENT_S
        while True:
            gone = self._gone()  # first, as what was written before the end is yet to be read
            beat = self._state.get("beat")
            if gone or time.monotonic() - self._looked_at >= BEAT_S / 4:
                self._look()
            if lines := self._storage.get(spool_piece(self._mailbox, self._offset)):
                self._offset += len(lines)
                self._pause = 0.0
                return lines, None
            if ended := self._state.get("ended") or gone:
                return b"", ended
            if self._state.get("beat") != beat:
                return b"", None
            if time.monotonic() > deadline:
                raise ServiceError(f"its job has shown no sign of life on the storage for {SILENT_S:.0f} s.")
            self._pause = min(1.5 * self._pause + 0.005, self._storage.poll_s)
            if self._sent.wait(self._pause):
                self._sent.clear()
                self._pause = 0.0

    def read(self, path: str, offset: int) -> bytes:
        return self._storage.read(path, offset)

    def files(self, path: str) -> list[str]:
        return self._storage.names(path)

    def close(self) -> None:
        with self._sending:
            self._closed = True

    def _look(self) -> bool:
        self._looked_at = time.monotonic()
        self._state = _state(self._storage, self._mailbox) or self._state
        return bool(self._state)


def dismiss(storage: ObjectStorage, mailboxes: Sequence[str], gone: Callable[[], object] = lambda: None) -> bool:
    """Asks a lease's runners to end their trials and exit, and waits a little. True if all have, in good order.

    Whatever the answer, the service then sees to the job's end, and only after that removes the mailboxes.
    """
    with contextlib.suppress(OSError, ServiceError):
        states = {mailbox: _state(storage, mailbox) for mailbox in mailboxes}
        waiting = [mailbox for mailbox, state in states.items() if state and not state["ended"]]
        for mailbox in waiting:
            send_away(storage, mailbox)
        deadline, pause = time.monotonic() + lifecycle.SHUTDOWN_S, 0.02
        while waiting and not gone() and time.monotonic() < deadline:
            time.sleep(pause := min(1.5 * pause, storage.poll_s))
            waiting = [mailbox for mailbox in waiting if not _state(storage, mailbox).get("ended")]
        return not waiting and all(states.values())
    return False


def send_away(storage: ObjectStorage, mailbox: str) -> None:
    """Also for a job that cannot be found: should it turn up later, it exits at once."""
    _post(storage, mailbox, encode([{"type": "shutdown"}]))


def _state(storage: ObjectStorage, mailbox: str) -> dict[str, Any]:
    return dict(json.loads(storage.get(state_file(mailbox)) or b"{}"))


def _post(storage: ObjectStorage, mailbox: str, lines: bytes, secrets: str | None = None) -> None:
    """Pings share one name, so that they do not pile up for a dead worker."""
    name = f"{time.time_ns():020}" if lines else "ping"
    storage.put(
        f"{commands_folder(mailbox)}/{name}", json.dumps({"lines": lines.decode(), "secrets": secrets}).encode()
    )
