"""Calls to one namespace of an API server, as plain JSON, with errors that say what to do."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from trialyard.services.base import ServiceError
from trialyard.services.kubernetes.login import Login, client_library

Json = dict[str, Any]

CONNECT_S = 10
ANSWER_S = 30
WATCH_S = 120  # The server ends a watch after this long, so a longer silence means a dead connection.


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str
    install: str = ""  # What has to be installed for a cluster to have this kind.

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


POD = Kind("v1", "Pod", "pods")
EVENT = Kind("v1", "Event", "events")
SECRET = Kind("v1", "Secret", "secrets")
CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class ApiError(ServiceError):
    """`message` is the server's own, if it answered."""

    def __init__(self, message: str, status: int = 0, fix: str = "") -> None:
        permanent = status in (400, 401, 403, 404, 422) and "exceeded quota" not in message
        # A server that is starting refuses everybody, until it has loaded its accounts and roles.
        transient = status in (0, 401, 429) or status >= 500 or (status == 403 and " cannot " in message)
        super().__init__(message + fix, permanent=permanent, transient=transient, status=status)


class Api:
    def __init__(self, login: Login) -> None:
        self.namespace = login.namespace
        self.configuration = login.configuration()
        self.configuration.retries = False  # Only the callers know which requests are safe to repeat.
        self.configuration.connection_pool_maxsize = 64
        self._client = client_library().client.ApiClient(self.configuration)

    def path(self, kind: Kind, name: str = "") -> str:
        root = "apis" if kind.group else "api"
        return f"/{root}/{kind.api_version}/namespaces/{self.namespace}/{kind.plural}/{name}".rstrip("/")

    def get(self, kind: Kind, name: str) -> Json | None:
        with _unless(404):
            return self.call("GET", self.path(kind, name), kind)
        return None

    def list(self, kind: Kind, **selectors: str) -> Json:
        return self.call("GET", self.path(kind), kind, selectors)

    def create(self, kind: Kind, body: Json, **query: str) -> Json | None:
        """None if it was there already. Without Strict, a misspelt field would just be dropped."""
        with _unless(409):
            return self.call("POST", self.path(kind), kind, {"fieldValidation": "Strict", **query}, body)
        return None

    def delete(self, kind: Kind, name: str = "", **query: str) -> bool:
        """Whether it was there."""
        with _unless(404):
            return bool(self.call("DELETE", self.path(kind, name), kind, query))
        return False

    def allows(self, verb: str, kind: Kind, subresource: str = "") -> bool:
        asked = {"namespace": self.namespace, "verb": verb, "group": kind.group, "resource": kind.plural}
        review = {"spec": {"resourceAttributes": {**asked, "subresource": subresource}}}
        return bool(self.call("POST", _REVIEWS, kind, body=review)["status"]["allowed"])

    def watch(self, kind: Kind, version: str, **selectors: str) -> Iterator[tuple[str, Json]]:
        query = {**selectors, "watch": "true", "resourceVersion": version, "timeoutSeconds": str(WATCH_S)}
        with self._answer("GET", self.path(kind), kind, query, None, WATCH_S + ANSWER_S) as response:
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("message", ""), event["object"].get("code", 0))
                yield event["type"], event["object"]

    def call(
        self, method: str, path: str, kind: Kind, query: Mapping[str, str] | None = None, body: Json | None = None
    ) -> Json:
        with self._answer(method, path, kind, query or {}, body, ANSWER_S) as response:
            return dict(json.loads(response.data))

    def address(self, path: str, query: Any) -> tuple[str, dict[str, str]]:
        """The URL, and headers with credentials that are fresh."""
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        client = self._client
        try:
            request = client.param_serialize(
                "GET", path, query_params=list(query), header_params=headers, auth_settings=["BearerToken"]
            )
        except Exception as error:  # The kubeconfig's provider may raise anything, and its text may quote a credential.
            raise ApiError(f"cannot renew the login ({type(error).__name__}). Log in again.") from None
        return request[1], request[2]

    def close(self) -> None:
        self._client.close()

    @contextlib.contextmanager
    def _answer(
        self, method: str, path: str, kind: Kind, query: Mapping[str, str], body: Json | None, timeout_s: float
    ) -> Iterator[Any]:
        from urllib3.exceptions import HTTPError

        url, headers = self.address(path, query.items())
        if method == "PATCH":
            headers["Content-Type"] = "application/merge-patch+json"
        try:
            answer = self._client.call_api(method, url, headers, body, _request_timeout=(CONNECT_S, timeout_s))
            if answer.status >= 300:
                raise refusal(answer.status, answer.response.data, kind)
            yield answer.response
        except (HTTPError, OSError, json.JSONDecodeError, client_library().client.ApiException) as error:
            cause = error.__cause__ or error
            text = " ".join(str(getattr(cause, "strerror", None) or cause).split())
            raise ApiError(f"cannot reach the API server at {self.configuration.host}: {text}") from None


def refusal(status: int, body: bytes, kind: Kind) -> ApiError:
    try:
        message = str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        message = ""
    if status == 404 and kind.install and message in ("", "the server could not find the requested resource"):
        message = f"the cluster has no {kind.name} in {kind.api_version}. Install {kind.install}."
    elif status == 401:
        message = "the API server does not accept the kubeconfig's credentials. Log in again."
    elif status == 403 and " cannot " in message:
        return ApiError(message, status, ". Have the service's rbac.yaml, from training_services/, applied.")
    return ApiError(message or f"the API server answered {status}.", status)


@contextlib.contextmanager
def _unless(status: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != status:
            raise
