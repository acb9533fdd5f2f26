"""The main process of a container whose disk goes with it. It keeps the runner's spool there until it has been read.

The manager starts the runner beside it. It passes SIGTERM on, and exits with the runner's code.
The stored requests of pods name this module, so it cannot move.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time

from trialyard.runner.host import processes
from trialyard.runner.protocol import decode
from trialyard.runner.transport.mailbox import Mailbox, exit_event, read_lines

POLL_S = 0.1


def keep(folder: str, patience_s: float, linger_s: float) -> int:
    """Returns when the mailbox is released, or has had no runner for `patience_s`: after SIGTERM, for `linger_s`."""
    box, told = Mailbox(folder), []
    signal.signal(signal.SIGTERM, lambda *_: told.append(True))
    spool = None  # An open file stays readable after it has been removed.
    seen = time.monotonic()
    while spool is None or os.path.exists(box.spool):
        _reap()
        if spool is None:
            with contextlib.suppress(FileNotFoundError):
                spool = os.open(box.spool, os.O_RDONLY)
        if spool is None and told:
            return 128 + signal.SIGTERM
        if spool is not None and box.alive():
            seen = time.monotonic()
            if told:
                first = next(decode(read_lines(spool, 0)), {})
                processes.send_signal([first["pid"]] if first else [], signal.SIGTERM)
        else:
            last = None if spool is None else exit_event(spool)
            if time.monotonic() - seen > (linger_s if told else patience_s) or (last and last["reason"] == "idle"):
                break
        time.sleep(POLL_S)
    if spool is not None and (last := exit_event(spool)):
        return last["code"]
    print("The runner was killed." if spool is not None else "No manager started a runner.", file=sys.stderr)
    return 1


def _reap() -> None:
    """As process 1, it inherits every orphan."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
