"""Keeps a channel to one runner open: reconnects, pings, and hands the loop each batch of events."""

import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, Protocol

from trialyard.manager.inbox import Inbox, backoff_s, in_background
from trialyard.runner.transport.mailbox import decode, encode
from trialyard.services.base import Channel, NotReady

PING_S = 1.0
_UNREAD_BATCHES = 4


class Listener(Protocol):
    def connected(self, node: int) -> None:
        """Commands sent before may not have arrived."""

    def delivered(self, node: int, events: list[dict[str, Any]], offset: int, ended: str | None) -> None: ...

    def disconnected(self, node: int, error: Exception) -> None: ...


class Link:
    def __init__(
        self, inbox: Inbox, listener: Listener, node: int, offset: int, connect: Callable[[], Channel]
    ) -> None:
        self.full_disk: str | None = None
        self._inbox = inbox
        self._listener = listener
        self._node = node
        self._offset = offset
        self._connect = connect
        self._outbox: queue.SimpleQueue[bytes | None] | None = None
        self._closed = threading.Event()
        self._room = threading.Semaphore(_UNREAD_BATCHES)  # a long backlog stays on the worker's disk
        in_background("link", self._run)

    def send(self, commands: list[dict[str, Any]]) -> None:
        """Never blocks. Without a connection the commands are dropped: `connected` is the cue to repeat them."""
        if outbox := self._outbox:
            outbox.put(encode(commands))

    def close(self) -> None:
        self._closed.set()
        self._room.release()

    def _run(self) -> None:
        self._failures = 0
        while not self._closed.is_set():
            try:
                with contextlib.closing(self._connect()) as channel:
                    self._follow(channel)
                return
            except NotReady:
                self._closed.wait(0.2)
                continue
            except Exception as error:
                self._inbox.post(self._tell, self._listener.disconnected, error)
            self._closed.wait(backoff_s(self._failures, longest=8))
            self._failures += 1

    def _follow(self, channel: Channel) -> None:
        channel.follow(self._offset)
        outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        errors: list[Exception] = []
        in_background("link-send", lambda: _send_all(channel, outbox, errors))
        self._outbox = outbox
        self._inbox.post(self._tell, self._listener.connected)
        try:
            ended = None
            while ended is None and not self._closed.is_set():
                lines, ended = channel.receive()
                self._offset += len(lines)
                self._failures, self.full_disk = 0, channel.full_disk
                self._room.acquire()
                self._inbox.post(self._deliver, list(decode(lines)), self._offset, ended)
                if errors:
                    raise errors[0]
        finally:
            self._outbox = None
            outbox.put(None)

    def _deliver(self, events: list[dict[str, Any]], offset: int, ended: str | None) -> None:
        self._room.release()
        self._tell(self._listener.delivered, events, offset, ended)

    def _tell(self, method: Callable[..., None], *arguments: Any) -> None:
        if not self._closed.is_set():  # else its node may have another link by now
            method(self._node, *arguments)


def _send_all(channel: Channel, outbox: "queue.SimpleQueue[bytes | None]", errors: list[Exception]) -> None:
    try:
        while True:
            try:
                lines = outbox.get(timeout=PING_S)
            except queue.Empty:
                lines = b""
            if lines is None:
                return
            channel.send(lines)
    except Exception as error:
        errors.append(error)
