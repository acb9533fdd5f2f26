"""Adds up the time of machines, GPUs and trials, at a cost that does not grow with the trials that have ended."""

from collections.abc import Collection, Iterable
from typing import Any

from trialyard.analysis.usage import Usage
from trialyard.manager.leases.held_lease import HeldLease
from trialyard.manager.runtime import Runtime
from trialyard.manager.trials.outcome import LOST
from trialyard.manager.usage.savings import Savings
from trialyard.spec.experiment import Spec
from trialyard.spec.leases import Attempt
from trialyard.spec.records import State
from trialyard.store.scanner import Scanner
from trialyard.store.writer import Writer

FACT = "meter"


class Meter:
    """The totals are committed together with each attempt's end, so a crash counts no attempt twice."""

    def __init__(self, spec: Spec, store: Writer, runtime: Runtime) -> None:
        self._store = store
        self._runtime = runtime
        self._sections = {section.name: section for section in spec.services}
        self._judged_metric = spec.objective[0].metric if spec.assessor and spec.objective else None
        self._began = runtime.wall_time()
        stored = store.fact(FACT) or self._before_any_meter()
        self._machine_s, self._gpu_s, self._trial_s = stored["seconds"]
        self._savings = Savings(**stored["savings"])
        self._last_manager_at: float = stored["at"]
        # For each lease that has outlived a manager, up to when its time has been counted.
        self._counted_until = {lease.id: self._last_manager_at for lease in store.leases()}
        self._held_nodes, self._looked_at = 0, runtime.now

    def look_at(self, leases: Iterable[HeldLease]) -> None:
        """To be called often. A lease counts from when its runner is up until it is released, busy or idle."""
        self._machine_s += self._held_nodes * (self._runtime.now - self._looked_at)
        self._held_nodes, self._looked_at = 0, self._runtime.now
        for lease in leases:
            is_up = lease.attempts or any(worker.capacity for worker in lease.workers)
            if is_up and lease.state.is_open and not lease.is_pending:
                self._held_nodes += lease.record.nodes
            if lease.record.id in self._counted_until and _was_seen_alive(lease):
                self._count_absence(lease, self._began)

    def attempt_ended(self, attempt: Attempt, lease: HeldLease, state: str, ended: float | None) -> None:
        """The lease has let go of the attempt. `ended` is None if its runner never told of its end."""
        if attempt.started is None:
            return
        if ended is None or state == LOST:
            # It may have vanished days ago, while no manager was there.
            is_from_before = attempt.started < self._began and not _was_seen_alive(lease)
            ended = self._last_manager_at if is_from_before else self._runtime.wall_time()
        if attempt.started < self._began:
            self._count_absence(lease, ended)
        self._trial_s += max(0.0, ended - attempt.started)
        if gpus := self._gpus(attempt, lease):
            # Where trials share a GPU, each moment is counted with the one that ends last.
            in_use = self._gpus_in_use(lease)
            self._gpu_s += sum(max(0.0, min(ended, in_use.get(gpu, ended)) - attempt.started) for gpu in gpus)
        if self._judged_metric and state in (State.SUCCEEDED, State.EARLY_STOPPED):
            add = self._savings.add_full if state == State.SUCCEEDED else self._savings.add_stopped
            add(*Scanner.over(self._store).pace(attempt, self._judged_metric))
        self.save()

    def usage(self, leases: Iterable[HeldLease], running_s: Collection[float]) -> Usage:
        """`running_s` says for how long each running attempt has run."""
        now = self._runtime.wall_time()
        gpu_s = sum(max(0.0, now - since) for lease in leases for since in self._gpus_in_use(lease).values())
        return Usage(self._machine_s, self._gpu_s + gpu_s, self._trial_s + sum(running_s), self._savings.seconds)

    def save(self) -> None:
        seconds = [self._machine_s, self._gpu_s, self._trial_s]
        state = {"seconds": seconds, "savings": vars(self._savings), "at": self._runtime.wall_time()}
        self._store.set_facts(**{FACT: state})

    def _count_absence(self, lease: HeldLease, until: float) -> None:
        """While there was no manager, a lease counts for as long as its runner is known to have lived."""
        until = min(until, self._began)
        if until > (counted := self._counted_until.get(lease.record.id, until)):
            self._machine_s += (until - counted) * lease.record.nodes
            self._counted_until[lease.record.id] = until

    def _gpus(self, attempt: Attempt, lease: HeldLease) -> Collection[object]:
        """A name for each of its GPUs, unique on the lease. Either its runners hand them out, or the platform does."""
        section = self._sections.get(lease.record.service)
        return attempt.progress.get("gpus") or range(section.gpus_of_lease(lease.record.nodes) if section else 0)

    def _gpus_in_use(self, lease: HeldLease) -> dict[object, float]:
        """For each, since when an attempt that still runs has had it."""
        since: dict[object, float] = {}
        for attempt in lease.attempts.values():
            if attempt.started is not None:
                for gpu in self._gpus(attempt, lease):
                    since[gpu] = min(attempt.started, since.get(gpu, attempt.started))
        return since

    def _before_any_meter(self) -> dict[str, Any]:
        """The totals of the attempts that are in the store already, as far as their times tell them."""
        machine_s = gpu_s = trial_s = latest = 0.0
        for lease in Scanner.over(self._store).lease_times():
            section = self._sections.get(lease.service)
            machine_s += lease.nodes * (lease.last - lease.first)
            gpu_s += lease.trial_s * (section.gpus_of_lease(lease.nodes) if section else 0)
            trial_s += lease.trial_s
            latest = max(latest, lease.last)
        return {"seconds": [machine_s, gpu_s, trial_s], "savings": {}, "at": latest or self._began}


def _was_seen_alive(lease: HeldLease) -> bool:
    return any(worker.was_attended for worker in lease.workers)
