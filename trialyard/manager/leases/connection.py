"""Keeps a channel to one runner open: reads from it, sends to it, pings it, and opens it anew when it fails."""

import contextlib
import functools
import threading
from collections.abc import Sequence

from trialyard.manager.events import ChannelFailed, ChannelOpened, Event, NothingYet, Received, Sent
from trialyard.manager.leases.context import Call, LeaseContext
from trialyard.manager.runtime import Job, Timer, backoff_s, error_of
from trialyard.runner import protocol
from trialyard.services.base import Channel, NotReady
from trialyard.services.polled import PolledChannel
from trialyard.spec.leases import Lease

PING_S = 1.0
# The pauses between looks at a worker that has yet to start grow from the first of these to the second.
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 4.0


class Connection:
    """It reads again only when the last batch has been handled, so a long backlog stays on the worker's disk."""

    def __init__(self, context: LeaseContext, lease: Lease, node: int, offset: int) -> None:
        self.lease_id = lease.id
        self.node = node
        self.is_closed = False
        self._context = context
        self._runtime = context.runtime
        self._lease = lease
        self._offset = offset
        self._channel: Channel | None = None
        self._local_fd: int | None = None
        self._timer: Timer | None = None  # Set while it pauses before the next open or read.
        self._pause_s = FIRST_PAUSE_S
        self._failures = 0
        self._unsent = b""
        self._is_sending = False
        self._sent_at = 0.0
        self._send_error: Exception | None = None
        self._reading = threading.Lock()  # A channel is not closed in the middle of a read.
        self._proceed()

    def send(self, commands: Sequence[protocol.Command]) -> None:
        """Without a channel the commands are dropped. They are all repeated when the next one opens."""
        if self._channel:
            self._unsent += protocol.encode(commands)
            self._send()

    def hurry(self) -> None:
        """Cuts a pause short, when there is reason to expect news."""
        self._pause_s = FIRST_PAUSE_S
        if self._timer:
            self._timer.cancel()
            self._proceed()

    def close(self) -> None:
        self.is_closed = True
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._drop_channel()

    # Events

    def opened(self, channel: Channel) -> None:
        self._channel = channel
        if self.is_closed:
            self._drop_channel()
            return
        self._local_fd = channel.fileno() if isinstance(channel, PolledChannel) else None
        if self._local_fd is not None:
            self._runtime.watch(self._local_fd, self.hurry)
        self._sent_at = self._runtime.now
        self._proceed()

    def failed(self) -> None:
        self._drop_channel()
        self._proceed_after(backoff_s(self._failures, longest_s=8))
        self._failures += 1

    def received(self, event: Received) -> None:
        self._offset = event.offset
        self._failures = 0
        if event.ended is None:
            self._read_on()
        else:
            self.close()

    def nothing_yet(self) -> None:
        if self._channel:
            self._read_on()
        else:
            self._proceed_after(self._pause_s)
            self._pause_s = min(1.2 * self._pause_s, LONGEST_PAUSE_S)

    def sent(self, event: Sent) -> None:
        if event.channel is not self._channel:
            return
        self._is_sending = False
        self._send_error = event.error
        if self._unsent:
            self._send()
        if self._local_fd is None:  # A local runner wakes us when it answers.
            self.hurry()

    def _read_on(self) -> None:
        """A failed send counts only after a read, so a worker that can still be read is read to its end."""
        if self._send_error:
            self._runtime.post(ChannelFailed(self, self._send_error))
            return
        polled = self._channel if isinstance(self._channel, PolledChannel) else None
        if self._runtime.now - self._sent_at >= (polled.ping_s if polled else PING_S):
            self._send()  # No lines at all are a ping.
        self._proceed_after(polled.pause_s if polled else 0)

    def _proceed_after(self, pause_s: float) -> None:
        if pause_s:
            self._timer = self._runtime.call_later(pause_s, self._proceed)
        else:
            self._proceed()

    def _proceed(self) -> None:
        self._timer = None
        if self._channel is None:
            self._context.submit("connect", functools.partial(self._open_job, self._offset))
            return
        kind: Call = "message" if isinstance(self._channel, PolledChannel) else "stream"
        self._run(kind, functools.partial(self._read_job, self._channel, self._offset))

    def _send(self) -> None:
        if self._channel and not self._is_sending and not self._send_error:
            channel, lines, self._unsent = self._channel, self._unsent, b""
            self._is_sending, self._sent_at = True, self._runtime.now
            self._run("message", lambda: Sent(self, channel, error_of(channel.send, lines)))

    def _run(self, kind: Call, job: Job) -> None:
        """A local mailbox is served at once. Handing over to a thread would cost more than the call itself."""
        if self._local_fd is None:
            self._context.submit(kind, job)
            return
        event = job()
        if isinstance(event, Sent):
            self.sent(event)
        elif event:
            self._runtime.post(event)

    def _drop_channel(self) -> None:
        if self._local_fd is not None:
            self._runtime.unwatch(self._local_fd)
        if self._channel:
            self._run("message", functools.partial(self._close_job, self._channel))
        self._channel = self._local_fd = self._send_error = None
        self._unsent, self._is_sending = b"", False

    # Background jobs

    def _open_job(self, offset: int) -> Event | None:
        channel = None
        try:
            if not self.is_closed:
                channel = self._context.service.connect(self._lease, self.node)
                channel.follow(offset)
        except Exception as error:
            self._close_job(channel)
            return self._event_for(error)
        if channel and not self.is_closed:
            return ChannelOpened(self, channel)
        self._close_job(channel)
        return None

    def _read_job(self, channel: Channel, offset: int) -> Event | None:
        try:
            with self._reading:
                if self.is_closed:
                    return None
                lines, ended = channel.receive()
        except Exception as error:
            return self._event_for(error)
        return Received(self, list(protocol.decode_events(lines)), offset + len(lines), ended, channel.full_disk)

    def _close_job(self, channel: Channel | None) -> None:
        if channel:
            with self._reading, contextlib.suppress(Exception):
                channel.close()

    def _event_for(self, error: Exception) -> Event:
        return NothingYet(self) if isinstance(error, NotReady) else ChannelFailed(self, error)
