"""The life of each open trial: its attempts, what they report, and how they end."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from trialyard.analysis.readings import Readings, readings_of
from trialyard.manager.leases import outputs
from trialyard.manager.leases.held_lease import Message, Tenancy
from trialyard.manager.trials import retries
from trialyard.manager.trials.commands import Orders, meet_order, stop_order
from trialyard.manager.trials.outcome import LOST, Outcome, judge
from trialyard.manager.trials.recording import Recorder
from trialyard.runner import layout
from trialyard.spec.experiment import Spec
from trialyard.spec.leases import Attempt, CodeVersion
from trialyard.spec.records import State, Trial
from trialyard.store.writer import Writer

LOST_TRIES = 5


class Audience(Protocol):
    def trial_reported(self, trial: Trial, readings: Readings) -> None: ...
    def trial_ended(self, entry: "Entry", tail: str) -> None: ...
    def never_started(self, tenancy: Tenancy, reason: str) -> None: ...
    def notify(self, text: str) -> None: ...


@dataclass
class Entry:
    trial: Trial
    attempt: Attempt | None = None
    tenancy: Tenancy | None = None
    readings: Readings = field(default_factory=Readings)
    last_place: str | None = None
    why_again: str | None = None  # for a trial that waits for another attempt


class Ledger:
    def __init__(self, orders: Orders, store: Writer, audience: Audience) -> None:
        self.orders = orders
        self._store = store
        self._audience = audience
        self._recorder = Recorder(store)
        self.unplaced: dict[int, Entry] = {}  # by sequence, in the order they are to start
        self.placed: dict[str, Entry] = {}  # by attempt id
        self.held = False  # runners start none of the trials that are queued there
        self._changed: dict[int, Trial] = {}
        self._reported: dict[int, Entry] = {}
        store.before_commit = self._write_trials

    @property
    def spec(self) -> Spec:
        return self.orders.spec

    def __len__(self) -> int:
        return len(self.unplaced) + len(self.placed)

    def load(self, tenancy_of: Callable[[str], Tenancy | None]) -> None:
        """Adopts the trials that an earlier manager left open."""
        for trial in self._store.trials(State.WAITING, State.RUNNING):
            attempts = self._store.attempts(trial.sequence)
            entry = Entry(trial, last_place=attempts[-1].place if attempts else None)
            tenancy = tenancy_of(attempts[-1].lease) if attempts and attempts[-1].outcome is None else None
            if tenancy:
                entry.readings = readings_of(self._store, trial)
                if attempts[-1].progress.get("stop", [None])[0] == State.CANCELLED:  # that stop was not seen through
                    del attempts[-1].progress["stop"]
                self._bind(entry, attempts[-1], tenancy)
            else:
                self.unplaced[trial.sequence] = entry

    def leave_waiting(self, unwanted: Callable[[Trial], bool]) -> None:
        """Forgets trials that have not started. They stay in the store as they are, for a later manager."""
        self.unplaced = {sequence: entry for sequence, entry in self.unplaced.items() if not unwanted(entry.trial)}

    def add(self, trial: Trial) -> None:
        self._store.add_trial(trial)
        self.unplaced[trial.sequence] = Entry(trial)

    def take_back(self, trial: Trial) -> None:
        """For a trial that had ended, and waits again in the store."""
        attempts = self._store.attempts(trial.sequence)
        self.unplaced[trial.sequence] = Entry(trial, last_place=attempts[-1].place if attempts else None)

    def start(self, entry: Entry, tenancy: Tenancy) -> None:
        trial, lease = entry.trial, tenancy.lease
        del self.unplaced[trial.sequence]
        attempt = Attempt(trial.sequence, trial.id, trial.attempts + 1, lease.id, lease.place)
        self._bind(entry, attempt, tenancy)
        self._update(entry, attempts=attempt.number, service=lease.service, reason=f"is next on {lease.label}")
        # A benchmark's earlier figures are no part of a later run, whereas a training may go on from a checkpoint.
        goes_on = attempt.number > 1 and self.spec.objectives_of(trial)
        entry.readings = self._recorder.inherit(entry.trial, attempt) if goes_on else Readings()
        self._store.save_attempt(attempt)
        for node in range(lease.nodes):
            tenancy.send(self.orders.start(entry.trial, tenancy, node), node)

    def explain_wait(self, entry: Entry, reason: str) -> None:
        reason = f"{entry.why_again}; {reason}" if entry.why_again else reason
        if reason != entry.trial.reason:
            self._update(entry, reason=reason)

    def stop(self, entry: Entry, state: State, reason: str) -> None:
        if not entry.attempt or not entry.tenancy:
            del self.unplaced[entry.trial.sequence]
            self._update(entry, lost=state is State.FAILED)
            self._end(entry, Outcome(state, reason), "", time.time())
        elif "stop" not in entry.attempt.progress:
            entry.attempt.progress["stop"] = [state, reason]
            self._store.save_attempt(entry.attempt)
            entry.tenancy.send(stop_order(entry.attempt.id))

    def limit(self) -> Message:
        return self.orders.limit() | ({"slots": 0} if self.held else {})

    def follow_logs(self) -> None:
        for entry in self.placed.values():
            if entry.tenancy and entry.attempt and entry.attempt.started:
                outputs.follow_logs(entry.tenancy, entry.attempt)

    def flush(self) -> None:
        """Hands what has changed to the store and to the audience."""
        self._write_trials()
        while self._reported:
            entry = self._reported.popitem()[1]
            if entry.attempt and "stop" not in entry.attempt.progress:
                self._audience.trial_reported(entry.trial, entry.readings)
            if not (self.spec.is_suite or self.spec.assessor or any(o.use == "best" for o in self.spec.objective)):
                entry.readings.forget_curves()

    def _write_trials(self) -> None:
        while self._changed:
            self._store.update_trial(self._changed.popitem()[1])

    # What the fleet reports

    def connected(self, tenancy: Tenancy, node: int) -> None:
        """Says everything again. A runner acts on each attempt id once."""
        if tenancy.place:
            tenancy.send(self.orders.configure(tenancy, node), node)
        # In the order of the first time, or two nodes could each begin another trial and wait for each other.
        for name in [name for name in self.placed if name in tenancy.attempts]:
            entry = self.placed[name]
            assert entry.attempt
            if entry.attempt.progress.keys() & {"stop", "end"}:
                tenancy.send(stop_order(name), node)
            elif tenancy.place:
                order = self.orders.start(entry.trial, tenancy, node)
                log = self._store.folder / layout.log(entry.trial.id, entry.attempt.number, node)
                if tenancy.lease.generation is not None and log.exists():
                    order["logFrom"] = log.stat().st_size  # what earlier generations wrote
                tenancy.send(order, node)
                if "meeting" in entry.attempt.progress:
                    tenancy.send(meet_order(entry.attempt), node)
        tenancy.send(self.limit(), node)

    def event(self, tenancy: Tenancy, node: int, event: Message) -> None:
        kind, entry = event["type"], self.placed.get(event["attempt"])
        if entry is None or entry.attempt is None or entry.tenancy is not tenancy:
            if kind != "ended":  # superseded
                tenancy.send(stop_order(event["attempt"]), node)
        elif kind == "report":
            self._report(entry, entry.attempt, node, event)
        elif kind == "started" and entry.attempt.started is None:
            entry.attempt.started = event["time"]
            entry.attempt.code = CodeVersion(*event["code"]) if event.get("code") else None
            self._store.save_attempt(entry.attempt)
            self._update(entry, state=State.RUNNING, reason=None, started=event["time"])
        elif kind == "waiting":
            self._update(entry, reason=f"{tenancy.lease.label}: {event['reason']}")
        elif kind == "meeting":  # node 0 says where the ranks find it
            entry.attempt.progress["meeting"] = event["at"]
            self._store.save_attempt(entry.attempt)
            tenancy.send(meet_order(entry.attempt))
        elif kind == "note":
            self._note(entry.attempt, event["text"])
        elif kind == "ended":
            self._node_ended(entry, entry.attempt, tenancy, node, event)

    def rescaled(self, tenancy: Tenancy) -> None:
        for name in tenancy.attempts:
            attempt = self.placed[name].attempt
            assert attempt
            attempt.progress.pop("ended", None)
            self._store.save_attempt(attempt)
            self._audience.notify(f"Trial {attempt.trial} was rescaled. Its replicas: {tenancy.lease.nodes}.")

    def never_started(self, tenancy: Tenancy, reason: str) -> None:
        self._audience.never_started(tenancy, reason)

    def vacate(self, tenancy: Tenancy, reason: str) -> None:
        for name in sorted(tenancy.attempts):
            entry = self.placed[name]
            attempt = entry.attempt
            assert attempt
            if end := attempt.progress.get("end"):
                self._conclude(entry, self._judge(entry, end, attempt.progress.get("stop")), end)
            elif stop := attempt.progress.get("stop"):
                self._conclude(entry, self._judge(entry, {"cause": "stopped", "code": None}, stop), {})
            else:
                state = State.FAILED if tenancy.status and tenancy.status.trials_fault else LOST
                self._conclude(entry, Outcome(state, reason.rstrip(".")), {})
        self.flush()

    def gather(self, tenancy: Tenancy) -> None:
        self.flush()
        if self._store.is_in_place():  # else the files would make its folder anew
            outputs.gather(self.spec, self._store, tenancy)

    def _report(self, entry: Entry, attempt: Attempt, node: int, event: Message) -> None:
        entry.readings = self._recorder.make_way(entry.trial, attempt, entry.readings, node, event)
        for name in self._recorder.add(entry.trial, entry.readings, node, event):
            self._note(attempt, f"reported a final '{name}' more than once; the first counts")
        if event["step"] is not None and node == 0:
            self._reported[attempt.trial] = entry

    def _note(self, attempt: Attempt, text: str) -> None:
        notes = attempt.progress.setdefault("notes", [])
        if text not in notes and len(notes) < 5:
            notes.append(text)
            self._store.save_attempt(attempt)

    def _node_ended(self, entry: Entry, attempt: Attempt, tenancy: Tenancy, node: int, event: Message) -> None:
        outputs.keep_log(self._store.folder, tenancy, attempt, node, event)
        if node == 0:
            attempt.log_size = event.get("size", 0)
            tenancy.last_writer = attempt.id if event.get("wrote") else None
        progress = attempt.progress
        progress["ended"] = [*progress.get("ended", []), node]
        # Node 0 decides, unless another node fails first. Then the rest are ended too.
        rescaling = event["cause"] == "preempted" and tenancy.lease.generation is not None and "stop" not in progress
        if event["code"] != 0 and not rescaling:
            progress["failed"] = [*progress.get("failed", []), node]
        if "end" not in progress and not rescaling and (node == 0 or _too_many(progress.get("failed", []), tenancy)):
            progress["end"] = {**event, "node": node}
        if "end" in progress and len(set(progress["ended"])) == tenancy.lease.nodes:
            end = progress["end"]
            self._conclude(entry, self._judge(entry, end, progress.get("stop")), end)
        else:
            self._store.save_attempt(attempt)
            if "end" in progress:
                tenancy.send(stop_order(attempt.id))

    def _judge(self, entry: Entry, end: Message, stop: list[str] | None) -> Outcome:
        assert entry.attempt
        objectives = self.spec.objectives_of(entry.trial)
        entry.readings = self._recorder.without_other_code(entry.trial, entry.attempt, entry.readings)
        finished = self._recorder.has_finished(entry.attempt, entry.readings, objectives)
        outcome = judge(self.spec, entry.trial, end, stop, entry.readings, finished)
        if outcome.values and self._recorder.is_inherited(entry.attempt, entry.readings, objectives[0].metric):
            self._note(entry.attempt, "its value is from an earlier attempt, as the last one reported none")
        return outcome

    def _may_run_again(self, trial: Trial, state: str) -> bool:
        if state == LOST:
            return self._store.tries(trial.sequence, LOST) <= LOST_TRIES
        # A setting that was too slow will be so again. A benchmark that hung may not.
        counted = [State.FAILED, State.TIMED_OUT] if self.spec.is_suite else [State.FAILED]
        retries = self.spec.task_of(trial).retries if state in counted else 0
        return bool(retries) and sum(self._store.tries(trial.sequence, one) for one in counted) <= retries

    def _conclude(self, entry: Entry, outcome: Outcome, end: Message) -> None:
        attempt, tenancy = entry.attempt, entry.tenancy
        assert attempt and tenancy
        del self.placed[attempt.id]
        tenancy.attempts.remove(attempt.id)
        entry.attempt = entry.tenancy = None
        if end.get("node") and outcome.state == State.FAILED:
            outcome = outcome._replace(reason=f"node {end['node']}: {outcome.reason}")
        reason = "; ".join(filter(None, [outcome.reason, *attempt.progress.get("notes", [])])) or None
        if outcome.state == LOST and attempt.started is None and tenancy.left:
            self._store.drop_attempt(attempt)  # the runner was leaving, and never began it
            self._requeue(entry, None, attempts=attempt.number - 1)
            return
        attempt.outcome, attempt.reason, attempt.progress = outcome.state, reason, {}
        attempt.ended, attempt.exit_code = end.get("time") or time.time(), end.get("code")
        self._store.save_attempt(attempt)
        entry.last_place = attempt.place
        if self._may_run_again(entry.trial, outcome.state):
            why = f"attempt {attempt.number} {'was lost' if outcome.state == LOST else 'failed'} ({reason})"
            self._audience.notify(f"Trial {attempt.trial} runs again: {why}.")
            self._requeue(entry, why)
            return
        if outcome.state == LOST:
            self._update(entry, lost=True)
            outcome, reason = Outcome(State.FAILED), f"lost {LOST_TRIES + 1} times; the last time, {reason}"
        outputs.keep_output(self.spec, self._store.folder, tenancy, attempt)
        self._end(entry, outcome._replace(reason=reason), end.get("tail", ""), attempt.ended)

    def _requeue(self, entry: Entry, why: str | None, **changes: Any) -> None:
        entry.why_again, entry.readings = why, Readings()
        self.unplaced[entry.trial.sequence] = entry
        self._update(entry, state=State.WAITING, reason=why or "is to start", **changes)

    def _end(self, entry: Entry, outcome: Outcome, tail: str, ended: float) -> None:
        if entry.trial.attempts:
            outcome, entry.readings = retries.best_ending(self._store, self.spec, entry.trial, outcome, entry.readings)
        self._update(
            entry,
            state=State(outcome.state),
            reason=outcome.reason,
            values=outcome.values,
            metrics=entry.readings.metrics(),
            ended=ended,
        )
        self._audience.trial_ended(entry, tail)

    def _bind(self, entry: Entry, attempt: Attempt, tenancy: Tenancy) -> None:
        entry.attempt, entry.tenancy = attempt, tenancy
        self.placed[attempt.id] = entry
        tenancy.attempts.add(attempt.id)
        tenancy.started += 1
        tenancy.last_writer = None

    def _update(self, entry: Entry, **changes: Any) -> None:
        entry.trial = self._changed[entry.trial.sequence] = replace(entry.trial, **changes)


def _too_many(failed: list[int], tenancy: Tenancy) -> bool:
    groups = tenancy.place.may_fail if tenancy.place else {}
    spared = [nodes for nodes, allowed in groups.items() if sum(node in nodes for node in failed) <= allowed]
    return not all(any(node in nodes for nodes in spared) for node in failed)
