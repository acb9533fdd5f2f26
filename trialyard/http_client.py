"""Makes one HTTP request. It is slow to import, so a module that `run` loads imports it on use."""

import http.client
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import NamedTuple


class Reply(NamedTuple):
    status: int
    reason: str
    headers: http.client.HTTPMessage
    body: bytes


class NoReply(OSError):
    def __init__(self, error: Exception) -> None:
        self.cause = error.reason if isinstance(error, urllib.error.URLError) else error
        self.was_sent = not isinstance(error, urllib.error.URLError)
        super().__init__(str(self.cause))


def request(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout_s: float, use_proxy: bool = True
) -> Reply:
    """Returns the reply whatever its status, and raises NoReply if there is none.

    It follows no redirect: urllib would drop the body, and turn the request into a GET without a word.
    """
    opener, proxies = urllib.request.OpenerDirector(), urllib.request.ProxyHandler(None if use_proxy else {})
    for handler in (
        proxies,
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(),
        urllib.request.UnknownHandler(),
    ):
        opener.add_handler(handler)
    try:
        with opener.open(urllib.request.Request(url, body, dict(headers), method=method), timeout=timeout_s) as reply:
            return Reply(reply.status, reply.reason, reply.headers, reply.read())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise NoReply(error) from None
