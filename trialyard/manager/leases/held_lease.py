"""One lease while the manager holds it: acquired, linked to, and in the end released."""

import functools
import math
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from trialyard.errors import InputError, explain
from trialyard.manager.inbox import Inbox, in_background
from trialyard.manager.leases.connection import Link
from trialyard.manager.leases.fetcher import Fetcher
from trialyard.manager.leases.ttl import keep_renewed
from trialyard.services.base import Service, ServiceError, Status
from trialyard.spec.leases import Lease, LeaseState, Place
from trialyard.spec.values import format_duration
from trialyard.store.writer import Writer

Message = dict[str, Any]

STARTING_S = 60.0  # from when a platform says that a job runs, to its runner's first word


class Owner(Protocol):
    def connected(self, tenancy: "Tenancy", node: int) -> None: ...
    def event(self, tenancy: "Tenancy", node: int, event: Message) -> None: ...
    def rescaled(self, tenancy: "Tenancy") -> None: ...
    def broke(self, tenancy: "Tenancy", reason: str, permanent: bool) -> None: ...
    def released(self, tenancy: "Tenancy", error: str | None) -> None: ...


@dataclass
class _Worker:
    number: int  # of the last event taken in
    heard_at: float
    link: Link | None = None
    up: bool = False  # the channel works
    configured: bool = False  # the runner has said how much room it has
    slots: int | None = None
    why_full: str | None = None
    left: str | None = None
    met: bool = False  # this manager has seen its runner alive and attended
    read_to: float = 0.0  # the time of the last event taken in; infinite while no more can be had
    gone: str | None = None  # why its runner has ended, once all its events are in
    gone_at: float = 0.0


class Tenancy:
    """`place` is None for a lease that takes no more trials, as its service would not plan it now."""

    def __init__(
        self, lease: Lease, place: Place | None, service: Service, owner: Owner, inbox: Inbox, store: Writer
    ) -> None:
        self.lease = lease
        self.place = place
        self.service = service
        self.is_outdated = not service.has_current_code(lease)
        self.attempts: set[str] = set()
        self.last_writer: str | None = None  # an attempt that wrote beside the code, if none has started since
        self._holds = 0
        self.started = 0  # attempts ever put here
        self.began = inbox.now
        self.status: Status | None = None  # the platform's own word
        self.status_since = inbox.now
        self.status_at = -1.0  # when that was last said
        self.trouble: str | None = None  # why it cannot be reached
        self.left: str | None = None  # why its runner exited, if it did so in good order
        self.refusal: str | None = None  # why its runner cannot do what is asked
        self.caught_up = True  # nothing was waiting in the spool when it was last read
        self._owner = owner
        self._inbox = inbox
        self._store = store
        self._workers: list[_Worker] = []
        self._outbox: dict[int, list[Message]] = {}
        self._fetcher = Fetcher(store.folder, lambda node: service.connect(self.lease, node))
        # One thread does all that may block, in order. So a release never overtakes its own acquire.
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._fetching: set[tuple[Any, ...]] = set()
        self._untouched = False
        self._let_go = threading.Event()
        self._unfetched: str | None = None  # what failed to come back during this try at a release
        in_background(f"lease-{lease.id}", self._work)

    def open(self, fresh: bool) -> None:
        if self.lease.state is LeaseState.ACTIVE:
            self._link()
        elif self.lease.state is LeaseState.REQUESTED:
            self._jobs.put(lambda: self._acquire(fresh))
        if not self.closing and self.service.has_stamps():
            later = fresh or not self.place  # without a place it is most often about to be released
            in_background("renew", lambda: keep_renewed(self.service, lambda: self.lease, self._let_go, later))

    @property
    def closing(self) -> bool:
        return self.lease.state in (LeaseState.RELEASING, LeaseState.RELEASED)

    @property
    def reachable(self) -> bool:
        return bool(self._workers) and all(worker.up for worker in self._workers)

    @property
    def ready(self) -> bool:
        return not self.closing and self.reachable and all(worker.configured for worker in self._workers)

    @property
    def ailing(self) -> bool:
        """Whether another lease is needed in its place. A job that is only just starting cannot be reached either."""
        unheard = self.service.poll_s is not None and not any(worker.number for worker in self._workers)
        state = self.status.state if self.status else "running"
        starting = unheard and (state == "pending" or (state == "running" and self.silent_s < STARTING_S))
        return bool(self.left or (self.trouble and not starting))

    @property
    def between_generations(self) -> bool:
        pending = self.status is not None and self.status.state == "pending"
        return pending and self.lease.generation is not None and not self.reachable

    @property
    def silent_s(self) -> float:
        """Of the manager's waking time, for the worker that has been silent longest."""
        return max((self._inbox.now - w.heard_at for w in self._workers if not w.gone), default=0.0)

    @property
    def full_disk(self) -> str | None:
        folders = (w.link.full_disk for w in self._workers if w.link and w.up and not w.gone)
        return next((f"the disk of {folder} is full" for folder in folders if folder), None)

    def overdue(self) -> str | None:
        """Why it has not started, if it has been pending for too long."""
        limit, status = self.place and self.place.start_timeout_s, self.status
        if limit and status and status.state == "pending" and not self.started and self._inbox.now - self.began > limit:
            return f"did not start within {format_duration(limit)} (startTimeout): {status.reason}"
        return None

    def why_full(self) -> str | None:
        """For a lease that is ready: None if it has room for one more trial."""
        place, count = self.place, len(self.attempts)
        if place is None or self.is_outdated or self.left or self.refusal or (place.once and self.started):
            return "takes no more trials"
        if self._holds:
            return "its best trial's files are being fetched"
        if full := self.full_disk:
            return full
        if place.slots is not None and count >= place.slots:
            return f"runs {count} trials, its limit (trialConcurrency)"
        return next((w.why_full for w in self._workers if w.slots is not None and count >= w.slots), None)

    def send(self, command: Message, node: int | None = None) -> None:
        """To one node or all. It leaves with `flush`, after the store has committed what it stands on."""
        for target in range(self.lease.nodes) if node is None else [node]:
            self._outbox.setdefault(target, []).append(command)

    def flush(self) -> None:
        while self._outbox:
            node, commands = self._outbox.popitem()
            if self._workers and (link := self._workers[node].link):
                link.send(commands)

    def fetch(self, job: Callable[..., None], *arguments: Any) -> None:
        """Queues one of Fetcher's methods, unless it is queued already. What fails is asked for again at release."""
        key, last_chance = (job, *arguments), self.closing

        def run() -> None:
            self._fetching.discard(key)
            try:
                if not (self._unfetched or self._untouched if last_chance else self.trouble):
                    job(self._fetcher, *arguments)
            except Exception as error:
                if last_chance:
                    self._unfetched = f"{arguments[-1]} has not come back: {explain(error)}"

        if last_chance:
            self._jobs.put(run)
        elif key not in self._fetching:
            self._fetching.add(key)
            self._jobs.put(run)

    def hold_until_fetched(self) -> None:
        """No trial starts here until all that has been queued so far is fetched."""

        def let_go() -> None:
            self._holds -= 1

        self._holds += 1
        self._jobs.put(lambda: self._inbox.post(let_go))

    def note_status(self, status: Status) -> None:
        if not self.status or self.status.state != status.state:
            self.status_since = self._inbox.now
        self.status, self.status_at = status, self._inbox.now
        if status.state == "pending":  # a queue is not a lost worker
            for worker in self._workers:
                worker.heard_at = self._inbox.now
        elif status.generation not in (None, self.lease.generation) and self.lease.state is LeaseState.ACTIVE:
            self._rescale(status)

    def release(self, gather: Callable[["Tenancy"], None]) -> None:
        """`gather` asks for the files that are to come back first. May be called again after a failure."""
        self._let_go.set()
        self._unlink()
        if self.lease.state is LeaseState.REQUESTED:
            in_background("interrupt", functools.partial(self.service.interrupt, self.lease))
        self._enter(LeaseState.RELEASING)
        self._store.sync()  # the spool is about to go
        gather(self)
        self._jobs.put(self._release)

    def abandon(self) -> None:
        """Lets go of the threads. The lease itself stays as it is."""
        self._let_go.set()
        self._unlink()
        self._jobs.put(self._fetcher.close)
        self._jobs.put(None)

    # In the lease's own thread

    def _work(self) -> None:
        while job := self._jobs.get():
            job()

    def _acquire(self, fresh: bool) -> None:
        try:
            self.service.acquire(self.lease)
        except Exception as error:
            self._untouched = fresh and isinstance(error, ServiceError) and error.untouched
            self._inbox.post(self._failed, error)
        else:
            self._inbox.post(self._acquired)

    def _release(self) -> None:
        self._fetcher.close()
        unfetched, self._unfetched = self._unfetched, None
        try:
            if not self._untouched:
                self.service.release(self.lease)
        except Exception as error:
            self._inbox.post(self._owner.released, self, explain(error))
            return
        if unfetched and self.service.keeps_files:  # the lease stays on the books, so that it is tried again
            self._inbox.post(self._owner.released, self, f"its trials have ended, but {unfetched}")
            return
        if unfetched:
            self.service.context.notify(f"{self.lease.label}: {unfetched}")
        self._inbox.post(self._released)

    # In the loop

    def _enter(self, state: LeaseState) -> None:
        self.lease = replace(self.lease, state=state)
        self._store.save_lease(self.lease)

    def _acquired(self) -> None:
        if not self.closing:
            self._enter(LeaseState.ACTIVE)
            self._link()

    def _failed(self, error: Exception) -> None:
        self.trouble = explain(error)
        if not self.closing:
            permanent = isinstance(error, InputError) or (isinstance(error, ServiceError) and error.permanent)
            self._owner.broke(self, self.trouble, permanent)

    def _released(self) -> None:
        self._enter(LeaseState.RELEASED)
        if self._untouched:
            self._store.drop_lease(self.lease)
        self.abandon()
        self._owner.released(self, None)

    def _link(self) -> None:
        for node in range(self.lease.nodes):
            offset, number = self._store.spool(self.lease.id, node)
            connect = functools.partial(self.service.connect, self.lease, node)
            self._workers.append(_Worker(number, self._inbox.now, Link(self._inbox, self, node, offset, connect)))

    def _rescale(self, status: Status) -> None:
        """New workers have taken the place of the old ones, each with an empty spool."""
        self._unlink()
        self._jobs.put(self._fetcher.close)
        self._workers, self._outbox, self.left, self.trouble = [], {}, None, None
        self.lease = replace(self.lease, generation=status.generation, nodes=status.nodes)
        self._store.save_lease(self.lease)
        for node in range(status.nodes):
            self._store.save_spool(self.lease.id, node, 0, 0)
        self._owner.rescaled(self)
        self._link()

    def _unlink(self) -> None:
        for worker in self._workers:
            if worker.link:
                worker.link.close()
            worker.link = None

    def connected(self, node: int) -> None:
        if not self.closing:
            self._owner.connected(self, node)

    def disconnected(self, node: int, error: Exception) -> None:
        if self.closing:
            return
        if self.trouble is None and not (self.status and self.status.state != "running"):
            self.service.context.notify(f"{self.lease.label}: {explain(error)} Its trials go on; reconnecting.")
        self._workers[node].up, self._workers[node].read_to = False, math.inf
        self.trouble = explain(error)
        self._end_if_over()

    def delivered(self, node: int, events: list[Message], offset: int, ended: str | None) -> None:
        worker = self._workers[node]
        worker.heard_at, worker.up = self._inbox.now, True
        worker.read_to = events[-1].get("time", 0.0) if events else math.inf
        worker.met |= not events and ended is None
        self.caught_up = not events
        if self.trouble and self.reachable:
            self.trouble = None
            self.service.context.notify(f"{self.lease.label}: connected.")
        for event in events:
            if event.get("n", 0) > worker.number:
                worker.number = event["n"]
                self._take(worker, node, event)
        if events:  # in the transaction that holds what they caused, so each counts once
            self._store.save_spool(self.lease.id, node, offset, worker.number)
        if self.refusal and not self.attempts:  # trials from before a resume may finish first
            self._owner.broke(self, self.refusal, True)
            return
        if ended is not None:
            worker.gone, worker.gone_at = worker.left or ended or "it gave no reason", time.time()
            if self._is_replaced(worker):
                worker.up = False
        self._end_if_over()

    def _take(self, worker: _Worker, node: int, event: Message) -> None:
        if event["type"] == "capacity":
            worker.configured, worker.slots, worker.why_full = True, event["slots"], event["reason"]
            self.refusal = None
        elif event["type"] == "refused":
            self.refusal = event["reason"]
        elif event["type"] in ("leaving", "exit"):
            # A job that leaves the queue while the manager is away is stopped by its courier. That is no failure.
            unattended = event["reason"] == "stopped" and not (worker.met or worker.configured or self.started)
            self.left = worker.left = "idle" if unattended else event["reason"]
        elif event["type"] == "notice":
            self.service.context.notify_once(event["text"])
        elif "attempt" in event:
            self._owner.event(self, node, event)

    def _end_if_over(self) -> None:
        """One runner's end is the lease's, but not before the others have told what they knew by then."""
        living = [worker for worker in self._workers if not worker.gone]
        for node, worker in enumerate(self._workers):
            if not worker.gone or self._is_replaced(worker):
                continue
            if living and self.attempts:
                if worker.left == "done" or (worker.left == "idle" and self._has_done_its_part(node)):
                    continue
                if any(other.read_to < worker.gone_at for other in living):
                    continue
            self._owner.broke(self, f"its runner ended: {worker.gone}.", False)
            return

    def _is_replaced(self, worker: _Worker) -> bool:
        """Where the platform rescales, the status will tell whether others follow."""
        return worker.left == "preempted" and self.lease.generation is not None

    def _has_done_its_part(self, node: int) -> bool:
        attempts = [one for one in self._store.attempts(place=self.lease.place) if one.id in self.attempts]
        return all(node in attempt.progress.get("ended", []) for attempt in attempts)
