"""Sends a lease's workers the files that they wait for, such as their data."""

from typing import TYPE_CHECKING

from trialyard.errors import explain
from trialyard.manager.events import Supplied
from trialyard.manager.leases.context import LeaseContext
from trialyard.manager.runtime import backoff_s, error_of
from trialyard.services.base import ServiceError

if TYPE_CHECKING:
    from trialyard.manager.leases.held_lease import HeldLease


class Supplier:
    """A runner says what it waits for until it has it. So a transfer that was cut is simply asked for again."""

    def __init__(self, lease: "HeldLease", context: LeaseContext) -> None:
        self.failure: str | None = None  # Why no further try would work.
        self._lease = lease
        self._context = context
        self._busy: set[int] = set()  # The nodes with a transfer under way, or with a pause after one.
        self._tries: dict[tuple[int, str], int] = {}

    def attend(self, node: int) -> None:
        lease = self._lease
        capacity = lease.workers[node].capacity if node < len(lease.workers) else None
        awaited = capacity.get("awaits") if capacity else None
        if not awaited or node in self._busy or self.failure or not (lease.place and lease.state.is_open):
            return
        self._busy.add(node)
        supply, record = lease.service.supply, lease.record
        self._context.submit("supply", lambda: Supplied(lease, node, awaited, error_of(supply, record, node, awaited)))

    def supplied(self, event: Supplied) -> None:
        lease, error = self._lease, event.error
        if not lease.state.is_open:
            return
        if isinstance(error, ServiceError) and error.permanent:
            self.failure = explain(error)
            lease.mark_changed()
            return
        if error:
            text = f"{lease.label}: sending its files was cut short: {explain(error)} It will go on from there."
            lease.service.context.notify_once(text)
        key = event.node, repr(event.digests)
        self._tries[key] = self._tries.get(key, 0) + 1
        self._context.runtime.call_later(backoff_s(self._tries[key]), lambda: self._attend_again(event.node))

    def _attend_again(self, node: int) -> None:
        self._busy.discard(node)
        self.attend(node)
