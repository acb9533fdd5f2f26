"""The manager."""

import contextlib
import itertools
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from trialyard.analysis.ranking import best_of, ranked
from trialyard.analysis.readings import Readings
from trialyard.errors import TrialyardError
from trialyard.manager import changes
from trialyard.manager.breaker import Breaker
from trialyard.manager.fleet import Fleet
from trialyard.manager.inbox import Inbox
from trialyard.manager.ledger import Entry, Ledger
from trialyard.manager.orders import Orders
from trialyard.manager.pace import Pace
from trialyard.manager.searcher import Searcher
from trialyard.manager.tenancy import Tenancy
from trialyard.manager.watcher import Progress, Watcher
from trialyard.services.base import Service
from trialyard.spec.experiment import Spec
from trialyard.spec.leases import label
from trialyard.spec.records import Done, State, Trial
from trialyard.spec.values import format_duration
from trialyard.store import requests
from trialyard.store.writer import Writer

TICK_S = 0.25
SYNC_S = 1.0
AHEAD = 4  # very short trials queued at the runner, for each one that runs
STOP_S = 20.0  # after which leases are released whatever their runners say
LOG = "manager.log"


@dataclass(frozen=True)
class Ending:
    state: str  # done, stopped or failed
    reason: str
    left_behind: list[str]  # leases that could not be released
    signalled: bool = False


class Manager:
    """Runs the experiment of `store`, whose lock the caller holds. One instance runs once."""

    def __init__(self, spec: Spec, store: Writer, services: list[Service], inbox: Inbox, watcher: Watcher) -> None:
        self.spec = spec
        self._store = store
        self._inbox = inbox
        self._watcher = watcher
        self._checkpoints = (services and services[0].checkpoints()) or ""
        self._fleet = Fleet(services, inbox, store)
        self._ledger = self._fleet.tenant = Ledger(Orders(spec, store.id), store, self)
        self._searcher: Searcher | None = None
        self._ended = store.counts()
        self._count = self._ended.total()
        del self._ended[State.WAITING], self._ended[State.RUNNING]
        self._best = self._find_best()
        self._means_changed = False
        self._pace = Pace()
        self._breaker = Breaker(self._best is not None)
        self._active_before: float = store.fact("activeSeconds", 0.0)
        self._stopping: str | None = None
        self._stopping_since = 0.0
        self._signals = 0
        self._ending: tuple[str, str] | None = None  # once it is certain that no trial will start
        self._ticked = self._synced = -SYNC_S
        self._said_wait: str | None = None

    def run(self, stop_reason: str | None = None) -> Ending:
        """With `stop_reason`, only takes in what has ended, and ends the rest."""
        try:
            with self._signals_caught():
                self._begin(stop_reason)
                while not (self._ending and self._fleet.settled()) and self._signals < 2:
                    self._inbox.serve(TICK_S)
                    self._step()
            return self._finish()
        finally:
            self._fleet.close()
            if self._searcher:
                self._searcher.close()

    def stop(self, reason: str) -> None:
        if self._stopping:
            return
        self._stopping, self._stopping_since = reason, self._inbox.now
        self._ending = self._ending or ("stopped", reason)
        self._fleet.retry_releases()
        if self._ledger.placed:
            self.notify(f"Stopping {len(self._ledger.placed)} running trials.")
        for entry in list(self._ledger.placed.values()):
            self._ledger.stop(entry, State.CANCELLED, reason)

    def _begin(self, stop_reason: str | None) -> None:
        if stop_reason is None:
            self._fleet.plan(self.spec.trial_concurrency)
        self._fleet.adopt()
        self._ledger.load(self._fleet.tenancies.get)
        if stop_reason is None:
            self._restart_search()
        else:
            self.stop(stop_reason)
        self._step()

    def _restart_search(self) -> None:
        """Cancelled trials were only interrupted, so they run again: else their points would never be tried."""
        self._ledger.flush()
        for trial in self._store.trials(State.CANCELLED):
            if trial.sequence < self._budget and not trial.excluded and not trial.values:
                self._reopen(trial)
        if self._searcher:
            self._searcher.close()
        self._searcher = Searcher(self.spec, self._store, self._inbox, self, self._checkpoints)

    def _reopen(self, trial: Trial) -> Trial:
        self._ended[trial.state] -= 1
        self._ledger.take_back(trial := changes.reopened(self._store, trial))
        return trial

    def _take_second_opinions(self, searcher: Searcher) -> None:
        suspects = self._fleet.suspects
        known = set(suspects.benched)
        for failed in suspects.to_run_again():
            self._ledger.flush()
            if (trial := self._store.trial(failed.id)).state is State.FAILED and not trial.excluded:
                searcher.observe(self._reopen(trial))
        for service, place in suspects.benched.keys() - known:
            self.notify(f"{label(service, place)} {suspects.benched[service, place]}")

    # One turn of the loop

    def _step(self) -> None:
        now = self._inbox.now
        tick = now - self._ticked >= TICK_S
        if tick:
            self._ticked = now
            self._answer_requests()
        if not self._ending:
            self._advance(tick)
        if self._ending:
            for entry in list(self._ledger.unplaced.values()):
                self._ledger.stop(entry, State.CANCELLED, _headline(self._ending[1]))
        if self._stopping and now - self._stopping_since > STOP_S:
            self._fleet.force_release(self._stopping)
        if tick or self._ending:
            self._fleet.tick(needed=not self._ending and self._more_may_start(), stopping=bool(self._stopping))
        self._ledger.flush()
        self._store.commit()
        for tenancy in self._fleet.tenancies.values():
            tenancy.flush()
        if tick:
            self._watcher.progress(self._progress())
            if now - self._synced >= SYNC_S:
                self._synced = now
                self._ledger.follow_logs()
                if self._means_changed:  # one repeat cannot tell, and ranking all is too dear for every trial
                    self._best, self._means_changed = self._find_best(), False
                self._store.set_facts(activeSeconds=self._active_s)
                self._store.sync()

    def _advance(self, tick: bool) -> None:
        ledger, searcher = self._ledger, self._searcher
        assert searcher
        self._take_second_opinions(searcher)
        hold = self._hold()
        if hold is None:
            queue = self._fleet.sole() if self._pace.is_quick and not searcher.heeds_results else None
            depth = self.spec.trial_concurrency * (1 + AHEAD if queue else 1)
            self._place(tick, depth, queue)
            if self._may_create() and not searcher.asking and len(ledger) < depth:
                searcher.ask(self._count, int(min(depth - len(ledger), self._budget - self._count)) if queue else 1)
        elif tick:
            if hold[0] == "done":
                self._withdraw(0, hold[1])
            self._explain_waits(_headline(hold[1]), say=bool(ledger.placed))
        if not ledger.placed and (hold or not (ledger.unplaced or self._may_create())):
            self._ending = hold or self._natural_end(searcher)
            self._fleet.retry_releases()

    def _hold(self) -> tuple[str, str] | None:
        """Why no trial may start now, with the state that the run ends in if that stays so."""
        assert self._searcher
        if self._searcher.error:
            return "failed", f"The tuner failed.\n{self._searcher.error}"
        if tripped := self._breaker.tripped(self.spec):
            return "failed", tripped
        limit = self.spec.max_experiment_duration
        if limit is not None and self._active_s >= limit:
            return "done", f"maxExperimentDuration of {format_duration(limit)} is used up"
        if self._ledger.unplaced and (errors := self._fleet.all_down()):
            return "failed", f"No service can run trials.\n{errors}"
        return None

    def _may_create(self) -> bool:
        return self._count < self._budget and self._searcher is not None and self._searcher.answer is None

    def _more_may_start(self) -> bool:
        finished = self._count >= self._budget or (self._searcher and isinstance(self._searcher.answer, Done))
        return bool(self._ledger.unplaced) or not finished

    def _natural_end(self, searcher: Searcher) -> tuple[str, str]:
        if self._count >= self._budget or searcher.answer is None:
            return "done", f"maxTrialNumber of {self.spec.max_trial_number} is reached"
        if isinstance(searcher.answer, Done):
            return "done", searcher.answer.reason
        return "failed", f"The tuner waits, but no trial is running: {searcher.answer.reason}"

    def _withdraw(self, first: float, reason: str) -> None:
        """Cancels the trials from a sequence number on that have not started, also those queued at a runner."""
        for entry in [*self._ledger.unplaced.values(), *self._ledger.placed.values()]:
            if entry.trial.state is State.WAITING and entry.trial.sequence >= first:
                self._ledger.stop(entry, State.CANCELLED, reason)

    def _place(self, tick: bool, depth: int, queue: Tenancy | None) -> None:
        ledger, limit = self._ledger, self.spec.trial_concurrency
        while ledger.unplaced and len(ledger.placed) < depth:
            entry = next(iter(ledger.unplaced.values()))
            if name := ledger.orders.lacking(entry.trial.params):
                ledger.stop(entry, State.SKIPPED, f"it is from an earlier search space, and has no '{name}'")
                continue
            if not (tenancy := queue or self._fleet.pick(entry.last_place)):
                break
            ledger.start(entry, tenancy)
        unplaced = min(len(ledger.unplaced), max(0, limit - len(ledger.placed)))
        # The first worker starts while the tuner is still loading.
        self._fleet.grow(max(len(ledger.placed) + unplaced, self._may_create()), unplaced)
        if tick and unplaced:
            self._explain_waits(self._fleet.why_no_room(), say=self._inbox.now > 2)
        elif tick:
            self._explain_waits(f"trialConcurrency is {limit}", say=False)

    def _explain_waits(self, reason: str, say: bool) -> None:
        for entry in self._ledger.unplaced.values():
            self._ledger.explain_wait(entry, reason)
        if say and reason != self._said_wait:
            self._said_wait = reason
            self.notify(f"New trials wait. {reason}")

    def _finish(self) -> Ending:
        state, reason = self._ending or ("stopped", "interrupted")
        self._best = self._find_best()
        if state == "done" and self._best is None:
            state, reason = "failed", self._why_no_result(reason)
        if self._store.fact("state") == "running":  # not when only a lease was left over from a finished run
            self._store.set_facts(state=state, reason=reason, ended=time.time(), activeSeconds=self._active_s)
        self._store.sync()
        self._log(f"{state}: {reason}")
        return Ending(state, reason, self._fleet.left_behind(), self._signals > 0 and state == "stopped")

    def _why_no_result(self, reason: str) -> str:
        if advice := self._breaker.about_names(self.spec):
            return advice
        if any(trial.values for trial in self._store.trials()):
            return f"No trial ranks: each breaks a metric constraint or is excluded ({reason})."
        failed = self._store.trials(State.FAILED, State.TIMED_OUT)
        first = self._breaker.first_error or (failed and f"Trial {failed[0].sequence}: {failed[0].reason}")
        return f"No trial gave a result ({reason})." + (f" The first error:\n{first}" if first else "")

    # What the ledger and the searcher report

    def proposed(self, trial: Trial) -> None:
        if not self._ending:
            self._count += 1
            self._ledger.add(trial)

    def doomed(self, trial: Trial, reason: str) -> None:
        entry = self._ledger.placed.get(f"{trial.id}.{trial.attempts}")
        if entry and self.spec.objective[0].metric not in entry.readings.finals:
            self._ledger.stop(entry, State.EARLY_STOPPED, reason)

    def trial_reported(self, trial: Trial, readings: Readings) -> None:
        if self._searcher:
            self._searcher.consider(trial, readings)

    def trial_ended(self, entry: Entry, tail: str) -> None:
        trial, readings = entry.trial, entry.readings
        self._fleet.suspects.record(trial, entry.last_place or "")
        self._ended[trial.state] += 1
        self._breaker.record(trial, tail)
        self._pace.record(trial)
        if self._searcher:
            self._searcher.observe(trial, readings)
        sign, best = self.spec.objective[0].sign, self._best
        better = trial.value is not None and (not best or sign * trial.value < sign * (best.value or 0))
        is_best = better and self.spec.repeats == 1 and bool(ranked(self.spec, [trial]))
        if is_best:
            self._best = trial
        self._means_changed = self.spec.repeats > 1
        self._watcher.trial_ended(trial, is_best)

    def notify(self, text: str) -> None:
        self._log(text)
        self._watcher.notice(text)

    # Requests from other processes

    def _answer_requests(self) -> None:
        for path, request in requests.waiting(self._store.folder):
            # A request that comes too late gets no answer. Its sender takes the lock next, and acts by itself.
            if self._ending and request["type"] != "stop":
                continue
            try:
                reply: dict[str, Any] = {"text": self._serve(request)}
            except TrialyardError as error:
                reply = {"error": str(error), "code": error.exit_code}
            self._ledger.flush()
            self._store.commit()
            requests.answer(path, reply)

    def _serve(self, request: dict[str, Any]) -> str:
        kind = request["type"]
        if kind == "stop":
            self.stop(request["reason"])
            return "stopping"
        self._ledger.flush()
        if kind == "update":
            text = self._update(request["values"])
        elif kind == "retry":
            trials = changes.to_retry(self._store, request["trials"])
            for trial in trials:
                self._reopen(trial)
            text = f"{len(trials)} trials will run again."
        else:
            text = changes.exclude(self._store, request["trials"], request["excluded"])
        self._breaker = Breaker(self._best is not None)
        self._restart_search()
        self._best = self._find_best()
        self.notify(text)
        return text

    def _update(self, values: dict[str, Any]) -> str:
        self.spec = changes.update_live(self._store, values)
        self._ledger.orders = Orders(self.spec, self._store.id)
        self._fleet.plan(self.spec.trial_concurrency)
        for tenancy in self._fleet.tenancies.values():
            tenancy.send(self._ledger.orders.limit())
        self._withdraw(self._budget, "maxTrialNumber was lowered")
        return f"Updated {', '.join(values)}." if values else "Nothing has changed."

    # Small things

    @property
    def _budget(self) -> float:
        return self.spec.max_trial_number or float("inf")

    @property
    def _active_s(self) -> float:
        return self._active_before + (self._inbox.now if self._searcher else 0)

    def _find_best(self) -> Trial | None:
        return best_of(self.spec, self._store.trials())

    def _progress(self) -> Progress:
        entries = itertools.chain(self._ledger.placed.values(), self._ledger.unplaced.values())
        shown = [replace(entry.trial, metrics=entry.readings.metrics()) for entry in itertools.islice(entries, 10)]
        return Progress(self.spec, +self._ended, shown, len(self._ledger), self._best, self._active_s)

    def _log(self, text: str) -> None:
        with contextlib.suppress(OSError), (self._store.folder / LOG).open("a", errors="replace") as log:
            log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")

    @contextlib.contextmanager
    def _signals_caught(self) -> Iterator[None]:
        """The first signal stops cleanly. A second Ctrl-C leaves at once, and the runners finish stopping."""

        def caught(number: int, _: object) -> None:
            self._signals = self._signals + 1 if number == signal.SIGINT else max(self._signals, 1)
            self._inbox.post(self.stop, "interrupted")

        numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
        before = [signal.signal(number, caught) for number in numbers]
        try:
            yield
        finally:
            for number, handler in zip(numbers, before, strict=True):
                signal.signal(number, handler)


def _headline(reason: str) -> str:
    """Without the error that is quoted below it."""
    return reason.split("\n")[0].removesuffix(" The first:")
