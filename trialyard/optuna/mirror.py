"""Keeps a tuner in step with a study, at a cost that does not grow with the number of trials."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from trialyard.optuna.parameter import Parameter
from trialyard.optuna.paths import Paths
from trialyard.search.settings import bounded
from trialyard.search.tuners.define_by_run import DefineByRun, FlatSpec
from trialyard.spec.records import Params, State, Trial
from trialyard.spec.search import Algorithm, Objective

# A trial's system attribute: the positions that were planned for it. So other workers know them before it asks.
PLAN = "trialyard:plan"


class Mirror:
    """The tuner gets losses, and knows a parameter by `key(name)`."""

    def __init__(self, directions: Sequence[StudyDirection], seed: int) -> None:
        self.parameters: dict[str, Parameter] = {}
        self.paths = Paths()
        self._signs = [-1 if direction == StudyDirection.MAXIMIZE else 1 for direction in directions]
        self._seed = seed
        self._trials: list[FrozenTrial] = []
        self._open: list[int] = []  # indices into the trials, as are the next
        self._untold: set[int] = set()
        self._constraints: dict[str, str] = {}  # by its name in the study, the name of its metric
        self._is_pruning = False
        self._tuner: DefineByRun | None = None
        self._built_for: object = None

    def read(self, study: Study) -> list[FrozenTrial]:
        """Returns the trials that may have changed since the last call."""
        trials = list(study.get_trials(deepcopy=False))
        indices = [*self._open, *range(len(self._trials), len(trials))]
        self._trials, self._open = trials, [index for index in indices if not trials[index].state.is_finished()]
        for index in self._open:
            trials[index] = _snapshot(trials[index])
        indices = [index for index in indices if trials[index].state != TrialState.WAITING]
        self._untold.update(indices)
        changed = [trials[index] for index in indices]
        for trial in changed:
            for name, distribution in trial.distributions.items():
                self.see(trial, name, distribution)
            for name in _constraints(trial):
                self._constraints.setdefault(name, f"constraint_{len(self._constraints)}")
            if trial.state == TrialState.COMPLETE:
                self.paths.add(trial)
            self._is_pruning |= trial.state == TrialState.PRUNED and bool(trial.intermediate_values)
        return changed

    def see(self, trial: FrozenTrial, name: str, distribution: BaseDistribution) -> None:
        if not distribution.single():
            if name not in self.parameters:
                self.parameters[name] = Parameter(distribution)
            self.parameters[name].see(trial.number, distribution)

    def tuner(self, asking: FrozenTrial) -> DefineByRun:
        """Has been told of all trials that were read, but the asking one. It is built anew when the space changes."""
        for parameter in self.parameters.values():
            parameter.update()
        space = {key(name): parameter.modelled.written for name, parameter in self.parameters.items()}
        relative = [parameter.relative for parameter in self.parameters.values()]
        shape = (space, relative, len(self._constraints), self._is_pruning)
        if self._tuner is None or shape != self._built_for:
            self._tuner, self._built_for = DefineByRun(self._spec(space)), shape
            self._untold = set(range(len(self._trials)))
        for index in sorted(self._untold):
            trial = self._trials[index]
            if trial.number != asking.number and (params := self.params(trial)):
                planned = self.planned(trial.system_attrs.get(PLAN, {})) | params
                self._tuner.observe(self._record(trial, params), planned)
        self._untold.clear()
        return self._tuner

    def params(self, trial: FrozenTrial) -> Params | None:
        """The tuner's numbers for a trial, or None if it lies outside the space. A running one has its plan's too."""
        plan = trial.system_attrs.get(PLAN, {})
        params = self.planned(plan) if trial.state == TrialState.RUNNING else {}
        for name, distribution in trial.distributions.items():
            if not distribution.single():
                params[key(name)] = self.parameters[name].number(trial.params[name], distribution, plan.get(name))
        return None if None in params.values() else params

    def planned(self, positions: Mapping[str, float]) -> Params:
        known = (name for name in positions if name in self.parameters)
        return {key(name): self.parameters[name].modelled.axis.value(positions[name]) for name in known}

    def _spec(self, space: dict[str, Any]) -> FlatSpec:
        return FlatSpec(
            search_space=space,
            objective=[Objective(metric=f"loss_{index}", mode="minimize") for index in range(len(self._signs))],
            metric_constraints=[f"{metric} <= 0" for metric in self._constraints.values()],
            # Optuna's pruner stops the trials. With an assessor, Auto forecasts where each would have ended.
            assessor=Algorithm(name="Forecast") if self._is_pruning else None,
            seed=self._seed,
        )

    def _record(self, trial: FrozenTrial, params: Params) -> Trial:
        if not trial.state.is_finished():
            return Trial(str(trial.number), trial.number, params, State.RUNNING)
        is_pruned = trial.state == TrialState.PRUNED
        reports = sorted(trial.intermediate_values.items()) if self._is_pruning else []
        values = trial.values or ([reports[-1][1]] if is_pruned and reports else [])
        losses = [sign * value for sign, value in zip(self._signs, values, strict=False)]
        # A trial that was pruned before it reported, or gave NaN or the worst infinity, is one to keep away from.
        if trial.state == TrialState.FAIL or sum(loss < math.inf for loss in losses) < len(self._signs):
            return Trial(str(trial.number), trial.number, params, State.FAILED)
        # To Optuna, a complete trial meets the constraints that it does not mention.
        margins = ({} if is_pruned else dict.fromkeys(self._constraints, 0.0)) | _constraints(trial)
        return Trial(
            str(trial.number),
            trial.number,
            params,
            State.EARLY_STOPPED if is_pruned else State.SUCCEEDED,
            values=tuple(map(bounded, losses)),
            metrics={self._constraints[name]: bounded(float(margin)) for name, margin in margins.items()},
            intermediate=tuple({"loss_0": self._signs[0] * value} for _, value in reports),
        )


def key(name: str) -> str:
    """A study may use any name, also one that means something in a search space or is that of a metric."""
    return f"param {name}"


def _snapshot(trial: FrozenTrial) -> FrozenTrial:
    """In memory, a running trial's dicts are those that its own thread is adding to."""
    copied = copy.copy(trial)
    copied.params, copied.system_attrs = dict(trial.params), dict(trial.system_attrs)
    copied.distributions = {name: one for name, one in dict(trial.distributions).items() if name in copied.params}
    return copied


def _constraints(trial: FrozenTrial) -> dict[str, float]:
    if hasattr(trial, "constraints"):  # since Optuna 5
        return trial.constraints
    return {str(index): value for index, value in enumerate(trial.system_attrs.get("constraints") or ())}
