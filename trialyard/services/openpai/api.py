"""OpenPAI's REST API, version 2, within its default rate limits."""

import collections
import http.client
import json
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import yaml

from trialyard import http_client
from trialyard.services import calls
from trialyard.services.base import ServiceError

Json = dict[str, Any]

PAGE = 1000
LIVE = "WAITING,RUNNING,STOPPING,UNKNOWN"
_ADVICE = {
    "UnauthorizedUserError": "The token is wrong or has expired. Make a new one on the portal's profile page.",
    "ForbiddenUserError": "Check username, virtualCluster and storageConfigName, or ask for access.",
    "NoVirtualClusterError": "Correct virtualCluster.",
    "NoStorageError": "Correct storageConfigName.",
    "NoEnoughQuotaError": "The virtual cluster's quota is too small for this job. Ask for less, or use another.",
    "InvalidProtocolError": "Check the section, and openpaiConfig if there is one.",
}


class ApiError(ServiceError):
    """`code` is OpenPAI's name for the error."""

    def __init__(self, message: str, status: int = 0, code: str = "", permanent: bool = False) -> None:
        permanent = permanent or (300 <= status < 500 and status not in (408, 429))
        super().__init__(message, permanent=permanent, transient=not permanent, status=status)
        self.code = code
        self.may_have_acted = not permanent and status != 429


class _Limit:
    """At most `count` calls in any `period_s`."""

    def __init__(self, count: int, period_s: float) -> None:
        self._turns: collections.deque[float] = collections.deque(maxlen=count)
        self._period_s = period_s
        self._lock = threading.Lock()

    def wait(self) -> None:
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._turns[0] + self._period_s) if len(self._turns) == self._turns.maxlen else now
            self._turns.append(turn)
        calls.check_cancelled(turn - now)


def portal(host: str) -> str:
    return (host if "://" in host else f"https://{host}").rstrip("/").removesuffix("/rest-server")


class Api:
    def __init__(self, host: str, user: str, token: Callable[[], str]) -> None:
        self.portal = portal(host)
        self.user = user
        self._token = token
        # Only a server that has answered before is waited for. Otherwise `host` is probably wrong.
        self._reached = False
        # Half of what the server allows, so that the user's other tools still get through.
        self._calls, self._lists, self._submissions = _Limit(300, 60), _Limit(60, 60), _Limit(1800, 3600)

    def submit(self, protocol: Json) -> None:
        self._submissions.wait()
        doubts: list[ApiError] = []  # Failed tries that may have made the job.

        def send() -> None:
            try:
                self._request("POST", "jobs", yaml.safe_dump(protocol, sort_keys=False))
            except ApiError as error:
                doubts.extend([error] if error.may_have_acted else [])
                if error.status != 409:  # 409 means that our own earlier try has made the job.
                    error.untouched = not doubts
                    error.transient &= self._reached or bool(doubts)
                    raise

        calls.call("submit", send)

    def job(self, name: str) -> Json | None:
        return self._about(name, "get", "GET", "")

    def protocol(self, name: str) -> Json | None:
        return self._about(name, "get", "GET", "/config")

    def warning(self, name: str) -> str:
        """The job's latest warning. It makes only one try, because the status of all jobs waits for it."""
        try:
            events = self._request("GET", self._path(name, "/events?type=Warning")).get("data")
        except ApiError:
            return ""
        return str(events[0].get("message") or "") if events else ""

    def stop(self, name: str) -> None:
        self._about(name, "stop", "PUT", "/executionType", {"value": "STOP"})

    def tag(self, name: str, tag: str, present: bool = True) -> None:
        self._about(name, "tag", "PUT" if present else "DELETE", "/tag", {"value": tag})

    def live_jobs(self, keyword: str) -> Iterator[Json]:
        """A job that ends meanwhile shifts the pages, so one that is missing here may still be alive."""
        query = {"username": self.user, "keyword": keyword, "state": LIVE, "order": "submissionTime,ASC", "limit": PAGE}
        offset = 0
        while True:
            self._lists.wait()
            page = self._call("list", "GET", f"jobs?{urlencode({**query, 'offset': offset})}")
            yield from page
            if len(page) < PAGE:
                return
            offset += len(page)

    def look_up(self, kind: str, name: str) -> str:
        """Returns the name if there is such a thing. It is for `doctor`, so it does not wait for a server to return."""
        self._request("GET", f"{kind}/{quote(name, safe='')}")
        return name

    def _about(self, name: str, step: str, method: str, path: str, body: Json | None = None) -> Json | None:
        """None if there is no such job."""
        try:
            return dict(self._call(step, method, self._path(name, path), body))
        except ApiError as error:
            if error.code in ("NoJobError", "NoJobConfigError", "NoTagError"):  # A proxy's 404 says nothing of a job.
                return None
            raise

    def _path(self, name: str, below: str) -> str:
        return f"jobs/{quote(self.user, safe='')}~{name}{below}"

    def _call(self, step: str, method: str, path: str, body: Json | None = None) -> Any:
        return calls.call(step, lambda: self._request(method, path, body))

    def _request(self, method: str, path: str, body: Json | str | None = None) -> Any:
        self._calls.wait()
        url, where = f"{self.portal}/rest-server/api/v2/{path}", urlsplit(self.portal).netloc
        headers, data = {"Authorization": f"Bearer {self._token().strip()}"}, None
        if body is not None:
            data = (body if isinstance(body, str) else json.dumps(body)).encode()
            headers["Content-Type"] = "text/yaml" if isinstance(body, str) else "application/json"
        try:
            reply = http_client.request(method, url, headers, data, calls.TIMEOUT_S)
        except http_client.NoReply as error:
            cause = error.cause
            if isinstance(cause, ssl.SSLCertVerificationError):
                advice = "Name its authority's certificate in $SSL_CERT_FILE."
                raise ApiError(f"{where} is not trusted: {cause.verify_message}. {advice}", permanent=True) from None
            if isinstance(cause, ValueError | http.client.InvalidURL):  # Its text could show the token.
                raise ApiError(
                    "host or token has a character that cannot be sent. Correct it.", permanent=True
                ) from None
            failure = ApiError(f"cannot reach {where}: {cause}. Check host, and its http:// or https://.")
            failure.may_have_acted = not isinstance(cause, ConnectionRefusedError | socket.gaierror | ssl.SSLError)
            raise failure from None
        kind, self._reached = reply.headers.get_content_subtype(), True
        if reply.status >= 300:
            raise _refusal(where, reply)
        if "json" not in kind and "yaml" not in kind:
            raise ApiError(f"{where} does not answer as OpenPAI does. Check host.", permanent=True)
        return json.loads(reply.body) if "json" in kind else yaml.safe_load(reply.body)


def _refusal(where: str, reply: http_client.Reply) -> ApiError:
    try:
        said = dict(json.loads(reply.body))
    except (ValueError, TypeError):
        said = {}
    if reply.status < 400 and (target := urlsplit(reply.headers.get("Location", ""))).netloc:
        return ApiError(f"{where} redirects to {target.scheme}://{target.netloc}. Correct host.", reply.status)
    code = str(said.get("code", ""))
    advice = _ADVICE.get(code) or ("Check host." if not said and reply.status < 429 else "")
    message = str(said.get("message") or reply.reason).rstrip(".")
    return ApiError(f"{where} answers {reply.status}: {message}. {advice}".strip(), reply.status, code)
