"""Keeps the leases of a live manager from expiring, and releases those that have."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from trialyard.errors import explain
from trialyard.manager.events import Renewed
from trialyard.manager.leases.context import LeaseContext
from trialyard.manager.runtime import error_of
from trialyard.services.base import Service
from trialyard.services.ownership import Stamp
from trialyard.spec.leases import Lease, LeaseState

RENEWALS = 4  # Each lease is renewed this often within one ttl, so some renewals may fail.
LONGEST_PAUSE_S = 60.0


class Swept(NamedTuple):
    lease: Lease
    stamp: Stamp
    expired: bool
    error: str | None = None  # why it could not be released


class Renewer:
    """Renews a service's leases in rounds. It goes by the wall clock, as expiry does while this machine sleeps."""

    def __init__(self, context: LeaseContext) -> None:
        self._context = context
        self._period_s = context.service.section.ttl / RENEWALS
        self._due_at = context.runtime.wall_time() + self._period_s
        # Adopted leases may be close to their expiry. One without a place is most often about to be released.
        self._owed = {name for name, lease in context.leases.items() if lease.place}
        self._under_way: set[str] = set()
        self._last_error: str | None = None
        if context.service.has_stamps():
            self._renew()

    def renewed(self, record: Lease, error: Exception | None) -> None:
        self._under_way.remove(record.id)
        if error and record.id in self._context.leases:
            self._owed.add(record.id)
            if record.state is LeaseState.ACTIVE and explain(error) != self._last_error:
                self._last_error = explain(error)
                self._context.service.context.notify(f"{record.label}: cannot renew its ttl: {self._last_error}")

    def _renew(self) -> None:
        runtime, leases = self._context.runtime, self._context.leases
        runtime.call_later(min(self._period_s / RENEWALS, LONGEST_PAUSE_S), self._renew)
        if runtime.wall_time() >= self._due_at:
            self._due_at, self._owed = runtime.wall_time() + self._period_s, set(leases)
        for name in self._owed - self._under_way:
            if name in leases and leases[name].state.is_open:
                self._under_way.add(name)
                self._context.submit("renew", functools.partial(self._renew_job, leases[name].record))
        self._owed = set()

    def _renew_job(self, record: Lease) -> Renewed:
        return Renewed(record, error_of(self._context.service.renew, record))


def sweep(service: Service, release: bool) -> Iterator[Swept]:
    """Every stamped lease on a service's platform. One that cannot be released does not hold up the others."""

    from concurrent.futures import ThreadPoolExecutor  # A run does not need it, and starts sooner without.

    def handle(found: tuple[Lease, Stamp]) -> Swept:
        swept = Swept(*found, expired=found[1].left_s < 0)
        try:
            if swept.expired and release:
                service.release(swept.lease)
        except Exception as error:
            return swept._replace(error=explain(error))
        return swept

    with ThreadPoolExecutor(16) as pool:
        yield from pool.map(handle, list(service.stamped()))
