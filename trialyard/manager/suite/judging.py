"""Judges a suite that runs with --against, and asks for more repeats of the runs that are in doubt."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from trialyard.analysis import verdict as verdicts
from trialyard.analysis.cases import Case, cases_of
from trialyard.analysis.references import Heading, Side
from trialyard.analysis.verdict import Verdict, more_repeats
from trialyard.errors import TrialyardError
from trialyard.manager.suite.run_states import RunStates
from trialyard.spec.records import Proposal, State
from trialyard.spec.suite import Run
from trialyard.store.writer import Writer

if TYPE_CHECKING:
    from trialyard.analysis.regression import Judge


class Judging:
    """All that it decides follows from the stored trials, so a manager that takes over decides the same.

    A run that others wait for gets its repeats before they start, since they may remove what it needs. The rest get
    theirs at the end, when the whole suite tells how noisy it is.
    """

    def __init__(self, store: Writer, against: str, states: RunStates) -> None:
        self._store, self._against, self._states = store, against, states
        self._judge: Judge | None = None
        self._known: set[str] = set()  # The runs whose earlier results the judge has.
        self._sides: dict[str, Side] = {}  # By run. Those whose trials have not changed are not read again.
        self._verdict: Verdict | None = None  # Of the whole suite, as long as no trial has changed.
        runs = states.spec.runs
        started = (run for run in runs if any(trial.attempts for trial in states.trials[run.id].values()))
        past = {other for run in started for other in run.needs + run.after}
        # These runs get no more repeats.
        self._settled = {run_id for run_id in past if not states.standing(run_id).is_open}

    def unsettled_before(self, run: Run) -> list[str]:
        """Of the runs that it has waited for, those that may want more repeats."""
        return [other for other in run.needs + run.after if other not in self._settled]

    def repeats_of(self, run_ids: Collection[str]) -> list[Proposal]:
        """The next round for runs that have ended, and that others wait for. One that gets none is settled."""
        runs = [run for run in map(self._states.spec.runs_by_id.__getitem__, run_ids) if self._may_repeat(run)]
        try:
            sides = self._read(self._cases(runs))
            in_doubt = self._judge_of(sides).in_doubt(sides) if sides else set()
        except TrialyardError:
            in_doubt = set()  # The verdict at the end will give the reason.
        self._settled |= set(run_ids) - in_doubt
        return self._next_round(run for run in runs if run.id in in_doubt)

    def last_repeats(self) -> list[Proposal]:
        """To be called when no trial is open. It gives the next round, or nothing if the verdict is final."""
        in_doubt = self._judged().in_doubt
        return self._next_round(run for run in self._states.spec.runs if run.id in in_doubt and self._may_repeat(run))

    def finish(self, is_decisive: bool, earlier: Verdict | None) -> str | None:
        """Stores the verdict, and returns why it has failed. It `is_decisive` if nothing else has gone wrong."""
        verdict = self._judged().keeping(earlier or Verdict())
        self._store.set_facts(**{verdicts.FACT: verdict.to_store(), verdicts.DECISIVE_FACT: is_decisive})
        return verdict.failure()

    def _may_repeat(self, run: Run) -> bool:
        trials = self._states.trials[run.id].values()
        if run.search or run.quarantined or run.id in self._settled or len(trials) >= run.repeats + run.extra_repeats:
            return False
        # What kept one repeat from succeeding would keep the next from it too.
        return all(trial.state is State.SUCCEEDED for trial in trials)

    def _next_round(self, runs: Iterable[Run]) -> list[Proposal]:
        repeats = []
        for run in runs:
            done, most = len(self._states.trials[run.id]), run.repeats + run.extra_repeats
            repeats += [Proposal(run.params, repeat, run.tag()) for repeat in range(done, more_repeats(done, most))]
        return repeats

    def _judged(self) -> Verdict:
        sides = self._read(cases_of(self._store, self._states.spec))
        try:
            self._verdict = self._verdict or self._judge_of(sides).verdict(sides)
        except TrialyardError as error:
            self._verdict = Verdict(against=self._against, error=f"It cannot be judged. {error}")
        return self._verdict

    def _cases(self, runs: Iterable[Run]) -> list[Case]:
        trials = [trial for run in runs for trial in self._states.trials[run.id].values()]
        return cases_of(self._store, self._states.spec, trials)

    def _read(self, cases: list[Case]) -> list[Side]:
        changed = [case for case in cases if case.run_id not in self._sides or self._sides[case.run_id].case != case]
        if changed:
            self._verdict = None
            self._sides |= {side.case.run_id: side for side in self._heading.read_sides(self._store, changed)}
        return [self._sides[case.run_id] for case in cases]

    def _judge_of(self, sides: list[Side]) -> "Judge":
        from trialyard.analysis import regression  # It imports scipy, which is slow to load.

        if not self._judge or any(side.case.run_id not in self._known for side in sides):
            cases = self._cases(self._states.spec.runs)
            self._judge = regression.Judge(self._heading, self._against, cases=cases)
            self._known = {case.run_id for case in cases}
        return self._judge

    @cached_property
    def _heading(self) -> Heading:
        return Heading.read(self._store.folder)
