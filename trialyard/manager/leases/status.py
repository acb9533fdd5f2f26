"""Asks a platform about all its leases in one call, again and again."""

import functools

from trialyard.errors import explain
from trialyard.manager.events import StatusRead
from trialyard.manager.leases.context import LeaseContext
from trialyard.manager.leases.held_lease import HeldLease
from trialyard.spec.leases import Lease

MAX_STATUSES_PER_S = 2000  # With many leases, the pause between two calls grows beyond the service's own.


class StatusPoller:
    def __init__(self, context: LeaseContext) -> None:
        self._context = context
        self._leases = context.leases
        self._last_error: str | None = None
        self._poll_later()

    def read(self, event: StatusRead) -> list[HeldLease]:
        """Gives the leases that have been rescaled. An error changes nothing: not knowing never means finished."""
        service = self._context.service
        if event.error and explain(event.error) != self._last_error:
            self._last_error = explain(event.error)
            service.context.notify(f"{service.name}: cannot read the status: {self._last_error}")
        self._poll_later()
        known = [(self._leases[name], status) for name, status in event.statuses.items() if name in self._leases]
        return [lease for lease, status in known if lease.take_status(status)]

    def _poll_later(self) -> None:
        if (poll_s := self._context.service.poll_s) is not None:
            self._context.runtime.call_later(max(poll_s, len(self._leases) / MAX_STATUSES_PER_S), self._poll)

    def _poll(self) -> None:
        if records := [lease.record for lease in self._leases.values() if lease.state.is_open]:
            self._context.submit("status", functools.partial(self._status_job, records))
        else:
            self._poll_later()

    def _status_job(self, records: list[Lease]) -> StatusRead:
        service = self._context.service
        try:
            return StatusRead(service.name, service.status(records), None)
        except Exception as error:
            return StatusRead(service.name, {}, error)
