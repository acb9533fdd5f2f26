"""The mirror's process. Its argument is the experiment's folder.

The first line of stdin is the tracking URI, as JSON. A second line asks it to send the rest and exit, with 0 if all was
sent. Where stdin ends, the manager has gone, and it exits at once. Each line of stdout is a notice for the user.
"""

import contextlib
import fcntl
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from trialyard import permissions
from trialyard.errors import explain
from trialyard.manager.runtime import backoff_s
from trialyard.manager.tracking.mirror import Mirror
from trialyard.manager.tracking.server import Server, ServerError

LOCK = "mlflow.lock"
PAUSE_S = 1.0


def main() -> int:
    folder = Path(sys.argv[1])
    notices = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8", errors="replace")
    os.dup2(2, 1)  # What MLflow prints is no notice.

    def say(text: str) -> None:
        print(" ".join(text.split()), file=notices)

    commands = sys.stdin.buffer.raw  # type: ignore[union-attr]
    address, finishing = json.loads(commands.readline()), threading.Event()

    def follow_manager() -> None:
        while commands.readline():
            finishing.set()
        os._exit(1)

    threading.Thread(target=follow_manager, daemon=True).start()
    try:
        with (folder / LOCK).open("a") as lock:
            permissions.share_with_parent(folder / LOCK)
            fcntl.flock(lock, fcntl.LOCK_EX)  # The mirror of an earlier manager may still be sending.
            return 0 if keep_up(Mirror(folder, Server(address), say), finishing, say) else 1
    except Exception as error:
        say(f"Nothing more is sent to MLflow: {explain(error)}")
        return 1


def keep_up(mirror: Mirror, finishing: threading.Event, say: Callable[[str], None]) -> bool:
    """Sends what is new, again and again, until it is asked to finish. Returns whether MLflow then has everything."""
    failures = 0
    said: set[str] = set()
    while True:
        is_last = finishing.is_set()
        began = time.process_time()
        try:
            is_whole = mirror.update(is_last)
        except ServerError as error:
            if error.kind not in said:
                said.add(error.kind)
                say(f"{error} No result is lost: what MLflow misses is sent later.")
            if finishing.is_set():
                return False
            failures += 1
            finishing.wait(backoff_s(failures))
        else:
            if is_last:
                return is_whole
            failures = 0
            # Looking through a large store takes long, and the trials need the processor more.
            finishing.wait(min(max(PAUSE_S, 10 * (time.process_time() - began)), 10))


if __name__ == "__main__":
    code = 1
    with contextlib.suppress(Exception):  # Only the manager's leaving gets here, and nobody is left to tell.
        code = main()
    os._exit(code)  # MLflow's threads and exit handlers must not hold up the manager.
