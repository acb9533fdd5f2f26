"""Judges a suite that runs with --against, and asks for more repeats of the runs that are in doubt."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from trialyard.analysis import verdict as verdicts
from trialyard.analysis.cases import cases_of
from trialyard.analysis.references import Heading, Side
from trialyard.analysis.verdict import Verdict
from trialyard.errors import TrialyardError
from trialyard.manager.suite.run_states import RunStates
from trialyard.spec.records import Proposal, State
from trialyard.spec.suite import SuiteSpec
from trialyard.store.writer import Writer

if TYPE_CHECKING:
    from trialyard.analysis.regression import Judge


class Judging:
    """All that it decides follows from the stored trials, so a manager that takes over decides the same."""

    def __init__(self, store: Writer, against: str) -> None:
        self._store, self._against = store, against
        self._judge: Judge | None = None
        self._sides: dict[str, Side] = {}  # By run. Those whose trials have not changed are not read again.
        self._verdict = Verdict()

    def more_repeats(self, states: RunStates) -> Iterator[Proposal]:
        """To be called when no trial is open. It gives the next round, or nothing if the verdict is final."""
        from trialyard.analysis.regression import more_repeats

        in_doubt = self._judged(states.spec).in_doubt
        for run in states.spec.runs:
            trials = states.trials[run.id].values()
            # What kept one repeat from succeeding would keep the next from it too.
            may_repeat = not (run.search or run.quarantined) and all(t.state is State.SUCCEEDED for t in trials)
            if run.id in in_doubt and may_repeat:
                for repeat in range(len(trials), more_repeats(len(trials), run.repeats, run.extra_repeats)):
                    yield Proposal(run.params, repeat, run.tag())

    def reopen(self) -> None:
        """A night that goes on has no verdict until it ends again."""
        self._store.set_facts(**{verdicts.FACT: None})

    def finish(self, spec: SuiteSpec, is_decisive: bool) -> str | None:
        """Stores the verdict, and returns why it has failed. It `is_decisive` if nothing else has gone wrong."""
        verdict = self._judged(spec)
        self._store.set_facts(**{verdicts.FACT: verdict.to_store(), verdicts.DECISIVE_FACT: is_decisive})
        return verdict.failure()

    def _judged(self, spec: SuiteSpec) -> Verdict:
        from trialyard.analysis.regression import (
            Judge,
        )  # It imports scipy, which a running benchmark should not pay for.

        cases = cases_of(self._store, spec)
        changed = [case for case in cases if case.run_id not in self._sides or self._sides[case.run_id].case != case]
        if cases and not changed:
            return self._verdict
        heading = Heading.read(self._store.folder)
        self._sides |= {side.case.run_id: side for side in heading.read_sides(self._store, changed)}
        try:
            self._judge = self._judge or Judge(heading, self._against)
            self._verdict = self._judge.verdict([self._sides[case.run_id] for case in cases])
        except TrialyardError as error:
            self._verdict = Verdict(against=self._against, error=f"It cannot be judged. {error}")
        return self._verdict
