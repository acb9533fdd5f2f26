"""A suite as a source of trials. All are listed at once, and wait their turn; only a tuner's come one by one."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from trialyard.manager.outcome import CANNOT_RUN
from trialyard.search.source import Source
from trialyard.spec.records import Done, Proposal, State, Trial, Wait
from trialyard.spec.suite import Run, SuiteSpec


class SuiteSource:
    """`checkpoints` has a folder for each service whose trials all see one."""

    def __init__(self, spec: SuiteSpec, checkpoints: Mapping[str | None, str]) -> None:
        self._spec = spec
        self._sequences: set[int] = set()
        self._counts: Counter[str] = Counter()
        self._tuned = {run.id: _Tuned(run, checkpoints) for run in spec.runs if run.search and not run.skip}
        self._unlisted = list(spec.runs)

    def observe(self, trial: Trial) -> None:
        run = self._spec.run_of(trial)
        self._counts[run.id] += trial.sequence not in self._sequences
        self._sequences.add(trial.sequence)
        if run.id in self._tuned:
            self._tuned[run.id].observe(trial)

    def suggest(self) -> Proposal | Wait | Done:
        for run in list(self._unlisted):
            if self._counts[run.id] >= run.trial_count:
                self._unlisted.remove(run)
            elif run.id not in self._tuned:
                return Proposal(run.params, self._counts[run.id], run.tag())
            elif proposal := self._tuned[run.id].suggest():
                return proposal
        return Wait("the tuners wait for results") if self._unlisted else Done("every run is listed")

    def should_stop(self, trial: Trial) -> str | None:
        tuned = self._tuned.get(self._spec.run_of(trial).id)
        return tuned.should_stop(trial) if tuned else None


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
        barred = trial.state is State.SKIPPED and not str(trial.reason).startswith(CANNOT_RUN)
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
