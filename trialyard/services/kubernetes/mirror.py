"""A local copy of some objects, kept fresh by one watch. Reading it costs the API server nothing."""

import threading
from collections.abc import Callable

from trialyard.services.base import ServiceError
from trialyard.services.kubernetes.api import Api, ApiError, Json, Kind

RETRY_S = 1.0


class Mirror:
    """`changed` guards it, and is notified of each change. `on_delete` gets the last that was seen of an object."""

    def __init__(
        self,
        api: Api,
        kind: Kind,
        changed: threading.Condition,
        on_delete: Callable[[Json], None] = lambda _: None,
        **selectors: str,
    ) -> None:
        self.error: str | None = None  # why it is out of date
        self._api = api
        self._kind = kind
        self._changed = changed
        self._on_delete = on_delete
        self._selectors = selectors
        self._objects: dict[str, Json] = {}
        self._closed = threading.Event()

    def start(self) -> None:
        """Raises if the first listing fails."""
        threading.Thread(target=self._run, args=(self._list(),), name=f"watch-{self._kind}", daemon=True).start()

    def objects(self) -> list[Json]:
        with self._changed:
            return list(self._objects.values())

    def close(self) -> None:
        self._closed.set()

    def _run(self, version: str) -> None:
        """However a watch ends, a listing follows, so that a version that has expired is never asked for twice."""
        while not self._closed.is_set():
            try:
                for change, item in self._api.watch(self._kind, version or self._list(), **self._selectors):
                    if self._closed.is_set():
                        return
                    self._take(change, item)
            except ServiceError as error:
                if not (isinstance(error, ApiError) and error.status == 410):
                    with self._changed:
                        self.error = str(error)
                        self._changed.notify_all()
            version = ""
            self._closed.wait(RETRY_S)

    def _list(self) -> str:
        listing = self._api.list(self._kind, **self._selectors)
        with self._changed:
            before, self._objects = self._objects, {item["metadata"]["uid"]: item for item in listing["items"]}
            for uid in before.keys() - self._objects.keys():
                self._on_delete(before[uid])
            self.error = None
            self._changed.notify_all()
        return str(listing["metadata"]["resourceVersion"])

    def _take(self, change: str, item: Json) -> None:
        with self._changed:
            if change == "DELETED":
                self._objects.pop(item["metadata"]["uid"], None)
                self._on_delete(item)
            else:
                self._objects[item["metadata"]["uid"]] = item
            self._changed.notify_all()
