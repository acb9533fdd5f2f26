"""Keeps the leases of a live manager from expiring, and releases those that have."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from trialyard.errors import explain
from trialyard.services.base import Service
from trialyard.services.ownership import Stamp
from trialyard.spec.leases import Lease, LeaseState

RENEWALS = 4  # within one ttl, so that some may fail


class Swept(NamedTuple):
    lease: Lease
    stamp: Stamp
    expired: bool
    error: str | None = None  # why it could not be released


def keep_renewed(service: Service, lease: Callable[[], Lease], over: threading.Event, fresh: bool) -> None:
    """Blocks until `over`. It goes by the wall clock, as expiry does, also while this machine sleeps."""
    period_s = service.section.ttl / RENEWALS
    due, said = time.time() + fresh * period_s, None
    while not over.wait(max(0, min(due - time.time(), 60))):
        if time.time() < due:
            continue
        current = lease()
        try:
            service.renew(current)
            due = time.time() + period_s
        except Exception as error:
            due = time.time() + min(period_s / RENEWALS, 60)
            if current.state is LeaseState.ACTIVE and not over.is_set() and explain(error) != said:
                service.context.notify(f"{current.label}: cannot renew its ttl: {(said := explain(error))}")


def sweep(service: Service, release: bool) -> Iterator[Swept]:
    """Every stamped lease on a service's platform. One that cannot be released does not hold up the others."""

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
