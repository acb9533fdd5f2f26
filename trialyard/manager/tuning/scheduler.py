"""The manager of an experiment: a tuner's trials go to whichever service has room."""

import time
from dataclasses import replace

from trialyard.analysis.ranking import best_of, ranking_in
from trialyard.manager.control.additions import known_results
from trialyard.manager.ending import Ending, headline
from trialyard.manager.inbox import Inbox
from trialyard.manager.leases.held_lease import Tenancy
from trialyard.manager.leases.outputs import RANKING_SHARE
from trialyard.manager.leases.pool import Fleet
from trialyard.manager.loop import SYNC_S, Manager
from trialyard.manager.progress import Watcher
from trialyard.manager.trials.source_thread import Searcher, TrialSource
from trialyard.manager.trials.tracker import Entry
from trialyard.manager.tuning.failure_limit import Breaker
from trialyard.manager.tuning.queue_depth import AHEAD as AHEAD  # released under this name
from trialyard.manager.tuning.queue_depth import Pace
from trialyard.manager.tuning.replay import Replay
from trialyard.search.base import Run
from trialyard.search.source import Source, heeds_results
from trialyard.services.base import Service
from trialyard.spec import literals
from trialyard.spec.experiment import Spec
from trialyard.spec.leases import label
from trialyard.spec.records import Done, Proposal, State
from trialyard.spec.secrets import known_secrets
from trialyard.store.writer import Writer


class Tuning(Manager):
    def __init__(self, spec: Spec, store: Writer, services: list[Service], inbox: Inbox, watcher: Watcher) -> None:
        super().__init__(spec, store, [services], inbox, watcher)
        self._fleet = self._fleets[0]
        self._checkpoints = (services and services[0].checkpoints()) or ""
        self._rank()
        self._pace = Pace()
        self._breaker = Breaker(self._best is not None)
        self._heeds_results = True
        self._run = Run(store.folder, resumed=self._count > 0, notify=lambda text: inbox.post(self.notify, text))

    def run(self, stop_reason: str | None = None) -> Ending:
        try:
            return super().run(stop_reason)
        finally:
            self._run.close("failed")  # unless the verdict has closed it

    def _plan(self) -> None:
        self._fleet.plan(self.spec.trial_concurrency)

    def _new_searcher(self) -> Searcher:
        if self._searcher:
            self._breaker = Breaker(self._best is not None)
            self._rank()
        spec, replay = self.spec, self._store.fact("replay")
        earlier = known_results(self._store, spec)
        self._heeds_results = replay is None and heeds_results(spec)
        run = self._run = replace(self._run, build=self._run.build + 1)

        def source() -> TrialSource:
            if replay is None:
                return Source(spec, checkpoints=self._checkpoints, earlier=earlier, run=run)
            return Replay([Proposal(**literals.unmarked(row)) for row in replay])

        return Searcher(source, spec.assessor is not None and replay is None, self._store, self._inbox, self)

    def _advance(self, searcher: Searcher, tick: bool) -> tuple[str, str] | None:
        ledger = self._ledger
        if self._means_changed and self._inbox.now >= self._rank_again_at:
            ledger.flush()
            self._rank()  # one repeat cannot tell, and ranking all is too dear for every trial
        self._take_second_opinions(searcher)
        hold = self._hold()
        self._hold_queue(hold is not None)
        if hold is None:
            queue = self._fleet.sole() if self._pace.is_quick and not self._heeds_results else None
            depth = self.spec.trial_concurrency + (self._pace.ahead(self.spec.trial_concurrency) if queue else 0)
            self._place(tick, depth, queue)
            if self._may_create() and not searcher.asking and len(ledger) < depth:
                searcher.ask(self._count, int(min(depth - len(ledger), self._budget - self._count)) if queue else 1)
        elif tick:
            if hold[0] == "done":
                self._withdraw(0, hold[1])
            elif ledger.held and all(entry.trial.state is State.WAITING for entry in ledger.placed.values()):
                self._withdraw(0, headline(hold[1]))  # no result can come that would lift the hold
            self._explain_waits(headline(hold[1]), say=bool(ledger.placed))
        if not ledger.placed and (hold or not (ledger.unplaced or self._may_create())):
            return hold or self._natural_end(searcher)
        return None

    def _hold(self) -> tuple[str, str] | None:
        """Why no trial may start now, with the state that the run ends in if that stays so."""
        assert self._searcher
        if self._searcher.error:
            return "failed", f"The tuner failed.\n{self._searcher.error}"
        if tripped := self._breaker.tripped(self.spec):
            return "failed", tripped
        if used_up := self._time_is_up():
            return "done", used_up
        if self._ledger.unplaced and (errors := self._fleet.all_down()):
            return "failed", f"No service can run trials.\n{errors}"
        return None

    def _hold_queue(self, hold: bool) -> None:
        """Trials that were queued in advance are new trials too, and may no longer be short."""
        held = hold and (self._ledger.held or len(self._ledger.placed) > self.spec.trial_concurrency)
        if held != self._ledger.held:
            self._ledger.held = held
            self._send_limit()

    def _may_create(self) -> bool:
        return self._count < self._budget and self._searcher is not None and self._searcher.answer is None

    def _may_use(self, fleet: Fleet) -> bool:
        finished = self._count >= self._budget or (self._searcher and isinstance(self._searcher.answer, Done))
        return bool(self._ledger.unplaced) or not finished

    def _natural_end(self, searcher: Searcher) -> tuple[str, str]:
        if self._count >= self._budget or searcher.answer is None:
            return "done", f"maxTrialNumber of {self.spec.max_trial_number} is reached"
        if isinstance(searcher.answer, Done):
            return "done", searcher.answer.reason
        return "failed", f"The tuner waits, but no trial is running: {searcher.answer.reason}"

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
        # The first worker starts while the tuner is still loading. Later, it may be about to say "done".
        self._fleet.grow(max(len(ledger.placed) + unplaced, self._may_create() and not self._count), unplaced)
        if tick and unplaced:
            self._explain_waits(self._fleet.why_no_room(), say=self._inbox.now > 2)
        elif tick:
            self._explain_waits(f"trialConcurrency is {limit}", say=False)

    def _explain_waits(self, reason: str, say: bool) -> None:
        for entry in self._ledger.unplaced.values():
            self._ledger.explain_wait(entry, reason)
        if say:
            self._say_wait(f"New trials wait. {reason}")

    def _take_second_opinions(self, searcher: Searcher) -> None:
        suspects = self._fleet.suspects
        known = set(suspects.benched)
        for failed in suspects.to_run_again():
            self._ledger.flush()
            if (trial := self._store.trial(failed.id)).state is State.FAILED and not trial.excluded:
                searcher.observe(self._reopen(trial))
        for service, place in suspects.benched.keys() - known:
            self.notify(f"{label(service, place)} {suspects.benched[service, place]}")

    def never_started(self, tenancy: Tenancy, reason: str) -> None:
        if self._ledger.unplaced:
            self._ledger.stop(next(iter(self._ledger.unplaced.values())), State.FAILED, reason)

    def _learn(self, entry: Entry, tail: str) -> bool:
        trial = entry.trial
        self._fleet.suspects.record(trial, entry.last_place or "")
        self._breaker.record(trial, tail)
        self._pace.record(trial)
        if self._has_repeats:
            self._means_changed = True
            return False
        self._best = best_of(self.spec, [self._best, trial] if self._best else [trial])
        return self._best is trial

    def _rank(self) -> None:
        began = time.monotonic()
        ranking = ranking_in(self.spec, self._store)
        self._best, self._has_repeats, self._means_changed = ranking.best(), ranking.has_repeats, False
        self._rank_again_at = self._inbox.now + max(SYNC_S, (time.monotonic() - began) / RANKING_SHARE)

    def _verdict(self, state: str, reason: str) -> tuple[str, str]:
        self._rank()
        if (error := self._run.close(state)) and state == "done":  # over the last results
            return "failed", f"The tuner failed.\n{error}"
        return ("failed", self._why_no_result(reason)) if state == "done" and self._best is None else (state, reason)

    def _why_no_result(self, reason: str) -> str:
        if advice := self._breaker.about_names(self.spec):
            return advice
        if any(trial.values for trial in self._store.each_trial()):
            return f"No trial ranks: each breaks a metric constraint or is excluded ({reason})."
        failed = self._store.trials(State.FAILED, State.TIMED_OUT)
        first = self._breaker.first_error or (failed and f"Trial {failed[0].sequence}: {failed[0].reason}")
        first = first and known_secrets(self.spec).quoted(first)  # an earlier release stored reasons unmasked
        return f"No trial gave a result ({reason})." + (f" The first error:\n{first}" if first else "")
