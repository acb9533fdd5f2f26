"""The few calls that the mirror makes to MLflow, with every failure as a `ServerError`."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urlsplit

from trialyard.errors import TrialyardError
from trialyard.manager.tracking.runs import OWN_TAGS, Point

PAGE = 200  # runs
# MLflow takes requests of up to a megabyte, and a long text may fill 24 KB of that.
TEXTS_PER_REQUEST = 40
_LOGIN_ADVICE = "Set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."


class ServerError(TrialyardError):
    """`kind` is the same for failures that need to be said only once."""

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message)
        self.kind = kind


@dataclass
class Run:
    """What the server has of a run. Of its tags, these are only the ones that we wrote."""

    id: str
    status: str
    tags: dict[str, str]
    is_deleted: bool = False


class Server:
    def __init__(self, address: str) -> None:
        self._address = _with_login_in_variables(address)
        self._is_http = self._address.startswith(("http://", "https://"))
        self._name = f"MLflow at {self._address}" if self._is_http else "MLflow"

    @cached_property
    def _client(self) -> Any:
        from mlflow import MlflowClient

        return MlflowClient(self._address)

    def experiment(self, name: str) -> str:
        """The id of the experiment with that name, which is created if there is none."""
        with self._explained():
            found = self._client.get_experiment_by_name(name)
            if found is None:
                try:
                    return str(self._client.create_experiment(name))
                except Exception:  # Another experiment of ours may have created it at the same moment.
                    if (found := self._client.get_experiment_by_name(name)) is None:
                        raise
        if found.lifecycle_stage != "active":
            advice = "Restore it there, or resume with another name in mlflow.experiment."
            raise ServerError(f"The experiment '{name}' has been deleted in MLflow. {advice}", "deleted")
        return str(found.experiment_id)

    def runs(self, experiment: str, tag: str, value: str) -> list[Run]:
        """All the runs with that tag, also the deleted ones."""
        runs: list[Run] = []
        token = None
        with self._explained():
            from mlflow.entities import ViewType

            while True:
                query = f"tags.`{tag}` = '{value}'"
                page = self._client.search_runs([experiment], query, ViewType.ALL, PAGE, page_token=token)
                runs += map(_run, page)
                if not (token := page.token):
                    return runs

    def create(self, experiment: str, name: str, started_ms: int, tags: Mapping[str, str]) -> Run:
        with self._explained():
            return _run(self._client.create_run(experiment, started_ms, dict(tags), name))

    def log(self, run: Run, tags: Mapping[str, str], params: Mapping[str, str], points: Sequence[Point]) -> None:
        """Sending the same again changes nothing. The client divides the points into requests of 1,000."""
        with self._explained():
            from mlflow.entities import Metric, Param, RunTag

            texts = [*(Param(*item) for item in params.items()), *(RunTag(*item) for item in tags.items())]
            for start in range(0, len(texts) or 1, TEXTS_PER_REQUEST):
                some = texts[start : start + TEXTS_PER_REQUEST]
                self._client.log_batch(
                    run.id,
                    metrics=[Metric(*point) for point in points] if start == 0 else [],
                    params=[text for text in some if isinstance(text, Param)],
                    tags=[text for text in some if isinstance(text, RunTag)],
                    synchronous=True,
                )
        run.tags |= {name: text for name, text in tags.items() if name.startswith(OWN_TAGS)}

    def remove_tag(self, run: Run, name: str) -> None:
        with self._explained():
            self._client.delete_tag(run.id, name)
        del run.tags[name]

    def set_status(self, run: Run, status: str, ended_ms: int | None) -> None:
        with self._explained():
            if ended_ms is None:
                self._client.update_run(run.id, status)
            else:
                self._client.set_terminated(run.id, status, ended_ms)
        run.status = status

    def delete(self, run: Run) -> None:
        with self._explained():
            self._client.delete_run(run.id)
        run.is_deleted = True

    def link(self, experiment: str, run: Run) -> str | None:
        return f"{self._address.rstrip('/')}/#/experiments/{experiment}/runs/{run.id}" if self._is_http else None

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Besides MLflow's own errors, those of its database drivers and plug-ins come here.
            raise self._translated(error) from None

    def _translated(self, error: Exception) -> ServerError:
        status = error.get_http_status_code() if hasattr(error, "get_http_status_code") else None
        if status in (401, 403):
            return ServerError(f"{self._name} refuses this login ({status}). {_LOGIN_ADVICE}", "login")
        if status == 400:
            return ServerError(f"{self._name} refuses a request: {_sentence(error)}", "request")
        # For a connection that failed, MLflow's text quotes several layers of errors. The innermost names the cause.
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:
            cause = inner
        shown = cause if isinstance(cause, OSError) else error
        return ServerError(f"{self._name} cannot be used: {_sentence(shown)}", "unavailable")


def _sentence(error: BaseException) -> str:
    return f"{str(error).strip().rstrip('.') or type(error).__name__}."


def _run(run: Any) -> Run:
    tags = {name: text for name, text in run.data.tags.items() if name.startswith(OWN_TAGS)}
    return Run(run.info.run_id, run.info.status, tags, run.info.lifecycle_stage != "active")


def _with_login_in_variables(address: str) -> str:
    """MLflow quotes the URL in its errors. From these variables it takes the login just as well."""
    parts = urlsplit(address)
    if parts.scheme not in ("http", "https") or parts.username is None:
        return address
    os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(parts.username)
    os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(parts.password or "")
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
