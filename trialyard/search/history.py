"""The trials so far, as tuners see them: one observation per setting, with losses (lower is better)."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from trialyard.search import settings
from trialyard.search.epochs import EpochGrid, at_whole_epochs
from trialyard.search.ranking import Listed, Ranking
from trialyard.search.settings import Outcome, bounded
from trialyard.search.time_cost.budget import TimeBudget
from trialyard.spec.constraints import Constraint
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Params, Trial
from trialyard.spec.search import SearchSpec
from trialyard.spec.space import Point, Space, flatten

if TYPE_CHECKING:
    from trialyard.search.warm_start.earlier import EarlierExperiment


class Observation:
    """One setting of the parameters, and the outcome of all its repeats."""

    __slots__ = (  # There may be 100,000 observations.
        *("_planned", "_point", "_space", "earlier", "failed", "feasible", "index"),
        *("losses", "margins", "params", "pending", "runs", "tag"),
    )

    def __init__(self, index: int, first: Trial, spec: SearchSpec, earlier: bool) -> None:
        self.index = index
        self.params: Params = first.params
        self.tag: Mapping[str, Any] = {} if earlier else first.tag
        self.earlier = earlier  # a known result, such as from a warm start that measured the same thing
        self.runs: tuple[Trial, ...] = ()  # a trial for each repeat
        self.pending = True  # a repeat is open, or has yet to be created
        self.failed = False  # it gave no result, or is unstable: too many of its repeats failed
        self.losses: tuple[float, ...] | None = None  # per objective, the mean over the repeats that rank
        self.feasible = True  # it is known to meet every metric constraint
        self.margins: tuple[float, ...] = ()  # per metric constraint: above 0 is broken, NaN is unknown
        self._planned = 1 if earlier else spec.repeats
        self._space: Space | None = spec.space  # None once the point has been worked out.
        self._point: Point | None = None

    @property
    def point(self) -> Point | None:
        """None if it lies outside the present space."""
        if self._space is not None:
            self._point, self._space = self._space.point(self.params), None
        return self._point

    @property
    def trials(self) -> dict[int, Trial]:
        """Its trials by the number of their repeat."""
        return dict(enumerate(self.runs)) if self.earlier else {trial.repeat: trial for trial in self.runs}

    @property
    def ranks(self) -> bool:
        return self.losses is not None and self.feasible

    @property
    def counted(self) -> list[Trial]:
        return settings.results_among(self.runs)

    def merged(self) -> Trial:
        """The first repeat that ranks, carrying the means of all that do."""
        return settings.merged(self.runs, self._planned)


class Omitted(NamedTuple):
    """The settings of a large experiment that its tuner is not shown."""

    count_of_settings: int
    was_tried: Callable[[Params], bool]  # true for these, and also for others that have been tried


class Related(NamedTuple):
    """What a warm start gives beyond known results. These experiments' values may be on any scale."""

    first_points: list[Point]  # to be tried after the starting points
    held_back: set[Point]  # not to be tried while their earlier results may yet prove to hold here
    experiments: list["EarlierExperiment"]


class History:
    """Tuners and stoppers read this and never change it.

    `changes` gains an observation's index whenever it is added or updated. A reader that remembers how far
    it has got can so keep up at a constant cost per trial.
    """

    def __init__(self, spec: SearchSpec, trials: Iterable[Trial] = (), earlier: Iterable[Trial] = ()) -> None:
        self.spec = spec
        self.observations: list[Observation] = []
        self.changes: list[int] = []
        self.omitted: Omitted | None = None
        self.related = Related([], set(), [])
        self.time_budget: TimeBudget | None = None
        self.metric_constraints = [Constraint(text) for text in spec.metric_constraints]
        self._signs = [objective.sign for objective in spec.objective]
        self._by_sequence: dict[int, Observation] = {}
        self._grouping = settings.Grouping()
        self._grouped = 0  # how many of its own observations the grouping has been told of
        self._short: list[Observation] = []  # Settings that may lack a repeat. The last gets its repeats first.
        self._short_is_sorted = True
        sources = spec.metrics if isinstance(spec, Spec) else []
        self._sources_count_epochs = bool(sources) and all(source.counts_epochs for source in sources)
        self._grid = EpochGrid()
        self._add_earlier(earlier)
        self._first_own = len(self.observations)
        for trial in trials:
            self.observe(trial)

    @property
    def size(self) -> int:
        """How many settings there are, with the omitted ones."""
        return len(self.observations) + (self.omitted.count_of_settings if self.omitted else 0)

    @property
    def own_size(self) -> int:
        """How many of them are this experiment's."""
        return self.size - self._first_own

    def observe(self, trial: Trial) -> None:
        """Adds the trial, or replaces the one with its sequence number. The runs of `confirm` are left out."""
        if trial.confirms is not None:
            return
        observation = self._by_sequence.get(trial.sequence)
        if observation is None:
            observation = self._by_sequence[trial.sequence] = self._place(trial)
        observation.runs = tuple({**observation.trials, trial.repeat: trial}.values()) if observation.runs else (trial,)
        self._update(observation)

    def observation(self, trial: Trial) -> Observation:
        """The setting of a trial that has been observed."""
        return self._by_sequence[trial.sequence]

    def siblings(self, trial: Trial) -> set[int]:
        """The sequence numbers of the other repeats of an observed trial's setting."""
        return {other.sequence for other in self.observation(trial).runs} - {trial.sequence}

    def next_repeat(self) -> tuple[Observation, int] | None:
        """A repeat that has yet to be created.

        After `repeats` was raised, the budget may not reach every setting, so the best are completed first.
        """
        if not self._short_is_sorted and len(self._short) > 1:
            leaders = self.best_first(self._short)
            self._short = [*leaders, *(o for o in self._short if o.losses is None)][::-1]
        self._short_is_sorted = True
        while self._short:
            if self._lacks_repeats(observation := self._short[-1]):
                return observation, next(n for n in itertools.count() if n not in observation.trials)
            self._short.pop()
        return None

    def align_curves(self, trial: Trial) -> bool:
        """Call it with each curve. Returns True once, if from now on all curves have a loss for each whole epoch."""
        if self._grid.is_needed or not (self._sources_count_epochs or self._reports_epochs(trial)):
            return False
        self._grid.compare(self._steps(trial))
        if self._grid.is_needed:
            self.changes += [observation.index for observation in self._own(None)]
        return self._grid.is_needed

    def losses(self, trial: Trial) -> list[float]:
        """The first objective's loss at each report. NaN and infinity count as the worst there is."""
        objective = self.spec.objective[0]
        values = (row.get(objective.metric) for row in trial.intermediate)
        numbers = (value for value in values if isinstance(value, int | float))
        losses = [objective.sign * bounded(x) if math.isfinite(x) else math.inf for x in numbers]
        if not self._grid.is_needed:
            return losses
        if objective.use == "best":
            losses = list(itertools.accumulate(losses, min))
        return at_whole_epochs(self._steps(trial), losses)

    def _reports_epochs(self, trial: Trial) -> bool:
        """A trial says that its steps are epochs by reporting each also as the metric `epoch`, as callbacks do."""
        metric = self.spec.objective[0].metric
        return next((row.get("epoch") == row["step"] for row in trial.intermediate if metric in row), False)

    def _steps(self, trial: Trial) -> list[float]:
        metric = self.spec.objective[0].metric
        return [float(row["step"]) for row in trial.intermediate if isinstance(row.get(metric), int | float)]

    def curve(self, trial: Trial) -> list[float]:
        """The loss that the trial would rank by, had it ended at each report."""
        losses = self.losses(trial)
        return list(itertools.accumulate(losses, min)) if self.spec.objective[0].use == "best" else losses

    def ranked(self, among: Iterable[Observation] | None = None) -> list[Observation]:
        """This experiment's settings that rank, best first: all of them, or those among the given ones."""
        return [o for o in self.best_first(self._own(among)) if o.feasible]

    def best_first(self, observations: Iterable[Observation]) -> list[Observation]:
        """Those of them that have a result, in the ranking's order. Any that break a metric constraint come last."""
        ranking, owners = self._ranking(observations)
        return [owners[row] for row in (*ranking.ranked, *ranking.infeasible)]

    def front(self, among: Iterable[Observation] | None = None) -> list[Observation]:
        """The Pareto front of these settings, or else of all this experiment's."""
        ranking, owners = self._ranking(self._own(among))
        return [owners[row] for row in ranking.front()]

    def _own(self, among: Iterable[Observation] | None) -> Iterable[Observation]:
        return (o for o in (self.observations if among is None else among) if not o.earlier)

    def _ranking(self, observations: Iterable[Observation]) -> tuple[Ranking, list[Observation]]:
        """Also returns the observation that each row belongs to."""
        scored = sorted({o for o in observations if o.losses is not None}, key=lambda o: o.index)
        owners = [o for o in scored for _ in o.runs]
        rows = Listed(self.spec, [trial for o in scored for trial in o.runs], [o.index for o in owners])
        return Ranking(self.spec, rows), owners

    def _add_earlier(self, trials: Iterable[Trial]) -> None:
        alike: dict[str, list[Trial]] = {}
        for trial in trials:
            if settings.outcome_of(trial) in (Outcome.RESULT, Outcome.FAILURE):
                alike.setdefault(repr(sorted(flatten(trial.params).items())), []).append(trial)
        for runs in filter(settings.results_among, alike.values()):
            observation = self._new(runs[0], earlier=True)
            observation.runs = tuple(runs)
            self._update(observation)

    def _place(self, trial: Trial) -> Observation:
        if self.spec.repeats == 1 and trial.repeat == 0:
            return self._new(trial)
        # Grouping takes time and memory, so it is put off until the first repeat. Here it catches up.
        for o in self.observations[self._first_own + self._grouped :]:
            self._grouping.place(settings.key_of(o.params), 0)
        index = self._first_own + self._grouping.place(settings.key_of(trial.params), trial.repeat)
        if index == len(self.observations):
            self._short.append(self._new(trial))
            self._short_is_sorted = False
        self._grouped = len(self.observations) - self._first_own
        return self.observations[index]

    def _new(self, trial: Trial, earlier: bool = False) -> Observation:
        self.observations.append(Observation(len(self.observations), trial, self.spec, earlier))
        return self.observations[-1]

    def _lacks_repeats(self, o: Observation) -> bool:
        """A setting is not run again once it has been excluded as a whole, or has left the search space."""
        if o.earlier or len(o.runs) >= self.spec.repeats:
            return False
        return o.point is not None and not all(trial.excluded for trial in o.runs)

    def _update(self, o: Observation) -> None:
        outcomes = list(map(settings.outcome_of, o.runs))
        results = settings.results_among(o.runs)
        o.pending = Outcome.OPEN in outcomes or self._lacks_repeats(o)
        instability = settings.instability(outcomes.count(Outcome.RESULT), outcomes.count(Outcome.FAILURE))
        o.failed = not o.pending and instability > 0
        o.losses, o.feasible, o.margins = None, True, ()
        if results:
            o.losses = tuple(map(operator.mul, self._signs, settings.mean_values(results)))
            if self.metric_constraints:
                checks = settings.checked(self.metric_constraints, o.params, [trial.metrics for trial in results])
                o.feasible, o.margins = all(holds for holds, _ in checks), tuple(margin for _, margin in checks)
        self.changes.append(o.index)
