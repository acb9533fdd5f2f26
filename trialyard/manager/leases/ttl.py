"""Keeps the leases of a live manager from expiring, and releases those that have."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trialyard.errors import explain
from trialyard.manager.events import Renewed
from trialyard.manager.leases.held_lease import HeldLease, LeaseContext
from trialyard.services.base import Service
from trialyard.services.ownership import Stamp
from trialyard.spec.leases import Lease, LeaseState

RENEWALS = 4  # Each lease is renewed this often within one ttl, so some renewals may fail.
BATCH_SIZE = 50  # The leases that one thread renews in a row.
LONGEST_PAUSE_S = 60.0


class Swept(NamedTuple):
    lease: Lease
    stamp: Stamp
    expired: bool
    error: str | None = None  # why it could not be released


class Renewer:
    """Renews all of a service's leases together. It goes by the wall clock, as expiry does while this machine sleeps.

    `leases` are the service's, by id. The pool keeps that up to date.
    """

    def __init__(self, context: LeaseContext, leases: Mapping[str, HeldLease]) -> None:
        self._context = context
        self._leases = leases
        self._period_s = context.service.section.ttl / RENEWALS
        self._due_at = context.runtime.wall_time() + self._period_s
        # Adopted leases may be close to their expiry. One without a place is most often about to be released.
        self._owed = {name for name, lease in leases.items() if lease.place}
        self._running_jobs = 0
        self._last_error: str | None = None
        if context.service.has_stamps():
            self._renew()

    def renewed(self, event: Renewed) -> None:
        self._running_jobs -= 1
        self._owed.update(event.errors)
        for name, error in event.errors.items():
            lease = self._leases.get(name)
            if lease and lease.record.state is LeaseState.ACTIVE and explain(error) != self._last_error:
                self._last_error = explain(error)
                lease.service.context.notify(f"{lease.label}: cannot renew its ttl: {self._last_error}")

    def _renew(self) -> None:
        runtime = self._context.runtime
        runtime.call_later(min(self._period_s / RENEWALS, LONGEST_PAUSE_S), self._renew)
        if self._running_jobs:
            return
        if runtime.wall_time() >= self._due_at:
            self._due_at = runtime.wall_time() + self._period_s
            self._owed = set(self._leases)
        owed = [self._leases[name] for name in self._owed if name in self._leases]
        records = [lease.record for lease in owed if lease.state.is_open]
        self._owed = set()
        for first in range(0, len(records), BATCH_SIZE):
            self._running_jobs += 1
            job = functools.partial(self._renew_job, records[first : first + BATCH_SIZE])
            self._context.executors.upkeep.submit(job)

    def _renew_job(self, records: list[Lease]) -> Renewed:
        service, errors = self._context.service, {}
        for record in records:
            try:
                service.renew(record)
            except Exception as error:
                errors[record.id] = error
        return Renewed(service.name, errors)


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
