"""A portal's process, which compat/rest/portals.py starts: NNI's API and UI, and our dashboard, for one experiment.

Its arguments are inherited files: its locked record, and then the listening sockets. Its stdin says the rest.
"""

import functools
import json
import os
import socket
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import uvicorn
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from trialyard.compat.rest import portals
from trialyard.compat.rest.routes import Api
from trialyard.compat.rest.stock import with_slash
from trialyard.errors import TrialyardError
from trialyard.manager.control import client
from trialyard.manager.progress import Watcher
from trialyard.web.server import tensorboard_proxy
from trialyard.web.server.auth import Guard


class _Server(uvicorn.Server):
    def __init__(self, portal: portals.Portal, settings: Sequence[str], token: str) -> None:
        self._portal = portal
        self._settings = settings
        self._held = os.open(portal.folder, os.O_RDONLY)  # so that no later folder gets its inode
        self._asked_to_stop = threading.Event()
        self._api = Api(portal.folder, view=portal.view, settings=settings, on_stop=self._asked_to_stop.set)
        theirs = self._api.app(dashboard=f"dashboard/#/e/{quote(portal.folder.name)}")
        routes = [
            Route("/dashboard", lambda _: with_slash("dashboard")),
            *tensorboard_proxy.routes(),
            *tensorboard_proxy.routes(
                "/dashboard"
            ),  # TensorBoard also reads by POST, which a view's dashboard would refuse.
            Mount("/dashboard", self._serve_dashboard),
            Mount("", theirs),
        ]
        app = Guard(Router(routes, redirect_slashes=False), [token], prefix=portal.prefix or "", serves_owner=True)
        super().__init__(
            uvicorn.Config(
                app, log_level="warning", lifespan="off", ws="none", proxy_headers=False, timeout_graceful_shutdown=10
            )
        )

    async def _serve_dashboard(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in ("GET", "HEAD") and (refusal := self._api.why_unchangeable()):
            return await JSONResponse({"error": refusal}, 403)(scope, receive, send)
        app = await run_in_threadpool(_dashboard, self._portal.folder)
        return await app(scope, receive, send)

    def handle_exit(self, sig: int, frame: object) -> None:
        self._asked_to_stop.set()

    def serve_until_stopped(self, listeners: list[socket.socket]) -> None:
        threading.Thread(target=self._wind_up, daemon=True).start()
        self.run(listeners)
        self._stop_experiment()  # a request that was under way may have revived it
        portals.forget(self._portal.folder)

    def _wind_up(self) -> None:
        """It answers STOPPING for as long as trials are ending."""
        while not self._asked_to_stop.wait(1) and self._exists() and self._portal.owner in (0, os.getppid()):
            pass
        self._api.stopping = True
        try:
            self._stop_experiment()
        finally:
            self.should_exit = True

    def _stop_experiment(self) -> None:
        try:
            if not self._portal.view and self._exists():
                client.stop(self._portal.folder, Watcher(), self._settings)
        except TrialyardError as error:
            print(f"error: {error}", file=sys.stderr)

    def _exists(self) -> bool:
        """False once it is deleted or moved, even if another experiment has taken its place."""
        try:
            return os.path.samestat(os.fstat(self._held), os.stat(self._portal.folder))
        except OSError:
            return False


@functools.cache
def _dashboard(folder: Path) -> ASGIApp:
    from trialyard.web.api import experiments
    from trialyard.web.server import app

    return app.create(experiments.ExperimentIndex([folder], home=False))


def main() -> None:
    record, *listeners = map(int, sys.argv[1:])
    for inherited in (record, *listeners):
        os.set_inheritable(inherited, False)
    if lines := sys.stdin.buffer.readlines():  # none, if the start was given up
        server = _Server(portals.Portal.parse(lines[0]), **json.loads(lines[1]))
        server.serve_until_stopped([socket.socket(fileno=listener) for listener in listeners])


if __name__ == "__main__":
    main()
