"""A local copy of some objects, kept fresh by one watch. Reading it costs the API server nothing."""

import threading
from collections import defaultdict
from collections.abc import Callable

from trialyard.services.base import ServiceError
from trialyard.services.kubernetes.api import POD, Api, Json, Kind

RETRY_S = 1.0


class WatchCache:
    """`changed` guards it, and is notified of each change. `group_of` gives the key by which an object is found.

    A pod that exists no more stays, with the key `deleted`, because it says why it ended.
    """

    def __init__(
        self,
        api: Api,
        kind: Kind,
        changed: threading.Condition,
        group_of: Callable[[Json], str] = lambda _: "",
        **selectors: str,
    ) -> None:
        self.error: str | None = None  # Why it is out of date.
        self._api = api
        self._kind = kind
        self._changed = changed
        self._group_of = group_of
        self._selectors = selectors
        self._groups: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        self._closed = threading.Event()

    def start(self) -> None:
        """Raises if the first listing fails."""
        threading.Thread(target=self._run, args=(self._list(),), name=f"watch-{self._kind}", daemon=True).start()

    def objects(self, group: str = "", deleted: bool = False) -> list[Json]:
        with self._changed:
            return [item for item in self._groups.get(group, {}).values() if deleted or "deleted" not in item]

    def forget(self, group: str) -> None:
        with self._changed:
            self._groups.pop(group, None)

    def close(self) -> None:
        self._closed.set()

    def _run(self, version: str) -> None:
        """However a watch ends, a listing follows, so that a version that has expired is never asked for twice."""
        while not self._closed.is_set():
            try:
                for change, item in self._api.watch(self._kind, version or self._list(), **self._selectors):
                    if self._closed.is_set():
                        return
                    self._take(item, change == "DELETED")
            except ServiceError as error:
                if error.status != 410:
                    self.error = str(error)
            version = ""
            self._closed.wait(RETRY_S)

    def _list(self) -> str:
        listing = self._api.list(self._kind, **self._selectors)
        listed = {item["metadata"]["uid"] for item in listing["items"]}
        with self._changed:
            for item in [item for group in self._groups.values() for uid, item in group.items() if uid not in listed]:
                self._take(item, deleted=True)
            for item in listing["items"]:
                self._take(item, deleted=False)
            self.error = None
        return str(listing["metadata"]["resourceVersion"])

    def _take(self, item: Json, deleted: bool) -> None:
        with self._changed:
            key, uid = self._group_of(item), item["metadata"]["uid"]
            group = self._groups[key]
            if not deleted:
                group[uid] = item
            elif group.pop(uid, None) and self._kind == POD:
                group[uid] = {**item, "deleted": True}
            if not group:
                del self._groups[key]
            self._changed.notify_all()
