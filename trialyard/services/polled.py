"""A channel that is looked at from time to time, so that it needs no thread of its own."""

from trialyard.services.base import Channel


class PolledChannel(Channel):
    """Its `follow` and `receive` never wait for the worker. They raise NotReady when there is nothing to tell."""

    pause_s = 1.0  # The time until `receive` is next called. Any call may change it.
    ping_s = 1.0  # After this long without a command, the runner is sent a ping.

    def fileno(self) -> int | None:
        """For a mailbox on this machine: a descriptor that becomes readable when there is news.

        Such a channel is taken to be as quick as the store, and is called in the manager's own thread.
        """
        return None
