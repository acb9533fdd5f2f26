"""Runs the source of trials in a thread of its own, so that a slow tuner never holds up the loop."""

import queue
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from trialyard.analysis.readings import Readings, with_curves
from trialyard.errors import TrialyardError
from trialyard.manager.inbox import Inbox, in_background
from trialyard.spec.records import Done, Proposal, Trial, Wait
from trialyard.store.home import new_id
from trialyard.store.reader import Reader


class TrialSource(Protocol):
    def observe(self, trial: Trial) -> None: ...
    def suggest(self) -> Proposal | Wait | Done: ...
    def should_stop(self, trial: Trial) -> str | None: ...


class Client(Protocol):
    def proposed(self, trial: Trial) -> None: ...
    def doomed(self, trial: Trial, reason: str) -> None: ...


class Searcher:
    """Rebuilt from the store whenever the spec changes. What a closed one still answers is dropped.

    `source` is called in its thread. With `curves`, trials come with their reports, and may be stopped early.
    """

    def __init__(
        self, source: Callable[[], TrialSource], curves: bool, store: Reader, inbox: Inbox, client: Client
    ) -> None:
        self.asking = False
        self.answer: Wait | Done | None = None  # stands until a trial ends
        self.error: str | None = None
        self._store = store
        self._inbox = inbox
        self._client = client
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._news = 0  # how many changes it has been told of
        self._untold: list[Trial] = []
        self._to_judge: dict[int, Callable[[], Trial]] = {}
        self._judging = False
        self._closed = False
        self._source: TrialSource
        self._curves = curves
        trials = [with_curves(store, trial) if self._curves else trial for trial in store.each_trial()]

        def build() -> None:
            self._source = source()
            self._tell(trials)

        self._jobs.put(build)
        in_background("search", self._work)

    def ask(self, first: int, count: int) -> None:
        """For up to `count` trials, numbered from `first`."""
        ids: set[str] = set()
        while len(ids) < count:
            if not self._store.has_trial(trial_id := new_id(5)):
                ids.add(trial_id)
        news, self.asking = self._news, True

        def suggest() -> None:
            trials, last_word = [], None
            for sequence, name in enumerate(ids, first):
                answer = self._source.suggest()
                if not isinstance(answer, Proposal):
                    last_word = answer
                    break
                trial = Trial(name, sequence, answer.params, reason="is to start", repeat=answer.repeat, tag=answer.tag)
                self._source.observe(trial)
                trials.append(trial)
            self._inbox.post(self._answered, trials, last_word, news)

        self.flush()
        self._jobs.put(suggest)

    def observe(self, trial: Trial, readings: Readings | None = None) -> None:
        if self._curves and readings:
            trial = replace(trial, intermediate=readings.intermediate())
        self._news += 1
        self.answer = None
        self._to_judge.pop(trial.sequence, None)
        self._untold.append(trial)

    def flush(self) -> None:
        """Hands over what `observe` was given. One by one, the two threads would keep interrupting each other."""
        if self._untold:
            trials, self._untold = self._untold, []
            self._jobs.put(lambda: self._tell(trials))

    def consider(self, trial: Trial, readings: Readings) -> None:
        """Asks whether a running trial should stop. Reports that come faster than the answers are judged together."""
        if self._curves:
            self._to_judge[trial.sequence] = lambda: replace(trial, intermediate=readings.intermediate())
            self._judge_next()

    def close(self) -> None:
        self._closed = True
        self._jobs.put(None)

    def _tell(self, trials: list[Trial]) -> None:
        for trial in trials:
            if not self._closed:
                self._source.observe(trial)

    def _judge_next(self) -> None:
        if self._to_judge and not self._judging:
            self._judging = True
            trial = self._to_judge.pop(next(iter(self._to_judge)))()
            self.flush()
            self._jobs.put(lambda: self._inbox.post(self._judged, trial, self._source.should_stop(trial)))

    def _judged(self, trial: Trial, reason: str | None) -> None:
        self._judging = False
        if reason and not self._closed:
            self._client.doomed(trial, reason)
        self._judge_next()

    def _answered(self, trials: list[Trial], last_word: Wait | Done | None, news: int) -> None:
        self.asking = False
        for trial in [] if self._closed else trials:
            self._client.proposed(trial)
        if news == self._news:
            self.answer = last_word

    def _crashed(self, text: str) -> None:
        self.asking, self.error = False, text

    def _work(self) -> None:
        try:
            while (job := self._jobs.get()) and not self._closed:
                job()
        except TrialyardError as error:
            self._inbox.post(self._crashed, str(error))
        except BaseException:
            self._inbox.post(self._crashed, traceback.format_exc().rstrip())
        vars(self).pop("_source", None)  # a long history is not to be held twice, as the next one is built
