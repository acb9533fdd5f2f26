"""Runs the source of trials in a thread of its own, so that a slow tuner never holds up the loop."""

import functools
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from trialyard.analysis import shortlist
from trialyard.analysis.readings import Readings, with_curves
from trialyard.errors import TrialyardError
from trialyard.manager.events import Answered, Event, Judged, SourceFailed, Suggested
from trialyard.manager.runtime import Job, Runtime
from trialyard.search.history import Omitted
from trialyard.search.source import needs_every_trial
from trialyard.spec.records import Done, Proposal, Trial, Wait
from trialyard.spec.search import SearchSpec
from trialyard.store.reader import Reader
from trialyard.store.scanner import Scanner

MAX_BATCH = 100
BATCH_S = 0.02  # After this long a batch is cut short, so that a slow tuner hears of new results before it goes on.


class TrialSource(Protocol):
    def observe(self, trial: Trial) -> None: ...
    def suggest(self) -> Proposal | Wait | Done: ...
    def should_stop(self, trial: Trial) -> str | None: ...


def history_for(spec: SearchSpec, store: Reader) -> tuple[list[Trial], Omitted | None]:
    """The stored trials that a new tuner is told of. In a large experiment, its shortlist is enough for most."""
    listed = shortlist.stored(spec, store)
    if listed is None or needs_every_trial(spec):
        return store.trials(), None
    return listed.trials(store), Omitted(listed.omitted, Scanner.over(store).tried())


class SourceThread:
    """It is replaced by a new one, built from the store, whenever the experiment is changed from outside.

    `build` is called in its thread, and what it returns is told of the stored `trials`. With `needs_curves`, trials
    come with their reports, and may be stopped early.
    """

    def __init__(
        self, build: Callable[[], TrialSource], trials: list[Trial], needs_curves: bool, store: Reader, runtime: Runtime
    ) -> None:
        self.is_asked = False
        self.pause: Wait | Done | None = None  # Why it has no more trials. That stands until a trial ends.
        self.error: str | None = None
        self._store = store
        self._runtime = runtime
        self._executor = runtime.executor("source", 1)
        self._needs_curves = needs_curves
        self._observed = 0
        self._untold: list[Trial] = []
        self._to_judge: dict[int, tuple[Trial, Readings]] = {}
        self._is_judging = False
        self._is_over = False  # It has failed, or has been closed.
        self._source: TrialSource
        # The runs of `confirm` are no part of the search, so no tuner or stopper hears of them.
        trials = [with_curves(store, one) if needs_curves else one for one in trials if one.confirms is None]
        self._submit(functools.partial(self._build_job, build, trials))

    def ask(self, first: int, count: float) -> None:
        """For up to `count` trials, numbered from `first`."""
        ids: set[str] = set()
        while len(ids) < min(count, MAX_BATCH):
            ids.add(self._store.new_trial_id())
        self.is_asked = True
        self.flush()
        self._submit(functools.partial(self._suggest_job, first, ids, self._observed))

    def observe(self, trial: Trial, readings: Readings | None = None) -> None:
        if trial.confirms is not None:
            return
        if self._needs_curves and readings:
            trial = replace(trial, intermediate=readings.intermediate())
        self._observed += 1
        self.pause = None
        self._to_judge.pop(trial.sequence, None)
        self._untold.append(trial)

    def flush(self) -> None:
        """Hands over what `observe` was given. One by one, the two threads would keep interrupting each other."""
        if self._untold:
            self._submit(functools.partial(self._observe_job, self._untold))
            self._untold = []

    def consider(self, trial: Trial, readings: Readings) -> None:
        """Asks whether a running trial should stop. Reports that come faster than the answers are judged together."""
        if self._needs_curves and trial.confirms is None:
            self._to_judge[trial.sequence] = trial, readings
            self._judge_next()

    def close(self) -> None:
        self._is_over = True
        # A long history is not to be held twice while the next source is built.
        self._executor.submit(self._forget_job)
        self._executor.close()

    # Events

    def answered(self, event: Answered) -> None:
        self.is_asked = False
        if event.observed == self._observed:  # Otherwise a trial has ended since, and it may have more to say.
            self.pause = event.pause

    def judged(self) -> None:
        self._is_judging = False
        self._judge_next()

    def failed(self, error: str) -> None:
        self.is_asked, self.error = False, error

    def _judge_next(self) -> None:
        if self._to_judge and not self._is_judging:
            self._is_judging = True
            trial, readings = self._to_judge.pop(next(iter(self._to_judge)))
            trial = replace(trial, intermediate=readings.intermediate())
            self.flush()
            self._submit(lambda: Judged(self, trial, self._source.should_stop(trial)))

    def _submit(self, job: Job) -> None:
        self._executor.submit(functools.partial(self._guarded, job))

    # Background jobs

    def _guarded(self, job: Job) -> Event | None:
        try:
            return None if self._is_over else job()
        except BaseException as error:
            self._is_over = True
            return SourceFailed(
                self, str(error) if isinstance(error, TrialyardError) else traceback.format_exc().rstrip()
            )

    def _build_job(self, build: Callable[[], TrialSource], trials: list[Trial]) -> None:
        self._source = build()
        self._observe_job(trials)
        trials.clear()

    def _observe_job(self, trials: list[Trial]) -> None:
        for trial in trials:
            if not self._is_over:
                self._source.observe(trial)

    def _suggest_job(self, first: int, ids: set[str], observed: int) -> Answered:
        deadline = time.monotonic() + BATCH_S
        for sequence, trial_id in enumerate(ids, first):
            answer = self._source.suggest()
            if not isinstance(answer, Proposal):
                return Answered(self, answer, observed)
            trial = Trial(trial_id, sequence, answer.params, reason="is to start", repeat=answer.repeat, tag=answer.tag)
            self._source.observe(trial)
            self._runtime.post(Suggested(self, trial), wake=False)  # The end of the batch wakes the loop.
            if time.monotonic() > deadline:
                break
        return Answered(self, None, observed)

    def _forget_job(self) -> None:
        vars(self).pop("_source", None)
