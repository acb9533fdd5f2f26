"""Runs the dashboard: for `trialyard ui`, and as the program that a manager's Door starts."""

import contextlib
import gc
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import uvicorn

from trialyard.store import database
from trialyard.web.api.experiments import ExperimentIndex
from trialyard.web.api.views import experiments
from trialyard.web.server import app
from trialyard.web.server.address import Address, Note
from trialyard.web.server.auth import Guard

# After its run, it ends when nothing has asked for so long. A hidden tab may ask only once a minute.
PAGE_S, SCRIPT_S = 75, 3
AHEAD, AHEAD_BYTES = 3, 10_000_000  # how many stores are read before a page asks, and from what size


class _Server(uvicorn.Server):
    def __init__(self, guard: Guard, wanted: Callable[[], bool]) -> None:
        config = uvicorn.Config(
            guard,
            log_level="error",
            access_log=False,  # an address may have the token in it
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=3,
        )
        super().__init__(config)
        self._guard, self._wanted, self._began = guard, wanted, time.monotonic()

    async def on_tick(self, counter: int) -> bool:
        now, guard = time.monotonic(), self._guard
        idle = not guard.busy and now - max(guard.asked, self._began) > SCRIPT_S and now - guard.browsed > PAGE_S
        return await super().on_tick(counter) or (idle and not self._wanted())


def serve(listener: socket.socket, guard: Guard, wanted: Callable[[], bool] = lambda: True) -> None:
    """Until a signal, or until it is idle and no longer `wanted`."""
    _Server(guard, wanted).run([listener])


@contextlib.contextmanager
def reading_ahead(index: ExperimentIndex) -> Iterator[None]:
    """Reads the latest large experiments once, while the server and the browser start."""
    ended = threading.Event()

    def read() -> None:
        large = {}
        for name, folder in index.folders().items():
            with contextlib.suppress(OSError):
                if (found := os.stat(folder / database.FILE)).st_size >= AHEAD_BYTES:
                    large[name] = -found.st_mtime
        for name in sorted(large, key=large.__getitem__)[:AHEAD]:
            with contextlib.suppress(Exception):  # its page will say what is wrong
                if not ended.is_set():
                    experiments.overview(index.snapshot(name))

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    address = Address(*orders["address"])
    manager = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    manager.start()
    gc.set_threshold(20_000)  # as the command line does: reading makes many objects, and none in cycles
    with contextlib.ExitStack() as stack:
        if orders["note"]:
            stack.callback(Note(Path(orders["note"][0]), orders["note"][1]).leave)
        folders = list(map(Path, orders["folders"]))
        index = ExperimentIndex(folders, home=not folders)
        guard = Guard(app.create(index, nni=True), [address.token], prefix=address.prefix)
        serve(socket.socket(fileno=orders["listener"]), guard, manager.is_alive)


if __name__ == "__main__":
    main()
