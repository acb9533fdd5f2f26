"""Calls NNI's REST API on this machine."""

import contextlib
import http.client
import json
from typing import Any

from trialyard.compat.rest.wire import BASE
from trialyard.errors import TrialyardError
from trialyard.web.server.registry import LOOPBACK, Server

TIMEOUT_S = 300


class Unreachable(TrialyardError, ConnectionError):
    pass


class Refused(TrialyardError, RuntimeError):
    """A RuntimeError, as NNI's own client raises."""


def call(server: Server, method: str, path: str, body: Any = None) -> Any:
    """The decoded reply; None for an empty one. It never goes through a proxy."""
    port, token, target = server.port, server.token, server.prefix + BASE + path
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    try:
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port, timeout=TIMEOUT_S)) as connection:
            data = None if body is None else json.dumps(body)
            connection.request(method, target, data, headers)
            reply = connection.getresponse()
            text = reply.read()
    except (OSError, http.client.HTTPException) as error:
        raise Unreachable(f"No experiment answers on port {port}: {error}.") from None
    with contextlib.suppress(ValueError, KeyError, TypeError):
        content = json.loads(text or "null")
        if reply.status == 200:
            return content
        problem = content["error"]
        if problem:
            raise Refused(problem)
    raise Refused(f"Port {port} does not serve NNI's REST API at {target}: it answered {reply.status} {reply.reason}.")
