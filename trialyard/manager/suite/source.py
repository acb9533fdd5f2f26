"""A suite as a source of trials. All are listed at once, and wait their turn; only a tuner's come one by one."""

import contextlib
import re
import traceback
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from trialyard.errors import TrialyardError
from trialyard.search.source import Source
from trialyard.spec.records import Cause, Done, Proposal, State, Trial, Wait
from trialyard.spec.suite import Run, SuiteSpec


class SuiteSource:
    """`checkpoints` has a folder for each service whose trials all see one.

    A tuner that fails is dropped, and `failed` gets its run's id and the error. The other runs go on.
    """

    def __init__(
        self, spec: SuiteSpec, checkpoints: Mapping[str | None, str], failed: Callable[[str, str], None]
    ) -> None:
        self._spec = spec
        self._failed = failed
        self._sequences: set[int] = set()
        self._counts: Counter[str] = Counter()
        self._tuned: dict[str, _Tuned] = {}
        # A run leaves this when it has nothing to suggest, and comes back when its tuner has news.
        self._to_ask = OrderedDict(spec.runs_by_id)
        for run in spec.runs:
            if run.search and not run.skip:
                with self._guarded(run):
                    self._tuned[run.id] = _Tuned(run, checkpoints)

    def observe(self, trial: Trial) -> None:
        run = self._spec.run_of(trial)
        self._counts[run.id] += trial.sequence not in self._sequences
        self._sequences.add(trial.sequence)
        if run.id in self._tuned:
            self._to_ask[run.id] = run
            with self._guarded(run):
                self._tuned[run.id].observe(trial)

    def suggest(self) -> Proposal | Wait | Done:
        while self._to_ask:
            run = next(iter(self._to_ask.values()))
            if self._counts[run.id] < run.trial_count and (proposal := self._next_trial(run)):
                return proposal
            del self._to_ask[run.id]
        return Wait("the tuners wait for results") if self._tuned else Done("every run is listed")

    def should_stop(self, trial: Trial) -> str | None:
        if (run := self._spec.run_of(trial)).id in self._tuned:
            with self._guarded(run):
                return self._tuned[run.id].should_stop(trial)
        return None

    def _next_trial(self, run: Run) -> Proposal | None:
        if not run.search or run.skip:
            return Proposal(run.params, self._counts[run.id], run.tag())
        if run.id in self._tuned:
            with self._guarded(run):
                if proposal := self._tuned[run.id].suggest():
                    return proposal
                if not self._counts[run.id]:
                    raise TrialyardError("It has no trial to suggest.")
        return None

    @contextlib.contextmanager
    def _guarded(self, run: Run) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._tuned.pop(run.id, None)
            self._failed(run.id, str(error) if isinstance(error, TrialyardError) else traceback.format_exc().rstrip())


class _Tuned:
    """Shows a tuner its run's trials as if they were an experiment of their own."""

    def __init__(self, run: Run, checkpoints: Mapping[str | None, str]) -> None:
        assert run.search
        self._run = run
        folder = f"{checkpoints.get(run.task.service)}/{re.sub(r'[/:]', '_', run.id)}"
        self._source = Source(run.search, checkpoints=folder)
        self._numbers: dict[int, int] = {}  # by sequence
        self._open: set[int] = set()
        self._barred: set[int] = set()  # skipped by the manager, as the next one would be

    def observe(self, trial: Trial) -> None:
        barred = trial.state is State.SKIPPED and trial.cause is not Cause.CANNOT_RUN
        for group, belongs in ((self._open, trial.state.is_open), (self._barred, barred)):
            (group.add if belongs else group.discard)(trial.sequence)
        self._source.observe(self._its_own(trial))

    def suggest(self) -> Proposal | None:
        if self._barred or len(self._open) >= self._run.concurrency:
            return None
        answer = self._source.suggest()
        if not isinstance(answer, Proposal):
            return None
        return Proposal(self._run.params | answer.params, answer.repeat, self._run.tag() | {"tuner": answer.tag})

    def should_stop(self, trial: Trial) -> str | None:
        return self._source.should_stop(self._its_own(trial))

    def _its_own(self, trial: Trial) -> Trial:
        params = {name: value for name, value in trial.params.items() if name not in self._run.params}
        number = self._numbers.setdefault(trial.sequence, len(self._numbers))
        return replace(trial, sequence=number, params=params, tag=trial.tag["tuner"])
