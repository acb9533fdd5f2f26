"""Answers a trial's requests for values, one at a time, from a plan for all of its parameters."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from trialyard.optuna.mirror import PLAN, Mirror, key
from trialyard.optuna.parameter import scale_of

TRIES = 10  # to find a plan that no other worker has made at the same moment


@dataclass
class _Plan:
    positions: dict[str, float] = field(default_factory=dict)  # from 0 to 1, by name
    ranges: dict[str, Any] = field(default_factory=dict)  # what each position refers to, unless it is relative
    allowed_for: set[str] = field(default_factory=set)  # the names whose values were fixed when it was made
    given: set[str] = field(default_factory=set)  # the names that the trial got from us, under any plan


class Planner:
    """Belongs to one study. A trial gets a plan when it first asks, and another for the rest if it departs from that:
    if it asks for a parameter that was not expected or has a new range, or got a value from elsewhere."""

    def __init__(self, directions: Sequence[StudyDirection], seed: int) -> None:
        self._mirror = Mirror(directions, seed)
        self._plans: dict[int, _Plan] = {}  # of the running trials, by number
        self._imposed: dict[str, Any] = {}  # what a sampler around ours, such as PartialFixedSampler, set last time

    def value(self, study: Study, trial: FrozenTrial, name: str, distribution: BaseDistribution, seed: int) -> Any:
        plan = self._plans.setdefault(trial.number, _Plan())
        plan.given.add(name)
        if name in self._imposed:  # That no longer holds, so a plan that expected it is dropped.
            self._imposed, plan.positions = {}, {}
        parameter = self._mirror.parameters.get(name)
        scale = parameter.scale(distribution) if parameter else scale_of(distribution)
        is_followed = trial.params.keys() & plan.positions.keys() <= plan.allowed_for | plan.given
        if not (is_followed and name in plan.positions and plan.ranges.get(name, scale.written) == scale.written):
            self._mirror.read(study)
            if name not in self._mirror.parameters or distribution.single():
                # Nothing is known of it. Auto begins at the centre, and that is for one trial only.
                return scale.value(random.Random(f"{seed} {trial.number} {name}").random() if trial.number else 0.5)
            self._mirror.see(trial, name, distribution)
            self._make(plan, study, trial, name, seed)
        return scale.value(plan.positions[name])

    def end(self, trial: FrozenTrial) -> None:
        if plan := self._plans.pop(trial.number, None):
            others = trial.params.keys() - plan.given - _enqueued(trial).keys()
            self._imposed = {name: trial.params[name] for name in others if not trial.distributions[name].single()}

    def _make(self, plan: _Plan, study: Study, trial: FrozenTrial, asked: str, seed: int) -> None:
        mirror = self._mirror
        values = self._imposed | _enqueued(trial) | trial.params
        values.pop(asked, None)
        used = [
            key(name) for name, one in trial.distributions.items() if name in mirror.parameters and not one.single()
        ]
        for _ in range(TRIES):
            tuner = mirror.tuner(trial)
            # The trial's number is in the seed, so workers that have the same seed still differ.
            rng = random.Random((seed << 40) + trial.number)
            fixed = self._positions(values, trial, plan)
            plan.positions = self._by_name(tuner.plan(fixed, [*used, key(asked)], self._repeats, rng))
            plan.ranges = {name: one.modelled.written for name, one in mirror.parameters.items() if not one.relative}
            plan.allowed_for = set(values)
            # Each worker first stores its plan and then looks, so of two with the same plan at least one notices.
            study._storage.set_trial_system_attr(trial._trial_id, PLAN, plan.positions)
            own = mirror.planned(plan.positions)
            if not any(other.number != trial.number and mirror.params(other) == own for other in mirror.read(study)):
                return

    def _by_name(self, positions: dict[str, float]) -> dict[str, float]:
        return {name: positions[key(name)] for name in self._mirror.parameters if key(name) in positions}

    def _repeats(self, positions: dict[str, float]) -> bool:
        return self._mirror.paths.repeats(self._by_name(positions), self._mirror.parameters)

    def _positions(self, values: dict[str, Any], trial: FrozenTrial, plan: _Plan) -> dict[str, float]:
        """Where the values lie that the trial has, or is going to get from elsewhere."""
        positions = {}
        for name, value in values.items():
            if parameter := self._mirror.parameters.get(name):
                number = parameter.number(value, trial.distributions.get(name), plan.positions.get(name))
                if number is not None:
                    positions[key(name)] = parameter.modelled.axis.position(number)
        return positions


def _enqueued(trial: FrozenTrial) -> dict[str, Any]:
    values: dict[str, Any] = trial.system_attrs.get("fixed_params", {})
    return values
