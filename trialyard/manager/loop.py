"""The manager's loop. Which trial starts where is left to `Tuning` and `Benchmarking`."""

import contextlib
import itertools
import math
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from trialyard.analysis.readings import Readings
from trialyard.errors import TrialyardError
from trialyard.manager.control import additions, edits
from trialyard.manager.ending import Ending, Restart, headline
from trialyard.manager.inbox import Inbox
from trialyard.manager.leases import outputs
from trialyard.manager.leases.held_lease import Tenancy
from trialyard.manager.leases.pool import Fleet
from trialyard.manager.log import log
from trialyard.manager.progress import Progress, Watcher
from trialyard.manager.provenance import code_versions
from trialyard.manager.trials import retries
from trialyard.manager.trials.commands import Orders
from trialyard.manager.trials.source_thread import Searcher
from trialyard.manager.trials.tracker import Entry, Ledger
from trialyard.services.base import Service
from trialyard.spec.experiment import Spec
from trialyard.spec.records import State, Trial
from trialyard.spec.values import format_duration
from trialyard.store import requests
from trialyard.store.writer import Writer

TICK_S = 0.25
SYNC_S = 1.0
STOP_S = 20.0  # after which leases are released whatever their runners say


class Manager(ABC):
    """Runs the experiment of `store`, whose lock the caller holds. One instance runs once."""

    def __init__(self, spec: Spec, store: Writer, pools: list[list[Service]], inbox: Inbox, watcher: Watcher) -> None:
        """The services of a pool take each other's trials."""
        self.spec = spec
        self.only: retries.Only | None = None
        self.take_new_code: Callable[[], str | None] = lambda: None  # gives a line for the user if there is any
        self._store = store
        self._inbox = inbox
        self._watcher = watcher
        self._ledger = Ledger(self._orders(), store, self)
        self._winners = outputs.Winners(store)
        self._restarts = self._has_lost_folder = False
        self._fleets = [Fleet(services, inbox, store, self._ledger) for services in pools]
        self._searcher: Searcher | None = None
        self._ended = store.counts()
        self._count = self._ended.total()
        del self._ended[State.WAITING], self._ended[State.RUNNING]
        self._best: Trial | None = None
        self._active_before: float = store.fact("activeSeconds", 0.0)
        self._stopping: str | None = None
        self._stopping_since = 0.0
        self._signals = 0
        self._ending: tuple[str, str] | None = None  # once it is certain that no trial will start
        self._ticked = self._synced = -SYNC_S
        self._said_waits: deque[str] = deque(maxlen=max(len(pools), 1))

    @abstractmethod
    def _plan(self) -> None:
        """Tells the fleets how many trials they may get at once."""

    @abstractmethod
    def _new_searcher(self) -> Searcher:
        """At the start, and after each change from outside."""

    @abstractmethod
    def _advance(self, searcher: Searcher, tick: bool) -> tuple[str, str] | None:
        """Asks for trials and starts them. Once none runs and none will, gives the state and reason to end with."""

    @abstractmethod
    def _may_use(self, fleet: Fleet) -> bool:
        """Whether its idle leases are to be kept."""

    @abstractmethod
    def _learn(self, entry: Entry, tail: str) -> bool:
        """From a trial that has ended. True if it is the best so far."""

    @abstractmethod
    def _verdict(self, state: str, reason: str) -> tuple[str, str]:
        """A run that is done may still have failed."""

    @abstractmethod
    def never_started(self, tenancy: Tenancy, reason: str) -> None: ...

    def run(self, stop_reason: str | None = None) -> Ending:
        """With `stop_reason`, only takes in what has ended, and ends the rest."""
        try:
            with self._signals_caught():
                self._begin(stop_reason)
                while not (self._ending and all(fleet.settled() for fleet in self._fleets)) and self._signals < 2:
                    self._inbox.serve(TICK_S)
                    self._step()
            return self._finish()
        finally:
            for fleet in self._fleets:
                fleet.close()
            if self._searcher:
                self._searcher.close()

    def stop(self, reason: str) -> None:
        if self._stopping:
            return
        self._stopping, self._stopping_since = reason, self._inbox.now
        self._end(self._ending or ("stopped", reason))
        if self._ledger.placed:
            self.notify(f"Stopping {len(self._ledger.placed)} running trials.")
        for entry in list(self._ledger.placed.values()):
            self._ledger.stop(entry, State.CANCELLED, reason)

    def _end(self, ending: tuple[str, str]) -> None:
        self._ending = ending
        for fleet in self._fleets:
            fleet.retry_releases()

    def _begin(self, stop_reason: str | None) -> None:
        if stop_reason is None:
            self._plan()
        for fleet in self._fleets:
            fleet.adopt()
        self._ledger.load({tenancy.lease.id: tenancy for tenancy in self._tenancies()}.get)
        if stop_reason is None:
            self._ledger.leave_waiting(lambda trial: self.only is not None and trial.sequence not in self.only.trials)
            self._restart_search()
            self._cancel_unwanted()
        else:
            self.stop(stop_reason)
        self._step()

    def _restart_search(self) -> None:
        """Cancelled trials were only interrupted, so they run again: else their points would never be tried."""
        self._ledger.flush()
        unwanted = edits.cancelled(self._store)
        self._winners.changed(surely=True)
        for trial in [] if self.only else self._store.trials(State.CANCELLED):
            if trial.sequence < self._budget and not (trial.excluded or trial.values or trial.sequence in unwanted):
                self._reopen(trial)
        if self._searcher:
            self._searcher.close()
        self._searcher = self._new_searcher()

    def _cancel_unwanted(self) -> None:
        unwanted = edits.cancelled(self._store)
        for entry in [*self._ledger.unplaced.values(), *self._ledger.placed.values()]:
            if entry.trial.sequence in unwanted:
                self._ledger.stop(entry, State.CANCELLED, edits.CANCELLED)

    def _reopen(self, trial: Trial) -> Trial:
        self._ended[trial.state] -= 1
        if self.only:
            self.only.trials.add(trial.sequence)
        self._ledger.take_back(trial := retries.reopened(self._store, trial))
        return trial

    # One turn of the loop

    def _step(self) -> None:
        now = self._inbox.now
        tick = now - self._ticked >= TICK_S
        if not self._has_lost_folder and not self._store.is_in_place():
            self._has_lost_folder = True
            self.stop("the experiment's folder was deleted or moved")
        if tick:
            self._ticked = now
            self._answer_requests()
        if not self._has_lost_folder:
            self._winners.fetch(self.spec, self._tenancies(), now)
        if not self._ending and self.only and not len(self._ledger):
            self._end(("done", "the retried trials have ended"))
        if not self._ending and self._searcher and (ending := self._advance(self._searcher, tick)):
            self._end(ending)
        if self._ending:
            for entry in list(self._ledger.unplaced.values()):
                self._ledger.stop(entry, State.CANCELLED, headline(self._ending[1]))
        for fleet in self._fleets if tick or self._ending else ():
            if self._stopping and now - self._stopping_since > STOP_S:
                fleet.force_release(self._stopping)
            fleet.tick(needed=not self._ending and self._may_use(fleet), stopping=bool(self._stopping))
        self._ledger.flush()
        self._store.commit()
        for tenancy in self._tenancies():
            tenancy.flush()
        if self._searcher:
            self._searcher.flush()
        if tick:
            self._watcher.progress(self._progress())
            if now - self._synced >= SYNC_S:
                self._synced = now
                if not self._has_lost_folder:
                    self._ledger.follow_logs()
                self._store.set_facts(activeSeconds=self._active_s)
                self._store.sync()

    def _time_is_up(self) -> str | None:
        limit = self.spec.max_experiment_duration
        if limit is not None and self._active_s >= limit:
            return f"maxExperimentDuration of {format_duration(limit)} is used up"
        return None

    def _withdraw(self, first: float, reason: str) -> None:
        """Cancels the trials from a sequence number on that have not started, also those queued at a runner."""
        for entry in [*self._ledger.unplaced.values(), *self._ledger.placed.values()]:
            if entry.trial.state is State.WAITING and entry.trial.sequence >= first:
                self._ledger.stop(entry, State.CANCELLED, reason)

    def _send_limit(self) -> None:
        for tenancy in self._tenancies():
            tenancy.send(self._ledger.limit())

    def _say_wait(self, text: str) -> None:
        if text not in self._said_waits:
            self._said_waits.append(text)
            self.notify(text)

    def _finish(self) -> Ending:
        state, reason = self._verdict(*self._ending or ("stopped", "interrupted"))
        has_more = state == "done" and self.only is not None and not self.only.was_done and self._has_more_to_run()
        if self._store.fact("state") == "running":  # not when only a lease was left over from a finished run
            stored = "stopped" if has_more else state
            self._store.set_facts(state=stored, reason=reason, ended=time.time(), activeSeconds=self._active_s)
        self._store.sync()
        log(self._store.folder, f"{state}: {reason}")
        left = [lease for fleet in self._fleets for lease in fleet.left_behind()]
        if self._has_lost_folder:
            held = "".join(f"\nNot released: {lease}" for lease in left)
            raise TrialyardError(
                f"{self._store.folder} was deleted or moved, so its trials were ended. "
                f"If it was moved, go on with: trialyard resume NEW_FOLDER{held}"
            )
        return Ending(state, reason, left, self._signals > 0 and state == "stopped", has_more)

    def _has_more_to_run(self) -> bool:
        counts = self._store.counts()
        return (
            self._count < (self.spec.max_trial_number or math.inf)
            or counts[State.CANCELLED] + counts[State.WAITING] > 0
        )

    # What the ledger and the searcher report

    def proposed(self, trial: Trial) -> None:
        if not self._ending:
            self._count += 1
            if self.only:
                self.only.trials.add(trial.sequence)
            self._ledger.add(trial)

    def doomed(self, trial: Trial, reason: str) -> None:
        entry = self._ledger.placed.get(f"{trial.id}.{trial.attempts}")
        if entry and self.spec.objectives_of(trial)[0].metric not in entry.readings.finals:
            self._ledger.stop(entry, State.EARLY_STOPPED, reason)

    def trial_reported(self, trial: Trial, readings: Readings) -> None:
        if self._searcher:
            self._searcher.consider(trial, readings)

    def trial_ended(self, entry: Entry, tail: str) -> None:
        self._ended[entry.trial.state] += 1
        if self._searcher:
            self._searcher.observe(entry.trial, entry.readings)
        is_best = self._learn(entry, tail)
        # With repeats or several objectives, only a whole ranking tells whether a result has changed the winners.
        if is_best or self.spec.repeats > 1 or len(self.spec.objective) > 1:
            self._winners.changed(surely=is_best)
        self._watcher.trial_ended(entry.trial, is_best)

    def notify(self, text: str) -> None:
        log(self._store.folder, text)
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
            if self._restarts:
                self._store.set_facts(activeSeconds=self._active_s)
                self._store.sync()
                raise Restart

    def _serve(self, request: dict[str, Any]) -> str:
        kind = request["type"]
        if kind == "stop":
            self.stop(request["reason"])
            return "stopping"
        self._ledger.flush()
        if kind == "cancel":
            self.notify(text := edits.cancel(self._store, request["trials"]))
            self._cancel_unwanted()
            return text
        if kind == "add":
            self.proposed(own := additions.own_trial(self._store, request["params"], request["anywhere"]))
            self._restart_search()  # which also drops an answer that is on its way with the same number
            self.notify(f"Trial {own.sequence} was added by the user.")
            return str(own.sequence)
        if kind == "update":
            text = self._update(request["values"])
            if "origin" in request:
                self._store.set_facts(origin=request["origin"])
        elif kind == "import":
            text = additions.import_results(self._store, request["rows"])
        elif kind == "retry":
            text = self._retry(request["trials"])
        else:
            text = edits.exclude(self._store, request["trials"], request["excluded"])
        self._restart_search()
        self.notify(text)
        return text

    def _retry(self, names: list[str]) -> str:
        trials = retries.to_retry(self._store, names)
        retries.check_room(self._store, self.spec, trials)
        about_code = self.take_new_code()
        self._restarts = about_code is not None
        for trial in trials:
            self._reopen(trial)
        return "\n".join(filter(None, [about_code, f"{len(trials)} trials will run again."]))

    def _update(self, values: dict[str, Any]) -> str:
        self.spec = edits.update_live(self._store, values)
        self._ledger.orders = self._orders()
        self._plan()
        self._send_limit()
        self._withdraw(self._budget, "maxTrialNumber was lowered")
        return f"Updated {', '.join(values)}." if values else "Nothing has changed."

    # Small things

    @property
    def _budget(self) -> float:
        return self._count if self.only else self.spec.max_trial_number or math.inf

    @property
    def _active_s(self) -> float:
        return self._active_before + (self._inbox.now if self._searcher else 0)

    def _tenancies(self) -> list[Tenancy]:
        return [tenancy for fleet in self._fleets for tenancy in fleet.tenancies.values()]

    def _progress(self) -> Progress:
        entries = itertools.chain(self._ledger.placed.values(), self._ledger.unplaced.values())
        shown = [replace(entry.trial, metrics=entry.readings.metrics()) for entry in itertools.islice(entries, 10)]
        return Progress(self.spec, +self._ended, shown, len(self._ledger), self._best, self._active_s)

    def _orders(self) -> Orders:
        return Orders(self.spec, self._store.id, self._store.fact(code_versions.FACT))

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
