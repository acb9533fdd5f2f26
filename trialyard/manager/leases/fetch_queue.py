"""The files that are still to come back from one lease."""

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from trialyard.errors import explain
from trialyard.manager.events import Fetched
from trialyard.manager.leases.fetcher import Fetcher
from trialyard.manager.runtime import Job

if TYPE_CHECKING:
    from trialyard.manager.leases.held_lease import HeldLease


class _Fetch(NamedTuple):
    method: Callable[..., None]
    arguments: tuple[Any, ...]  # The last of them is the path.
    is_last_chance: bool  # The lease is being released, so a failure has to be reported.
    holds_trials_back: bool  # The next trial on the worker might overwrite these files.


class FetchQueue:
    def __init__(self, fetcher: Fetcher) -> None:
        self.missing: str | None = None  # What has failed to come back during this try at a release.
        self._fetcher = fetcher
        self._waiting: dict[_Fetch, None] = {}
        self._running: list[_Fetch] = []
        self._in_use = threading.Lock()

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def holds_trials_back(self) -> bool:
        return any(fetch.holds_trials_back for fetch in (*self._running, *self._waiting))

    def add(
        self, method: Callable[..., None], arguments: tuple[Any, ...], is_last_chance: bool, holds_trials_back: bool
    ) -> None:
        """What is already waiting is not added again."""
        self._waiting[_Fetch(method, arguments, is_last_chance, holds_trials_back)] = None

    def next_job(self, lease: "HeldLease") -> Job:
        """Takes all that is waiting."""
        self._running, self._waiting = list(self._waiting), {}
        return functools.partial(self._fetch_job, lease, self._running)

    def job_ended(self, missing: str | None) -> None:
        self._running, self.missing = [], missing

    def close(self) -> None:
        """Waits for a running job, so it belongs in a background job."""
        with self._in_use:
            self._fetcher.close()

    def _fetch_job(self, lease: "HeldLease", fetches: list[_Fetch]) -> Fetched:
        with self._in_use:
            for fetch in fetches:
                try:
                    if fetch.is_last_chance or lease.error is None:  # Otherwise each would wait for its time-out.
                        fetch.method(self._fetcher, *fetch.arguments)
                except Exception as error:
                    if fetch.is_last_chance:
                        return Fetched(lease, f"{fetch.arguments[-1]} has not come back: {explain(error)}")
        return Fetched(lease, None)
