"""Ask and tell: a search in memory, for a loop of your own."""

import dataclasses
import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trialyard import wording
from trialyard.errors import InputError, TrialyardError, did_you_mean
from trialyard.search.confirming.confirmation import Confirmation
from trialyard.search.confirming.plan import Plan, Wish, planned
from trialyard.search.confirming.race import Race
from trialyard.search.ranking import Listed, Ranking
from trialyard.search.source import Source, resolve
from trialyard.search.time_cost.budget import Stopwatch, TimeBudget
from trialyard.search.warm_start.earlier import Earlier
from trialyard.search.warm_start.given import by_experiment, in_direction
from trialyard.spec.build import Builder
from trialyard.spec.node import Node
from trialyard.spec.python_space import convert
from trialyard.spec.records import Done, Proposal, State, Trial, Value
from trialyard.spec.search import Mode, SearchSpec
from trialyard.spec.values import Seconds

if TYPE_CHECKING:
    from pandas import DataFrame

logger = logging.getLogger("trialyard")
_WORDING = wording.OfKeywords(
    {("search_space",): "space", ("objective", "mode"): "mode", ("objective", 0, "mode"): "mode"}
)


class NothingToAsk(TrialyardError):
    """`ask` has no trial to give. If `finished` is false, it will have once open trials are told."""

    def __init__(self, reason: str, finished: bool = True) -> None:
        super().__init__(reason)
        self.finished = finished


class _TimedSpec(SearchSpec):
    max_experiment_duration: Seconds | None = None


class Search:
    """`trial = search.ask()`, then `search.tell(trial, loss(trial.params))`. Several asks may be open.

    The keywords mean what they do in an experiment file. `tuner` and `assessor` are a name or
    `{"name": ..., "classArgs": ...}`; `objective` is a metric's name, a mapping, or a list of them; `mode`
    and `target` apply to each objective that has none; `warm_start` takes other searches, or their `trials`.
    It is not thread-safe.
    """

    @wording.used(_WORDING)
    def __init__(
        self,
        space: Mapping[str, Any],
        tuner: str | Mapping[str, Any] = "Auto",
        mode: Mode | None = None,
        seed: int | None = None,
        *,
        objective: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] = "default",
        assessor: str | Mapping[str, Any] | None = None,
        constraints: str | Sequence[str] = (),
        metric_constraints: str | Sequence[str] = (),
        repeats: int = 1,
        starting_points: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (),
        warm_start: "Search | Sequence[Search | Sequence[Trial]] | Sequence[Trial]" = (),
        target: float | None = None,
        patience: int | None = None,
        max_trial_number: int | None = None,
        max_experiment_duration: float | str | None = None,
        checkpoints: str = "",
    ) -> None:
        listed = objective if isinstance(objective, list | tuple) else [objective]
        objectives = [entry if isinstance(entry, Mapping) else {"metric": entry} for entry in listed]
        self._converted = convert(space, tuner=tuner)
        fields = {
            "search_space": self._converted.space,
            "tuner": tuner,
            "assessor": assessor,
            "objective": [{"mode": mode, "target": target, **entry} for entry in objectives],
            "seed": seed,
            "constraints": constraints,
            "metric_constraints": metric_constraints,
            "repeats": repeats,
            "starting_points": self._converted.with_names(starting_points),
            "patience": patience,
            "max_trial_number": max_trial_number,
            "max_experiment_duration": max_experiment_duration,
        }
        self.spec, notices = resolve(Builder().build(_TimedSpec, Node.of(fields)))
        for notice in notices:
            logger.warning(notice)
        self._stopwatch, limit = Stopwatch(), self.spec.max_experiment_duration
        self._budget = None if limit is None else TimeBudget(limit, self._stopwatch.spent)
        earlier = list(self._earlier_searches(warm_start))
        self._source = Source(self.spec, checkpoints=checkpoints, warm_start=earlier, time_budget=self._budget)
        self._name = os.urandom(3).hex()  # in each id, so that another search's trial is noticed
        self._trials: list[Trial] = []
        self._stopped: dict[int, str] = {}
        self._plan: Plan | None = None
        self._runs: dict[int, Trial] = {}  # those of `confirm`, by their numbers

    def _earlier_searches(self, given: Any) -> Iterator[Earlier]:
        parts = list(given) if isinstance(given, Iterable) and not isinstance(given, Search) else [given]
        for part in by_experiment(parts) if all(isinstance(one, Trial) for one in parts) else parts:
            trials = part._trials if isinstance(part, Search) else part
            if not isinstance(trials, list | tuple) or not all(isinstance(one, Trial) for one in trials):
                raise InputError(f"give searches, or their `trials`, not {given!r:.60}.", ("warm_start",))
            if any(trial.values and len(trial.values) != len(self.spec.objective) for trial in trials):
                raise InputError("its trials have another number of objectives than this search.", ("warm_start",))
            if isinstance(part, Search):
                trials = [in_direction(trial, part.spec.objective, self.spec.objective) for trial in trials]
            yield Earlier([dataclasses.replace(one, params=self._converted.with_names(one.params)) for one in trials])

    def ask(self) -> Trial:
        """A trial to run. Raises NothingToAsk if the space or a budget is used up, or a goal is reached."""
        if len(self._trials) - len(self._runs) == self.spec.max_trial_number:
            raise NothingToAsk(f"max_trial_number of {self.spec.max_trial_number} is reached")
        if self._budget and not self._budget.left:
            raise NothingToAsk(f"max_experiment_duration of {self._budget.seconds:g} seconds is used up")
        answer = self._source.suggest()
        if not isinstance(answer, Proposal):
            raise NothingToAsk(answer.reason, finished=isinstance(answer, Done))
        return self._start(answer)

    def _start(self, answer: Proposal) -> Trial:
        number = len(self._trials)
        name = f"{self._name}-{number}"
        started = self._stopwatch.start(number)
        trial = Trial(name, number, answer.params, State.RUNNING, started=started, repeat=answer.repeat, tag=answer.tag)
        self._trials.append(trial)
        self._observe(trial)
        return self._for_caller(trial)

    def _observe(self, trial: Trial) -> None:
        if trial.confirms is None:
            self._source.observe(trial)
        else:
            self._runs[trial.sequence] = trial

    @wording.used(_WORDING)
    def confirm(
        self, top: int | None = None, trials: int | None = None, margin: float | None = None
    ) -> Iterator[Trial]:
        """Gives the runs of a race, as in `Experiment.confirm`. Seed each with its `repeat`, and `tell` it.

        It raises NothingToAsk if it has to wait for a run to be told. Calling it again goes on with the race.
        """
        self._plan = planned(self.spec, self._trials, Wish(top, trials, margin), self._plan)
        return self._racing(self._plan)

    def _racing(self, plan: Plan) -> Iterator[Trial]:
        while proposals := plan.next_runs(self._race(plan), room=1):
            yield self._start(proposals[0])
        if any(run.state.is_open for run in self._runs.values()):
            raise NothingToAsk("the race waits for its runs to be told", finished=False)
        self._plan = dataclasses.replace(plan, is_open=False)

    def _race(self, plan: Plan) -> Race:
        return plan.race_of(self.spec, [self._trials[number] for number in plan.candidates], list(self._runs.values()))

    @property
    def confirmation(self) -> Confirmation | None:
        """What `confirm` has found."""
        if self._plan is None:
            return None
        return Confirmation.of(self.spec, self._plan, self._race(self._plan)).with_params(self._converted.with_objects)

    def __iter__(self) -> Iterator[Trial]:
        """Asks until the search is finished."""
        while True:
            try:
                yield self.ask()
            except NothingToAsk as nothing:
                if nothing.finished:
                    return
                raise

    def report(self, trial: Trial, result: Any) -> bool:
        """Records an intermediate result. True if the assessor says to stop; `tell` the trial either way."""
        own = self._open(trial)
        row = {"step": len(own.intermediate) + 1, **self._metrics(result)}
        own = self._trials[own.sequence] = dataclasses.replace(own, intermediate=(*own.intermediate, row))
        if own.confirms is None and (reason := self._source.should_stop(own)):
            self._stopped[own.sequence] = reason
        return own.sequence in self._stopped

    def tell(self, trial: Trial, result: Any, seconds: float | None = None) -> None:
        """`result` is a number, one per objective, or a mapping of metrics. None or NaN fails the trial.

        `seconds` is how long the trial took. The default is the time since it was asked for.
        """
        own = self._open(trial)
        taken = None if seconds is None else _value(seconds)
        if isinstance(taken, str) or not 0 <= (taken or 0) < math.inf:
            raise InputError(f"expected a finite number, 0 or more, not {seconds!r:.60}.", ("seconds",))
        metrics = {} if result is None else self._metrics(result)
        values = []
        for objective in self.spec.objective if result is not None else ():
            if objective.metric not in metrics:
                hint = did_you_mean(objective.metric, metrics)
                raise InputError(f"the result lacks the objective '{objective.metric}'.{hint}")
            rows = (*own.intermediate, metrics) if objective.use == "best" else (metrics,)
            reported = (row.get(objective.metric) for row in rows)
            if finite := [x for x in reported if isinstance(x, float) and math.isfinite(x)]:
                values.append(min(finite) if objective.mode == "minimize" else max(finite))
        own = dataclasses.replace(own, ended=self._stopwatch.stop(own.sequence, taken))
        reason = self._stopped.pop(own.sequence, None)
        if len(values) < len(self.spec.objective):
            self._replace(own, state=State.FAILED, reason="no finite result was told", metrics=metrics)
        else:
            state = State.EARLY_STOPPED if reason else State.SUCCEEDED
            self._replace(own, state=state, reason=reason, values=tuple(values), metrics=metrics)

    def exclude(self, trial: Trial) -> None:
        """Leaves a trial out of the ranking and the tuner's model. Its setting is not tried again."""
        self._replace(self._own(trial), excluded=True)

    @property
    def trials(self) -> list[Trial]:
        return list(map(self._for_caller, self._trials))

    @property
    def best(self) -> Trial | None:
        """By the first objective; None while no trial ranks."""
        best = self._ranking().best()
        return best and self._for_caller(best)

    @property
    def front(self) -> list[Trial]:
        """The Pareto front."""
        ranking = self._ranking()
        return list(map(self._for_caller, ranking.trials(ranking.front())))

    def _ranking(self) -> Ranking:
        return Ranking(self.spec, Listed(self.spec, self._trials))

    def _for_caller(self, trial: Trial) -> Trial:
        """With objects in place of their names, in a copy of the parameters that the caller may change."""
        return dataclasses.replace(trial, params=self._converted.with_objects(trial.params))

    def to_dataframe(self) -> "DataFrame":
        """One row for each trial, with its `value`, `rank`, `params.NAME` and `metrics.NAME`. Needs pandas."""
        from trialyard.display import frames

        return frames.trials_frame(self.spec, self._trials).drop(columns=frames.ABOUT_RUNNING)

    def curves_dataframe(self) -> "DataFrame":
        """One row for each report of each trial, with its `sequence`, `step` and `metrics.NAME`. Needs pandas."""
        from trialyard.display import frames

        return frames.curves_frame(self._trials)

    def __repr__(self) -> str:
        from trialyard.display import summary

        return summary.as_text("Search", self.spec, self._trials, self._ranking().best())

    def _repr_html_(self) -> str:
        from trialyard.display import summary

        return summary.as_html("Search", self.spec, self._trials)

    def _own(self, trial: Trial) -> Trial:
        known = isinstance(trial, Trial) and trial.sequence < len(self._trials)
        if not known or self._trials[trial.sequence].id != trial.id:
            raise InputError("pass the trial that this search's ask() returned.")
        return self._trials[trial.sequence]

    def _open(self, trial: Trial) -> Trial:
        own = self._own(trial)
        if not own.state.is_open:
            raise InputError(f"trial {own.id} has been told already.")
        return own

    def _replace(self, trial: Trial, **changes: Any) -> None:
        self._trials[trial.sequence] = dataclasses.replace(trial, **changes)
        self._observe(self._trials[trial.sequence])

    def _metrics(self, result: Any) -> dict[str, Value]:
        if not isinstance(result, Mapping):
            result = result.tolist() if hasattr(result, "tolist") else result
            values = result if isinstance(result, list | tuple) else [result]
            names = [objective.metric for objective in self.spec.objective]
            if len(values) != len(names) or any(isinstance(_value(value), str) for value in values):
                raise InputError(f"expected a number for each of {names}, or a mapping, not {result!r:.60}.")
            result = dict(zip(names, values, strict=True))
        return {str(name): _value(value) for name, value in result.items()}


def _value(value: Any) -> Value:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return str(value)
