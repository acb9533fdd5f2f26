"""Calls NNI's REST API on this machine."""

import contextlib
import json
from typing import Any

from trialyard import http_client
from trialyard.compat.rest.wire import BASE
from trialyard.errors import TrialyardError
from trialyard.web.server.registry import Server

TIMEOUT_S = 300


class Unreachable(TrialyardError, ConnectionError):
    pass


class Refused(TrialyardError, RuntimeError):
    """A RuntimeError, as NNI's own client raises."""


def call(server: Server, method: str, path: str, body: Any = None) -> Any:
    """The decoded reply; None for an empty one. It never goes through a proxy."""
    url, data = server.url() + BASE + path, None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"} | (
        {"Authorization": f"Bearer {server.token}"} if server.token else {}
    )
    try:
        reply = http_client.request(method, url, headers, data, TIMEOUT_S, use_proxy=False)
    except http_client.NoReply as error:
        raise Unreachable(f"No experiment answers on port {server.port}: {error}.") from None
    with contextlib.suppress(ValueError, KeyError, TypeError):
        content = json.loads(reply.body or "null")
        if reply.status == 200:
            return content
        if problem := content["error"]:
            raise Refused(problem)
    raise Refused(f"{url} is not NNI's REST API: it answered {reply.status} {reply.reason}.")
