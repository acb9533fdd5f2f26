"""The manager of a suite: each trial waits for its turn, its own service, and machines that nothing else is using."""

import functools
import re
import socket
from collections import Counter, defaultdict
from collections.abc import Iterable

from trialyard.manager.inbox import Inbox
from trialyard.manager.leases.held_lease import Tenancy
from trialyard.manager.leases.pool import Fleet
from trialyard.manager.loop import Manager
from trialyard.manager.progress import Watcher
from trialyard.manager.suite.run_states import NEEDS, Agenda
from trialyard.manager.suite.source import SuiteSource
from trialyard.manager.trials.outcome import MISSED
from trialyard.manager.trials.source_thread import Searcher
from trialyard.manager.trials.tracker import Entry
from trialyard.services.base import SETUP_FAILED, Service
from trialyard.spec.records import State, Trial
from trialyard.spec.suite import Run, SuiteSpec
from trialyard.store.writer import Writer

QUIET_S = 5  # a shorter wait for a lease is not worth a line
LOCAL = "localhost"


class _Machines:
    """Who is on which machine. On a platform, a lease stands for its machines."""

    def __init__(self) -> None:
        self._users: dict[str, list[Run]] = defaultdict(list)

    @staticmethod
    def of(tenancy: Tenancy) -> Iterable[str]:
        return (tenancy.place and tenancy.place.machines) or [tenancy.lease.id]

    def take(self, machines: Iterable[str], run: Run) -> None:
        for machine in machines:
            self._users[machine].append(run)

    def admit(self, run: Run, tenancy: Tenancy) -> bool:
        return not self.in_the_way(self.of(tenancy), run)

    def in_the_way(self, machines: Iterable[str], run: Run) -> Run | None:
        pairs = ((one, other) for one in machines for other in (self._users if one == LOCAL else (one, LOCAL)))
        users = (
            user for one, other in pairs if other in self._users and _are_one(one, other) for user in self._users[other]
        )
        return next((user for user in users if user.id != run.id and (user.exclusive or run.exclusive)), None)


def _are_one(first: str, second: str) -> bool:
    """SSH to this host leads to the local machine. Two ports of it may be tunnels to two others."""
    if LOCAL not in (first, second):
        return first == second
    here = rf"({LOCAL}|127(\.\d+){{3}}|::1|{re.escape(socket.gethostname())})(:\d+)?"
    return all(re.fullmatch(here, name) for name in (first, second))


class Benchmarking(Manager):
    spec: SuiteSpec

    def __init__(self, spec: SuiteSpec, store: Writer, services: list[Service], inbox: Inbox, watcher: Watcher) -> None:
        super().__init__(spec, store, [[service] for service in services], inbox, watcher)
        self._services: dict[str | None, Service] = {service.name: service for service in services}
        self._fleet_of = dict(zip(self._services, self._fleets, strict=True))
        self._order = {run.id: index for index, run in enumerate(spec.runs)}
        self._agenda = Agenda(spec, store.trials())
        self._wanted: set[Fleet] = set()  # a trial would start there, if there were room
        self._asking_since: dict[int, float] = {}  # for that, by trial
        self._has_news = self._was_listed = False
        self._again_at: dict[tuple[int, int], float] = {}  # by trial and attempt

    def _plan(self) -> None:
        """A platform gets one lease at a time, unless the file asks for more."""
        for name, fleet in self._fleet_of.items():
            runs = [run for run in self.spec.runs if run.task.service == name]
            shared = sum(run.concurrency for run in runs if not run.exclusive)
            asked = self._services[name].section.trial_concurrency or max(1, shared, *(r.concurrency for r in runs))
            fleet.plan(min(asked, self.spec.trial_concurrency))

    def _new_searcher(self) -> Searcher:
        spec = self.spec
        self._agenda = Agenda(spec, self._store.trials())
        self._agenda.tuners_have_answered()
        for run in spec.runs:  # after a retry, what was skipped for its sake waits again
            skipped = [t for t in self._agenda.trials[run.id].values() if t.state is State.SKIPPED]
            if skipped and not ((gate := self._agenda.gate(run)) and gate.for_good):
                for trial in [trial for trial in skipped if str(trial.reason).startswith(NEEDS)]:
                    self._agenda.observe(self._reopen(trial))
        self._agenda = Agenda(spec, self._store.trials())
        checkpoints = {name: folder for name, service in self._services.items() if (folder := service.checkpoints())}
        curves = any(run.search and run.search.assessor for run in spec.runs)
        failed = functools.partial(self._inbox.post, self._tuner_failed)
        return Searcher(lambda: SuiteSource(spec, checkpoints, failed), curves, self._store, self._inbox, self)

    def _tuner_failed(self, run_id: str, error: str) -> None:
        self._agenda.tuner_failed(run_id)
        self.notify(f"The tuner of {run_id} failed.\n{error}")

    def _advance(self, searcher: Searcher, tick: bool) -> tuple[str, str] | None:
        listed = bool(searcher.answer or searcher.error or self.only)
        if used_up := self._time_is_up():
            self._withdraw(0, used_up)
            self._wanted.clear()
            return None if self._ledger.placed else ("done", used_up)
        if listed:
            self._agenda.tuners_have_answered()
        elif not searcher.asking:
            searcher.ask(self._count, int(min(max(self._budget - self._count, 1), 100)))
        if tick or self._has_news or listed != self._was_listed:  # not for each report: we may share the machine
            self._was_listed = listed
            self._place(tick)
        if len(self._ledger) or not (searcher.answer or searcher.error):
            return None
        return ("failed", f"A tuner failed.\n{searcher.error}") if searcher.error else ("done", "every run has ended")

    def _place(self, tick: bool) -> None:
        machines = _Machines()
        seats: Counter[str] = Counter()  # by run: trials that are placed, or for which a lease is starting
        starting: Counter[Fleet] = Counter()
        for entry in self._ledger.placed.values():
            assert entry.tenancy
            machines.take(machines.of(entry.tenancy), run := self.spec.run_of(entry.trial))
            seats[run.id] += 1
        clearing = {name: count for name, fleet in self._fleet_of.items() if (count := fleet.clearing())}
        asked_before, self._asking_since, self._wanted, self._has_news = self._asking_since, {}, set(), False
        for entry in sorted(self._ledger.unplaced.values(), key=self._turn):
            run, sequence = self.spec.run_of(entry.trial), entry.trial.sequence
            if not self._is_due(entry, run, seats, clearing):
                continue
            self._wanted.add(fleet := self._fleet_of[run.task.service])
            if tenancy := fleet.pick(entry.last_place, functools.partial(machines.admit, run)):
                self._ledger.start(entry, tenancy)
                machines.take(machines.of(tenancy), run)
                seats[run.id] += 1
                continue
            self._asking_since[sequence] = asked_before.get(sequence, self._inbox.now)
            hosts = sorted({machine for place in fleet.places() for machine in place.machines})
            if tick:
                self._explain(entry, fleet, machines.in_the_way([*hosts, *fleet.tenancies], run))
            machines.take(hosts, run)  # so that no later run passes it
            if starting[fleet] < fleet.openings():
                starting[fleet] += 1
                seats[run.id] += 1
        self._has_news |= bool(starting)  # a lease may be ready at any moment
        self._ask_for_leases(starting)

    def _ask_for_leases(self, starting: Counter[Fleet]) -> None:
        for name, fleet in self._fleet_of.items():
            if fleet in self._wanted and (errors := fleet.all_down()):
                self._give_up(name, errors, self._inbox.now)
                fleet.forgive()  # a later run may have more luck
            elif starting[fleet]:
                busy = sum(bool(tenancy.attempts) for tenancy in fleet.tenancies.values())
                fleet.grow(busy + starting[fleet], starting[fleet])

    def _turn(self, entry: Entry) -> tuple[int, int]:
        return self._order[self.spec.run_of(entry.trial).id], entry.trial.sequence

    def _is_due(self, entry: Entry, run: Run, seats: Counter[str], clearing: dict[str | None, int]) -> bool:
        """If not, it is told why, or skipped."""
        trial, gate = entry.trial, self._agenda.gate(run)
        if gate and gate.for_good:
            self._ledger.stop(entry, State.SKIPPED, gate.reason)
            return False
        if run.task.service not in self._fleet_of:
            self._ledger.stop(entry, State.FAILED, f"its service, {run.task.service}, has been renamed or removed")
            return False
        delay = run.retry_delay if entry.why_again and run.retry_delay else 0
        others = {name: count for name, count in clearing.items() if name != run.task.service}
        if gate:
            why = gate.reason
        elif held := others and {other.task.service for other in self._agenda.before(run)} & others.keys():
            why = f"waits for the release of {min(map(str, held))}"  # it may need that quota
        elif delay and self._inbox.now < self._again_at.setdefault(
            (trial.sequence, trial.attempts), self._inbox.now + delay
        ):
            why = "waits for its retryDelay"
        elif seats[run.id] >= run.concurrency:
            why = "waits for an earlier trial of its run"
        elif seats.total() + sum(others.values()) >= self.spec.trial_concurrency:
            why = f"the suite's concurrency is {self.spec.trial_concurrency}"
        else:
            return True
        self._ledger.explain_wait(entry, why)
        return False

    def _explain(self, entry: Entry, fleet: Fleet, other: Run | None) -> None:
        if other:
            self._ledger.explain_wait(entry, f"waits for a machine, which {other.id} has first")
            return
        self._ledger.explain_wait(entry, reason := fleet.why_no_room())
        if self._inbox.now - self._asking_since[entry.trial.sequence] > QUIET_S:
            self._say_wait(f"Waiting for {reason}")

    def never_started(self, tenancy: Tenancy, reason: str) -> None:
        service = tenancy.lease.service
        self._give_up(service, reason, tenancy.began)
        self._inbox.post(self._fleet_of[service].forgive)

    def _give_up(self, service: str | None, reason: str, since: float) -> None:
        """Ends the runs that have asked a service for room since then, with all their repeats."""
        came = SETUP_FAILED in reason  # the capacity did, so it is the run that is at fault
        state, reason = (State.FAILED, reason) if came else (State.SKIPPED, MISSED + reason.rstrip("."))
        waiting = [(entry, self.spec.run_of(entry.trial)) for entry in self._ledger.unplaced.values()]
        asked = {run.id for entry, run in waiting if self._asking_since.get(entry.trial.sequence, since + 1) <= since}
        for entry, run in waiting:
            if run.id in asked and run.task.service == service:
                self._ledger.stop(entry, state, reason)

    def _may_use(self, fleet: Fleet) -> bool:
        """A platform's lease may cost money, so it is not kept for a trial that has to wait for something else."""
        lasting = any(place.machines for place in fleet.places())
        for run in [run for run in self.spec.runs if self._fleet_of.get(run.task.service) is fleet]:
            standing = self._agenda.standing(run.id)
            being_asked_for = standing.trial is None and not self._agenda.gate(run)
            if standing.is_open and (lasting or being_asked_for):
                return True
        return fleet in self._wanted

    def proposed(self, trial: Trial) -> None:
        if not self._ending:
            self._agenda.observe(trial)
        self._has_news = True
        super().proposed(trial)

    def _learn(self, entry: Entry, tail: str) -> bool:
        self._agenda.observe(entry.trial)
        self._has_news = True
        return False

    def _verdict(self, state: str, reason: str) -> tuple[str, str]:
        self._agenda.tuners_have_answered()
        failure = self._agenda.failure() if state == "done" else None
        return ("failed", failure) if failure else (state, reason)
