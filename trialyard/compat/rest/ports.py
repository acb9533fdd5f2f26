"""Listens on a port of loopback, for IPv4 and for IPv6."""

import contextlib
import errno
import socket
from collections.abc import Iterator

from trialyard.compat.rest.client import LOOPBACK

BACKLOG = 1024


@contextlib.contextmanager
def listening(port: int) -> Iterator[list[socket.socket]]:
    """Raises OSError. Port 0 is any that is free.

    NNI's clients call `localhost`, which may mean ::1 first. If that were left free, another user could answer there.
    """
    with contextlib.ExitStack() as stack:
        while True:
            first = stack.enter_context(socket.create_server((LOOPBACK, port), backlog=BACKLOG))
            try:
                second = socket.create_server(("::1", first.getsockname()[1]), family=socket.AF_INET6, backlog=BACKLOG)
                listeners = [first, stack.enter_context(second)]
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    listeners = [first]  # This machine has no IPv6.
                elif port:
                    raise
                else:
                    continue
            break
        yield listeners
