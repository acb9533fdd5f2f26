"""The trials so far, as tuners see them: one observation per setting, with losses (lower is better)."""

import dataclasses
import itertools
import json
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trialyard.spec.constraints import Constraint
from trialyard.spec.records import Params, State, Trial
from trialyard.spec.search import SearchSpec
from trialyard.spec.space import Point, Space, flatten


class Observation:
    """One setting of the parameters, and the outcome of all its repeats."""

    __slots__ = (  # there may be 100,000
        *("_point", "_space", "earlier", "failed", "feasible", "index"),
        *("losses", "margins", "params", "pending", "runs", "tag"),
        *("__dict__", "__weakref__"),  # for what a plug-in attaches; made only then
    )

    def __init__(self, index: int, first: Trial, space: Space, earlier: bool) -> None:
        self.index = index
        self.params: Params = first.params
        self.tag: Mapping[str, Any] = {} if earlier else first.tag
        self.earlier = earlier  # from a warm start
        self.runs: tuple[Trial, ...] = ()  # a trial for each repeat
        self.pending = True  # a repeat is open, or has yet to be created
        self.failed = False  # it ran and gave nothing; a cancelled or excluded one says nothing either way
        self.losses: tuple[float, ...] | None = None  # per objective, the mean over the repeats that rank
        self.feasible = True  # it is known to meet every metric constraint
        self.margins: tuple[float, ...] = ()  # per metric constraint: above 0 is broken, NaN is unknown
        self._space: Space | None = space  # until the point has been worked out
        self._point: Point | None = None

    @property
    def point(self) -> Point | None:
        """None if it lies outside the present space."""
        if self._space is not None:
            self._point, self._space = self._space.point(self.params), None
        return self._point

    @property
    def trials(self) -> dict[int, Trial]:
        """By repeat."""
        return dict(enumerate(self.runs)) if self.earlier else {trial.repeat: trial for trial in self.runs}

    @property
    def ranks(self) -> bool:
        return self.losses is not None and self.feasible

    @property
    def counted(self) -> list[Trial]:
        return [trial for trial in self.runs if trial.values and not trial.excluded]

    def merged(self) -> Trial:
        """The first repeat that ranks, carrying the means of all that do."""
        trials = self.counted
        if len(trials) == 1:
            return trials[0]
        values = tuple(map(_mean, zip(*(trial.values or () for trial in trials), strict=False)))
        metrics = dict(trials[0].metrics)
        for name in metrics:
            numbers = [x for trial in trials if isinstance(x := trial.metrics.get(name), int | float)]
            if numbers:
                metrics[name] = _mean(numbers)
        return dataclasses.replace(trials[0], values=values, metrics=metrics)


class History:
    """Tuners and stoppers read this and never change it.

    `changes` gains an observation's index whenever it is added or updated. A reader that remembers how far
    it has got can so keep up at a constant cost per trial.
    """

    def __init__(self, spec: SearchSpec, trials: Iterable[Trial] = (), earlier: Iterable[Trial] = ()) -> None:
        self.spec = spec
        self.observations: list[Observation] = []
        self.changes: list[int] = []
        self.metric_constraints = [Constraint(text) for text in spec.metric_constraints]
        self._signs = [objective.sign for objective in spec.objective]
        self._by_sequence: dict[int, Observation] = {}
        self._short: dict[str, Observation] = {}  # those that lack a repeat, by their parameters
        self._add_earlier(earlier)
        for trial in trials:
            self.observe(trial)

    def observe(self, trial: Trial) -> None:
        """Adds the trial, or replaces the one with its sequence number."""
        observation = self._by_sequence.get(trial.sequence)
        if observation is None:
            observation = self._by_sequence[trial.sequence] = self._place(trial)
        observation.runs = tuple({**observation.trials, trial.repeat: trial}.values()) if observation.runs else (trial,)
        self._update(observation)

    def next_repeat(self) -> tuple[Observation, int] | None:
        """A repeat that has yet to be created."""
        for observation in self._short.values():
            if observation.pending:
                return observation, next(n for n in itertools.count() if n not in observation.trials)
        return None

    def curve(self, trial: Trial) -> list[float]:
        """The first objective's loss at each report. NaN and infinity count as the worst there is."""
        objective = self.spec.objective[0]
        values = (row.get(objective.metric) for row in trial.intermediate)
        numbers = (value for value in values if isinstance(value, int | float))
        losses = [objective.sign * bounded(x) if math.isfinite(x) else math.inf for x in numbers]
        return list(itertools.accumulate(losses, min)) if objective.use == "best" else losses

    def ranked(self) -> list[Observation]:
        """Best first. One whose repeats have not all ended may be lucky, so it follows those that have."""
        own = (o for o in self.observations if o.ranks and not o.earlier)
        return sorted(own, key=lambda o: (o.pending, o.losses))

    def front(self) -> list[Observation]:
        """Those that no other beats in one objective while matching it in the rest."""
        ranked = self.ranked()
        front: list[Observation] = []
        for candidate in ranked:
            if candidate.pending and not ranked[0].pending:
                break
            # The latest member is the likeliest to dominate, and with two objectives the only one that can.
            rivals = front[-1:] if len(self._signs) <= 2 else reversed(front)
            if not any(covers(o, candidate) and o.losses != candidate.losses for o in rivals):
                front.append(candidate)
        return front

    def _add_earlier(self, trials: Iterable[Trial]) -> None:
        seen: dict[str, Observation] = {}
        for trial in trials:
            if trial.values and not trial.excluded:
                key = _key(trial.params)
                if key not in seen:
                    seen[key] = self._new(trial, earlier=True)
                seen[key].runs += (trial,)
        for observation in seen.values():
            self._update(observation)

    def _place(self, trial: Trial) -> Observation:
        if self.spec.repeats == 1 and trial.repeat == 0:
            return self._new(trial)
        key = _key(trial.params)
        observation = self._short.get(key)
        if observation is None or trial.repeat in observation.trials:
            # After `repeats` was lowered or raised, a repeat may belong to one that is no longer short.
            alike = (o for o in reversed(self.observations) if o.params == trial.params and not o.earlier)
            found = next((o for o in alike if trial.repeat not in o.trials), None) if trial.repeat else None
            observation = found or self._new(trial)
        if len(observation.runs) + 1 < self.spec.repeats:
            self._short[key] = observation
        else:
            self._short.pop(key, None)
        return observation

    def _new(self, trial: Trial, earlier: bool = False) -> Observation:
        self.observations.append(Observation(len(self.observations), trial, self.spec.space, earlier))
        return self.observations[-1]

    def _update(self, o: Observation) -> None:
        trials, counted = o.runs, o.counted
        lacking = not o.earlier and len(trials) < self.spec.repeats and o.point is not None
        o.pending = lacking or any(trial.state.is_open for trial in trials)
        o.failed = not o.pending and not counted and any(map(_has_run, trials))
        o.losses, o.feasible, o.margins = None, True, ()
        if counted:
            merged = counted[0] if len(counted) == 1 else o.merged()
            o.losses = tuple(map(operator.mul, self._signs, merged.values or ()))
            if self.metric_constraints:
                known = {**flatten(o.params), **merged.metrics}
                results = [c.check(known) or (False, math.nan) for c in self.metric_constraints]
                o.feasible, o.margins = all(r[0] for r in results), tuple(r[1] for r in results)
        self.changes.append(o.index)


def bounded(loss: float) -> float:
    """Scripts report the largest float to mean "hopeless". A model needs room to add and square."""
    return min(max(loss, -1e100), 1e100)


def covers(a: Observation, b: Observation) -> bool:
    """Whether `a` is at least as good as `b` in every objective."""
    return all(x <= y for x, y in zip(a.losses or (), b.losses or (), strict=True))


def _has_run(trial: Trial) -> bool:
    return not trial.excluded and trial.state not in (State.CANCELLED, State.SKIPPED)


def _mean(numbers: Sequence[float]) -> float:
    total = sum(numbers)
    return total / len(numbers) if math.isfinite(total) else sum(x / len(numbers) for x in numbers)


def _key(params: Params) -> str:
    return json.dumps(params, sort_keys=True, default=repr)
