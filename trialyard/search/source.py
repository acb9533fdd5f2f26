"""The search as the manager sees it: it is told of trials, and answers "start this", "wait" or "done"."""

import math
from collections.abc import Sequence

from trialyard.search.base import SearchContext, Stopper, Tuner
from trialyard.search.goals import Goals
from trialyard.search.grid import Grid
from trialyard.search.guard import Guard
from trialyard.search.history import History, Omitted
from trialyard.search.resolution import implementation, resolve
from trialyard.search.time_cost.budget import TimeBudget
from trialyard.search.warm_start.earlier import Earlier
from trialyard.search.warm_start.plan import WarmStart
from trialyard.spec.records import Done, Proposal, Trial, Wait
from trialyard.spec.search import DEFAULTS, SearchSpec

__all__ = ["Source", "added_parameters", "heeds_results", "most_trials", "needs_every_trial", "resolve"]


class Source:
    """Call it from one thread. To resume, build a new one and `observe` every trial in sequence order.

    `spec` has been through `resolve`. `checkpoints` is PBT's root folder. `earlier` has results that are known to hold
    here. Whether those of the experiments in `warm_start` do is found out as trials end.
    Unless `needs_every_trial` says otherwise, some trials may be `omitted` instead of observed.
    """

    def __init__(
        self,
        spec: SearchSpec,
        *,
        checkpoints: str = "",
        earlier: Sequence[Trial] = (),
        warm_start: Sequence[Earlier] = (),
        time_budget: TimeBudget | None = None,
        run: SearchContext | None = None,
        omitted: Omitted | None = None,
    ) -> None:
        self._spec, self._checkpoints, self._earlier = spec, checkpoints, earlier
        self._time_budget, self._run, self._omitted = time_budget, run or SearchContext(), omitted
        self._warm_start = WarmStart(warm_start, spec, added_parameters(spec))
        self._build()

    def _build(self) -> None:
        spec = self._spec
        self.history = History(spec, earlier=[*self._earlier, *self._warm_start.known()])
        self.history.related = self._warm_start.related()
        self.history.omitted, self.history.time_budget = self._omitted, self._time_budget
        self._goals = Goals(self.history)
        self._tuner: Tuner = implementation("tuner", spec.tuner)(self.history, self._checkpoints)
        self._tuner.attach(self._run)
        self._stopper: Stopper | None = None
        if spec.assessor:
            self._stopper = stopper = implementation("stopper", spec.assessor)(self.history)
            stopper.attach(self._run)
        self._guard = Guard(self.history)
        self._judged: dict[int, int] = {}  # per running trial, how many of its reports
        self._running: dict[int, Trial] = {}  # as they were when they last reported

    def _rebuild(self) -> None:
        """A tuner cannot take back what it was told of an earlier experiment, so it begins anew, as after a resume."""
        own = (trial for o in self.history.observations if not o.earlier for trial in o.runs)
        trials = [self._running.get(trial.sequence, trial) for trial in own]
        self._build()
        for trial in sorted(trials, key=lambda trial: trial.sequence):
            self.observe(trial)

    def observe(self, trial: Trial) -> None:
        """Call when a trial is created (before the next `suggest`), ends, reopens or is excluded."""
        self.history.observe(trial)
        self._warm_start.observe(self.history, trial)
        self._tuner.observed(trial)
        if self._stopper:
            self._judged.pop(trial.sequence, None)
            self._running.pop(trial.sequence, None)
            self._align_curves(self._stopper, trial)
            self._record(self._stopper, trial)

    def suggest(self) -> Proposal | Wait | Done:
        """After Wait or Done, the answer can change only when a trial ends or is excluded."""
        if self._warm_start.update():
            self._rebuild()
        if owed := self.history.next_repeat():
            observation, repeat = owed
            return Proposal(observation.params, repeat, observation.tag)
        if reason := self._goals.reached():
            return Done(reason)
        return self._tuner.suggest()

    def should_stop(self, trial: Trial) -> str | None:
        """Why a running trial should stop, if it should. Several reports may be new."""
        if not self._stopper:
            return None
        self._running[trial.sequence] = trial
        self._align_curves(self._stopper, trial)
        curve = self.history.curve(trial)
        judged = self._judged.get(trial.sequence, 0)
        if len(curve) == judged:
            return None
        self._judged[trial.sequence] = len(curve)
        self._guard.record(trial, curve)
        self._stopper.record(trial, curve)
        # A shorter curve than before is a new attempt's.
        reason = self._stopper.judge(trial, curve, judged if judged < len(curve) else 0) if curve else None
        if reason and (self._has_the_defaults(trial) or self._guard.spares(trial, curve)):
            self._stopper.overruled(trial)
            return None
        return reason

    def _record(self, stopper: Stopper, trial: Trial) -> None:
        curve = [] if trial.excluded else self.history.curve(trial)
        self._guard.record(trial, curve)
        stopper.record(trial, curve)

    def _align_curves(self, stopper: Stopper, trial: Trial) -> None:
        """If this trial's curve shows that all must be read at whole epochs, the stopper gets them all again."""
        if self.history.align_curves(trial):
            self._judged.clear()
            for observation in self.history.observations:
                for known in () if observation.earlier else observation.runs:
                    self._record(stopper, self._running.get(known.sequence, known))

    def _has_the_defaults(self, trial: Trial) -> bool:
        """They run to their end, or nobody could say what tuning has gained."""
        spec = self.history.spec
        return spec.name_of_first_point == DEFAULTS and spec.space.point(trial.params) == spec.first_point


def heeds_results(spec: SearchSpec) -> bool:
    """Whether the next trial of a resolved spec, or there being one, depends on how the running ones end."""
    goals = spec.patience or any(objective.target is not None for objective in spec.objective)
    return bool(goals or implementation("tuner", spec.tuner).learns)


def needs_every_trial(spec: SearchSpec) -> bool:
    """Stoppers and patience count trials, and a finite space has to be known to be used up."""
    is_finite = Grid(spec.space).is_whole_space
    return bool(spec.assessor or spec.patience or is_finite or implementation("tuner", spec.tuner).needs_every_trial)


def most_trials(spec: SearchSpec) -> float:
    """How many trials use up the space. Infinite if none do, or the tuner trains a setting for several lengths."""
    grid = Grid(spec.space)
    is_finite = grid.is_whole_space and not added_parameters(spec) and grid.size < 2**53
    return grid.size * spec.repeats if is_finite else math.inf


def added_parameters(spec: SearchSpec) -> set[str]:
    """The names that the tuner of a resolved spec gives to trials beyond the space's."""
    return set(implementation("tuner", spec.tuner).adds)
