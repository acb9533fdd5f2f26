"""All the places where trials could run: which have a lease, which have room, and which have failed."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from trialyard.errors import explain
from trialyard.manager.inbox import Inbox, backoff_s, in_background
from trialyard.manager.leases.bad_machines import Suspects
from trialyard.manager.leases.held_lease import Message, Tenancy
from trialyard.services.base import Service, Status
from trialyard.spec.leases import Lease, Place, label
from trialyard.spec.values import format_duration
from trialyard.store.database import paused
from trialyard.store.home import new_id
from trialyard.store.writer import Writer

DOWN_AFTER = 3  # failures in a row. A place that is down is still tried, as long as another is up.
HELD_BACK_S = 30.0  # how long trials are kept back for a place that is starting, so the first up does not take all
IMPATIENT_S = 10.0  # replaces lostAfter when stopping, or when the platform says that the workers are gone
LAST_CALL_S = 90.0  # when stopping on a paid platform, whose login or storage can be slow
FULL_S = 3.0  # with a full disk and no trial running elsewhere, until the run is paused
NO_PLATFORM_S = 120.0  # and where the platform does not answer either


class Tenant(Protocol):
    """Whoever runs attempts on the leases."""

    def connected(self, tenancy: Tenancy, node: int) -> None: ...
    def event(self, tenancy: Tenancy, node: int, event: Message) -> None: ...
    def rescaled(self, tenancy: Tenancy) -> None: ...
    def never_started(self, tenancy: Tenancy, reason: str) -> None:
        """A lease has passed its start deadline, and no other could take the trial that waits for it."""

    def vacate(self, tenancy: Tenancy, reason: str) -> None:
        """The lease is about to be released. Attempts still on it are lost."""

    def gather(self, tenancy: Tenancy) -> None: ...


@dataclass(eq=False)
class _Site:
    service: Service
    place: Place | None
    tenancy: Tenancy | None = None
    failures: int = 0
    error: str | None = None
    permanent: bool = False
    retry_at: float = 0.0
    release_due: bool = False  # its release has failed
    given_up: bool = False  # by a stop that cannot reach it
    last_turn: int = 0

    def give_up(self) -> None:
        """Its spool may hold results, so it is not released: a later stop or resume reads it first."""
        trouble = self.tenancy and self.tenancy.trouble
        self.given_up, self.error = True, f"it may still run trials. {trouble or 'It does not answer.'}"


class Fleet:
    def __init__(self, services: list[Service], inbox: Inbox, store: Writer, tenant: Tenant) -> None:
        self._services = {service.name: service for service in services}
        self._inbox = inbox
        self._store = store
        self._sites: dict[tuple[str, str], _Site] = {}
        self._concurrency = 1
        self._turn = 0
        self._running_at = inbox.now  # the last time that it was not stopping
        self._moving_at = inbox.now  # and that it was not held up by full disks
        self._said_full: set[str] = set()
        self._closed = threading.Event()
        self.tenancies: dict[str, Tenancy] = {}
        self.tenant = tenant
        self.suspects = Suspects()

    def plan(self, concurrency: int) -> None:
        self._concurrency = concurrency
        planned = {(name, p.name): p for name, service in self._services.items() for p in service.plan(concurrency)}
        for key in planned:
            self._sites.setdefault(key, _Site(self._services[key[0]], None))
        for key, site in self._sites.items():
            site.place = planned.get(key)
            if site.tenancy:
                site.tenancy.place = site.place

    def adopt(self) -> None:
        """Takes over the leases of an earlier manager."""
        for lease in [lease for lease in self._store.leases() if lease.service in self._services]:
            site = self._sites.setdefault((lease.service, lease.place), _Site(self._services[lease.service], None))
            site.release_due = self._hold(site, lease, fresh=False).closing
        for service in self._services.values():
            if service.poll_s is not None:
                in_background(f"status-{service.name}", lambda service=service: self._poll(service))  # type: ignore[misc]

    def pick(self, preferred: str | None, allowed: Callable[[Tenancy], bool] | None = None) -> Tenancy | None:
        """A lease with room: the preferred place, or else the emptiest."""
        loads = self._loads()
        ready, starting = [], 0
        for site in self._usable():
            if site.tenancy and site.tenancy.ready:
                ready.append((site, site.tenancy))
            elif not site.failures and not self._capped(site.service, loads):
                starting += site.tenancy is None or self._inbox.now - site.tenancy.began < HELD_BACK_S
        share = math.ceil(self._concurrency / (len(ready) + starting)) if starting else self._concurrency
        free = [
            (tenancy.lease.place != preferred, len(tenancy.attempts), site.last_turn, index)
            for index, (site, tenancy) in enumerate(ready)
            if len(tenancy.attempts) < share and not tenancy.why_full() and not self._capped(site.service, loads)
            if not allowed or allowed(tenancy)
        ]
        if not free:
            return None
        site, tenancy = ready[min(free)[-1]]
        self._turn = site.last_turn = self._turn + 1
        return tenancy

    def sole(self) -> Tenancy | None:
        """The lease that will get every trial, if there is one. Its runner can keep to the concurrency itself."""
        sites = self._usable()
        if len(sites) != 1 or not (site := sites[0]).place or not site.tenancy or not site.tenancy.ready:
            return None
        limited = site.place.once or site.place.nodes > 1 or site.place.slots or site.service.section.trial_concurrency
        return None if limited or site.tenancy.why_full() else site.tenancy

    def grow(self, open_trials: int, unplaced: int) -> None:
        """Asks for leases until there are as many as open trials, and one starting for each that has no room."""
        if all(site.tenancy for site in self._sites.values()):
            return
        held = [t for site in self._usable() if (t := site.tenancy) and not t.closing]
        held = [t for t in held if t.lease.generation is not None or not t.ailing]
        wanted = max(open_trials - len(held), unplaced - sum(not tenancy.ready for tenancy in held))
        counts = Counter(tenancy.lease.service for tenancy in held)
        free = [
            site
            for site in self._usable()
            if not site.tenancy and not site.permanent and site.retry_at <= self._inbox.now
        ]
        for _ in range(wanted):
            free = [site for site in free if not site.tenancy and not self._capped(site.service, self._loads())]
            if not free:
                return
            site = min(free, key=lambda site: (site.failures, counts[site.service.name]))
            assert site.place
            counts[site.service.name] += 1
            lease = Lease(new_id(10), site.service.name, site.place.name, site.place.request, site.place.nodes)
            self._store.save_lease(lease)
            self._store.sync()  # before it is requested, so that any later process can release it
            self._hold(site, lease, fresh=True)

    def places(self) -> list[Place]:
        return [site.place for site in self._usable() if site.place]

    def openings(self) -> int:
        """How many places have no lease yet, or one that is starting."""
        return sum(not (site.tenancy.ready if site.tenancy else site.permanent) for site in self._usable())

    def clearing(self) -> int:
        """How many of a platform's leases have done their work, and still take up its capacity."""
        held = [site.tenancy for site in self._usable() if site.place and not (site.place.machines or site.failures)]
        return sum(bool(tenancy.started or tenancy.closing) and not tenancy.attempts for tenancy in held if tenancy)

    def forgive(self) -> None:
        """Lets places that have failed be tried anew."""
        for site in self._sites.values():
            if not site.release_due:
                site.failures, site.error, site.permanent = 0, None, False

    def why_no_room(self) -> str:
        loads = self._loads()
        reasons: dict[str, str] = {}
        for (name, _), site in self._sites.items():
            tenancy = site.tenancy
            if site.place is None:
                continue
            if benched := self.suspects.benched.get((name, site.place.name)):
                reasons[_label(site)] = benched
            elif self._capped(site.service, loads):
                reasons[name] = f"runs {loads[name]} trials, its limit (trialConcurrency)"
            elif tenancy and tenancy.ready:
                reasons[tenancy.lease.label] = tenancy.why_full() or "has its share of the trials"
            else:
                pending = tenancy and tenancy.status and tenancy.status.reason
                reason = pending or (tenancy and (tenancy.refusal or tenancy.trouble)) or site.error
                reasons[_label(site)] = reason or "its worker is starting"
        return "; ".join(f"{label}: {reason}" for label, reason in list(reasons.items())[:5])

    def all_down(self) -> str | None:
        """Why no trial can run anywhere, if that is so."""
        sites = self._usable()
        if any(site.failures < DOWN_AFTER and not site.permanent for site in sites):
            return None
        if any(site.tenancy and (site.tenancy.attempts or site.tenancy.ready) for site in sites):
            return None
        return "\n".join(f"{_label(site)}: {site.error}" for site in sites)

    def tick(self, *, needed: bool, stopping: bool) -> None:
        """`needed`: more trials may come. Otherwise an idle lease is released, as it may cost money."""
        usable = set(self._usable())
        self._running_at = self._running_at if stopping else self._inbox.now
        if not stopping:
            self._mind_full_disks()
        for site in self._sites.values():
            tenancy = site.tenancy
            if tenancy is None or site.given_up:
                continue
            if tenancy.closing:
                if site.release_due and site.retry_at <= self._inbox.now:
                    site.release_due = False
                    tenancy.release(self.tenant.gather)
            elif not self._handle_trouble(site, tenancy, stopping) and not tenancy.attempts:
                spent = (
                    site not in usable or tenancy.is_outdated or (site.place and site.place.once and tenancy.started)
                )
                if spent or not needed:
                    self.release(tenancy, "")

    def release(self, tenancy: Tenancy, reason: str) -> None:
        self.tenant.vacate(tenancy, reason)
        tenancy.release(self.tenant.gather)

    def force_release(self, reason: str) -> None:
        """For runners that can be reached, and have told all they know, but do not obey."""
        for site in self._sites.values():
            held = site.tenancy
            if held is None or held.closing or site.given_up or held.trouble or not held.caught_up:
                continue
            if held.reachable or not site.service.paid:  # else it is still to have its last call
                self.release(held, reason)

    def retry_releases(self) -> None:
        for site in self._sites.values():
            site.retry_at = 0.0

    def settled(self) -> bool:
        """Whether each lease is released, given up, or has failed to be released more than once."""
        return all(
            site.tenancy is None or site.given_up or (site.release_due and site.retry_at and site.failures > 1)
            for site in self._sites.values()
        )

    def left_behind(self) -> list[str]:
        return [f"{_label(site)}: {site.error or 'not released.'}" for site in self._sites.values() if site.tenancy]

    def close(self) -> None:
        self._closed.set()
        for tenancy in self.tenancies.values():
            tenancy.abandon()
        for service in self._services.values():
            service.close()

    # What tenancies report

    def connected(self, tenancy: Tenancy, node: int) -> None:
        self.tenant.connected(tenancy, node)

    def event(self, tenancy: Tenancy, node: int, event: Message) -> None:
        if event["type"] == "started" or (event["type"] == "ended" and not tenancy.left):
            site = self._site(tenancy)
            site.failures, site.error = 0, None
        self.tenant.event(tenancy, node, event)

    def rescaled(self, tenancy: Tenancy) -> None:
        self.tenant.rescaled(tenancy)

    def broke(self, tenancy: Tenancy, reason: str, permanent: bool) -> None:
        if tenancy.left not in ("idle", "done"):
            self._fail(self._site(tenancy), reason, permanent)
        self.release(tenancy, f"{tenancy.lease.label}: {reason}")

    def released(self, tenancy: Tenancy, error: str | None) -> None:
        site = self._site(tenancy)
        if error:
            site.release_due = True
            self._fail(site, error, False)
        else:
            site.tenancy = None
            del self.tenancies[tenancy.lease.id]

    def _mind_full_disks(self) -> None:
        """Other workers go on. When only full ones are left, the manager leaves, which is as safe as any crash."""
        held = self.tenancies.values()
        full = {t: f"{t.lease.label}: {t.full_disk}" for t in held if t.full_disk and not t.service.paid}
        for tenancy, text in full.items():
            if text not in self._said_full:
                tenancy.service.context.notify(f"{text}. Its trials wait until some room is freed.")
        self._said_full = set(full.values())
        if not full or any(tenancy.attempts for tenancy in held if tenancy not in full):
            self._moving_at = self._inbox.now
        elif self._inbox.now - self._moving_at > FULL_S:
            raise paused("; ".join(full.values()), self._store.folder)

    def _handle_trouble(self, site: _Site, tenancy: Tenancy, stopping: bool) -> bool:
        """For workers that are gone, have not come, or are silent. False if there is nothing to do about them."""
        gone = tenancy.status.reason if tenancy.status and tenancy.status.state == "gone" else None
        lost = gone is not None and not site.service.keeps_files  # else its channel tells, once all is read
        patience = _patience_s(site.service, stopping, lost)
        if gone is not None and self._nothing_left_to_read(site, tenancy):
            self.broke(tenancy, gone, False)
        elif overdue := tenancy.overdue():
            self._never_came(tenancy, overdue)
        elif stopping and tenancy.between_generations:
            self.release(tenancy, "")
        elif stopping and site.service.paid and tenancy.attempts and not (lost or tenancy.reachable):
            self._last_call(site, tenancy)
        elif tenancy.silent_s <= patience:
            return False
        elif stopping and tenancy.attempts and gone is None:
            site.give_up()
        else:
            tenancy.trouble = gone or tenancy.trouble or "It does not answer."
            self.broke(tenancy, f"out of reach for {format_duration(patience)}: {tenancy.trouble}", False)
        return True

    def _nothing_left_to_read(self, site: _Site, tenancy: Tenancy) -> bool:
        """Of a lease that is gone. The other nodes' spools may still hold a result, so they get time to be read."""
        drained = tenancy.lease.nodes == 1 or self._inbox.now - tenancy.status_since > IMPATIENT_S
        return drained and site.place is not None and not site.place.spool_survives and not tenancy.reachable

    def _never_came(self, tenancy: Tenancy, reason: str) -> None:
        alone = not any(other.ready or other.attempts for other in self.tenancies.values())
        if alone:
            self.tenant.never_started(tenancy, f"{tenancy.lease.label}: {reason}")
        self.broke(tenancy, reason, permanent=alone)

    def _last_call(self, site: _Site, tenancy: Tenancy) -> None:
        """For a paid lease that a stop cannot reach. If its platform answers, the fault is not in our own network."""
        waited_s = self._inbox.now - self._running_at
        if tenancy.status_at > self._running_at and waited_s > LAST_CALL_S:
            self.broke(tenancy, "it does not answer, and would bill on. It is released unread.", False)
        elif waited_s > NO_PLATFORM_S:
            site.give_up()

    def _fail(self, site: _Site, error: str, permanent: bool) -> None:
        if error != site.error:
            site.service.context.notify(f"{_label(site)}: {error}")
        site.error, site.permanent = error, site.permanent or permanent
        site.retry_at = self._inbox.now + backoff_s(site.failures)
        site.failures += 1

    def _hold(self, site: _Site, lease: Lease, fresh: bool) -> Tenancy:
        tenancy = Tenancy(lease, site.place, site.service, self, self._inbox, self._store)
        site.tenancy = self.tenancies[lease.id] = tenancy
        tenancy.open(fresh)
        return tenancy

    def _usable(self) -> list[_Site]:
        return [site for key, site in self._sites.items() if site.place and key not in self.suspects.benched]

    def _site(self, tenancy: Tenancy) -> _Site:
        return self._sites[tenancy.lease.service, tenancy.lease.place]

    def _loads(self) -> Counter[str]:
        loads: Counter[str] = Counter()
        for tenancy in self.tenancies.values():
            loads[tenancy.lease.service] += len(tenancy.attempts)
        return loads

    @staticmethod
    def _capped(service: Service, loads: Counter[str]) -> bool:
        return loads[service.name] >= (service.section.trial_concurrency or math.inf)

    def _poll(self, service: Service) -> None:
        said = None
        while not self._closed.wait(service.poll_s):
            leases = [t.lease for t in list(self.tenancies.values()) if t.service is service and not t.closing]
            try:
                if leases:
                    self._inbox.post(self._take_statuses, service.status(leases))
            except Exception as error:  # not knowing is never read as finished
                if explain(error) != said:
                    service.context.notify(f"{service.name}: cannot read the status: {(said := explain(error))}")

    def _take_statuses(self, statuses: Mapping[str, Status]) -> None:
        for lease, status in statuses.items():
            if lease in self.tenancies:
                self.tenancies[lease].note_status(status)


def _patience_s(service: Service, stopping: bool, lost: bool) -> float:
    """How long its workers may be silent."""
    if not (stopping or lost):
        return service.section.lost_after
    return min(service.section.lost_after, LAST_CALL_S if service.paid and not lost else IMPATIENT_S)


def _label(site: _Site) -> str:
    if site.tenancy:
        return site.tenancy.lease.label
    return label(site.service.name, site.place.name if site.place else site.service.name)
