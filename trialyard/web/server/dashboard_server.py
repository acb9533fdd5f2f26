"""Runs the dashboard: within `trialyard ui`, or as the process that a run starts on demand."""

import contextlib
import gc
import os
import threading
import time
from collections.abc import Callable, Iterator

import uvicorn

from trialyard.errors import TrialyardError
from trialyard.store import database, home
from trialyard.web import assets
from trialyard.web.api.experiments import ExperimentIndex
from trialyard.web.api.views import common, experiments
from trialyard.web.server import app, launch, registry
from trialyard.web.server.auth import Guard

# After its run, the server ends once no browser and no script has asked for so long. A hidden tab asks once a minute.
PAGE_S, SCRIPT_S = 75, 3
AHEAD, AHEAD_BYTES = 3, 10_000_000  # How many stores are read before a page asks, and from what size.


class DashboardServer(uvicorn.Server):
    """It runs until a signal, or until it is idle and no longer `wanted`."""

    def __init__(self, guard: Guard, wanted: Callable[[], bool] = lambda: True) -> None:
        super().__init__(guard.uvicorn_config(shutdown_s=3))
        self._guard, self._wanted, self._began = guard, wanted, time.monotonic()

    async def on_tick(self, counter: int) -> bool:
        now, guard = time.monotonic(), self._guard
        idle = not guard.busy and now - max(guard.asked, self._began) > SCRIPT_S and now - guard.browsed > PAGE_S
        return await super().on_tick(counter) or (idle and not self._wanted())


@contextlib.contextmanager
def warming_up(index: ExperimentIndex) -> Iterator[None]:
    """Does now what the first pages would wait for. The latest large experiments are read in the background."""
    ended = threading.Event()

    def read() -> None:
        large = {}
        for name, folder in index.folders().items():
            with contextlib.suppress(OSError):
                if (found := os.stat(folder / database.FILE)).st_size >= AHEAD_BYTES:
                    large[name] = -found.st_mtime
        for name in sorted(large, key=large.__getitem__)[:AHEAD]:
            with contextlib.suppress(Exception):  # Its page will say what is wrong.
                if not ended.is_set():
                    experiments.overview(index.snapshot(name))

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    try:
        common.import_scipy("importance", "regression")
        assets.script("app.js")
        with contextlib.suppress(TrialyardError, OSError):  # A page will say what is wrong.
            assets.plotly()
        yield
    finally:
        ended.set()
        thread.join()


def main() -> None:
    server, listeners, _ = launch.received()
    run_is_going = threading.Thread(target=os.read, args=(0, 1), daemon=True)  # It ends when the run releases us.
    run_is_going.start()
    gc.set_threshold(20_000)  # Reading a store makes many objects, and none of them in cycles.
    index = ExperimentIndex() if server.folder == home.home() else ExperimentIndex([server.folder], home=False)
    guard = Guard(app.create(index, nni=True), [server.token], prefix=server.prefix)
    with registry.advertised(server):
        DashboardServer(guard, run_is_going.is_alive).run(listeners)


if __name__ == "__main__":
    main()
