"""Keeps track of the best trials of a running search."""

import time
from collections.abc import Sequence

from trialyard.analysis.confirmation import plan_in
from trialyard.analysis.ranking import best_of, top_ranking, update_shortlist
from trialyard.analysis.readings import valued_attempt
from trialyard.manager.runtime import Runtime
from trialyard.spec.experiment import Spec
from trialyard.spec.leases import Attempt
from trialyard.spec.records import Trial
from trialyard.store.writer import Writer

RANKING_SHARE = 0.05  # Ranking may take this much of the manager's time.


class BestTrials:
    """With repeats or several objectives, only a ranking tells what a result has changed.

    That takes too long to do for each trial, so it is done on a timer. In other cases one comparison is enough.
    """

    def __init__(self, spec: Spec, store: Writer, runtime: Runtime) -> None:
        self.best: Trial | None = None
        self._spec = spec
        self._store = store
        self._runtime = runtime
        self._leaders: list[Trial] = []  # The best setting, or the Pareto front.
        self._winners: list[tuple[Trial, Attempt]] | None = None
        self._first_runs: list[int] = []
        self.rank()

    def record(self, trial: Trial) -> bool:
        """True if the trial, which has ended, is known to be the best now."""
        if self._has_repeats or trial.confirms is not None:
            self._is_stale = True
            return False
        self.best = best_of(self._spec, [self.best, trial] if self.best else [trial])
        if len(self._spec.objective) > 1:
            self._is_stale = True
        if self.best is trial:
            self._rank_again_at = 0.0  # Its files are to be fetched at once.
            self._leaders, self._winners = [trial], None
        return self.best is trial

    def refresh(self, may_wait: bool) -> None:
        if self._is_stale and not (may_wait and self._runtime.now < self._rank_again_at):
            self.rank()

    def rank(self) -> None:
        began = time.monotonic()
        update_shortlist(self._spec, self._store)
        self._store.commit()
        ranking = top_ranking(self._spec, self._store)
        self.best, self._has_repeats, self._is_stale = ranking.best(), ranking.has_repeats, False
        self._leaders, self._winners = ranking.winners(), None
        self._first_runs = self._first_fresh_runs()
        self._rank_again_at = self._runtime.now + (time.monotonic() - began) / RANKING_SHARE

    def winners(self) -> Sequence[tuple[Trial, Attempt]]:
        """The leaders with all their repeats that have a result, each with the attempt that its value is from."""
        if self._winners is None:
            self._store.commit()
            sequences = [sequence for leader in self._leaders for sequence in leader.sequences]
            trials = self._store.numbered(dict.fromkeys(sequences + self._first_runs))
            attempts = [(trial, valued_attempt(self._store, trial)) for trial in trials if trial.values]
            self._winners = [(trial, attempt) for trial, attempt in attempts if attempt]
        return self._winners

    def _first_fresh_runs(self) -> list[int]:
        """A race's winner goes by its first run, whose worker may be gone by the time that it is known to have won."""
        plan = plan_in(self._store)
        runs = self._store.confirming_runs() if plan and plan.is_open else []
        first = {
            run.confirms: run.sequence for run in reversed(runs) if run.values and plan and run.tag["race"] == plan.race
        }
        return list(first.values())
