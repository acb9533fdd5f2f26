"""Reads the studies of an Optuna storage."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from trialyard.compat.importing.study import UNDER_WAY, Choices, Record, Study, check_directions, chosen_objectives
from trialyard.errors import InputError
from trialyard.spec.foreign_distributions import as_distribution
from trialyard.spec.literals import as_text
from trialyard.spec.records import State, Value
from trialyard.spec.search import UNNAMED, Mode, Objective
from trialyard.spec.space import flatten

# Optuna's states. As in Optuna, a pruned trial has its curve, but is never the best.
_STATES = {
    "COMPLETE": (State.SUCCEEDED, None),
    "PRUNED": (State.EARLY_STOPPED, "pruned by Optuna"),
    "FAIL": (State.FAILED, "failed under Optuna"),
    "RUNNING": (State.CANCELLED, UNDER_WAY),
    "WAITING": (State.CANCELLED, UNDER_WAY),
}
INFEASIBLE = "breaks a constraint of its study"
_METRIC_NAMES = "study:metric_names"
_UNNAMED_STUDY = "no-name-"


def read_study(found: Any, trials: Sequence[Any], source: str, default_name: str | None, choices: Choices) -> Study:
    """`found` is one of `storage.get_all_studies()`. `default_name` stands in for a name that Optuna made up."""
    source = f"{source} (study {found.study_name})"
    count = len(found.directions)
    names = found.system_attrs.get(_METRIC_NAMES) or (
        [UNNAMED] if count == 1 else [f"values_{n}" for n in range(count)]
    )
    records = [_record(trial, names) for trial in trials]
    choices.check_renames({*names, *(name for one in records for name in (*one.params, *one.metrics))}, source)
    for record in records:
        record.params, record.metrics = _renamed(record.params, choices), _renamed(record.metrics, choices)
        record.curve = [(step, _renamed(values, choices)) for step, values in record.curve]
    modes: list[Mode] = ["maximize" if direction.name == "MAXIMIZE" else "minimize" for direction in found.directions]
    own = [Objective(metric=choices.renamed(name), mode=mode) for name, mode in zip(names, modes, strict=True)]
    numbers = [name for one in records for name, value in one.metrics.items() if not isinstance(value, str)]
    available = dict.fromkeys([*(objective.metric for objective in own), *numbers])
    objectives = chosen_objectives(choices.wanted, own, available, source)
    check_directions(choices, objectives, own, source)
    notes = []
    if infeasible := sum(record.excluded for record in records):
        notes.append(f"Excluded {infeasible} from the ranking, as they break the study's constraints.")
    name = default_name if default_name and found.study_name.startswith(_UNNAMED_STUDY) else found.study_name
    return Study(name, source, objectives, records, _renamed(_declared(trials), choices), notes)


def _record(trial: Any, names: Sequence[str]) -> Record:
    state, reason = _STATES[trial.state.name]
    params = trial.params or trial.system_attrs.get("fixed_params", {})  # A waiting trial has only the latter.
    metrics: dict[str, Value] = {}
    for name, value in flatten(trial.user_attrs).items():
        if value is not None:
            metrics[f"user_attrs.{name}" if name in names else name] = _metric(value)
    constraints = constraints_of(trial.system_attrs)
    metrics |= constraints
    metrics |= {name: float(value) for name, value in zip(names, trial.values or (), strict=False)}
    record = Record({name: _param(value) for name, value in params.items()}, metrics, state, reason)
    record.curve = [(step, {names[0]: float(value)}) for step, value in sorted(trial.intermediate_values.items())]
    record.started = trial.datetime_start and trial.datetime_start.timestamp()
    record.ended = trial.datetime_complete and trial.datetime_complete.timestamp()
    if any(value > 0 for value in constraints.values()):
        record.excluded, record.reason = True, reason or INFEASIBLE
    return record


def constraints_of(system_attrs: Mapping[str, Any]) -> dict[str, float]:
    """A value above 0 makes a trial infeasible. Samplers store a list of them, and `set_constraint` each by itself."""
    values = {str(index): value for index, value in enumerate(system_attrs.get("constraints") or ())}
    values |= {key.partition(":")[2]: value for key, value in system_attrs.items() if key.startswith("constraints:")}
    return {f"constraint_{name}": float(value) for name, value in values.items()}


def _metric(value: Any) -> Value:
    return float(value) if isinstance(value, int | float) and not 1e308 < abs(value) < math.inf else as_text(value)


def _param(value: Any) -> Any:
    """A choice may hold NaN or infinity, which a trial's JSON cannot."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _renamed(values: Mapping[str, Any], choices: Choices) -> dict[str, Any]:
    renamed = {choices.renamed(name): value for name, value in values.items()}
    if len(renamed) < len(values):
        raise InputError("--rename gives one name to two values of the same trial. Choose another name.")
    return renamed


def _declared(trials: Sequence[Any]) -> dict[str, Any]:
    """Each parameter's distribution. One that changed during the study is widened to cover all its forms."""
    forms: dict[str, dict[str, Any]] = {}
    for trial in trials:
        for name, distribution in trial.distributions.items():
            forms.setdefault(name, {})[repr(distribution)] = distribution
    declared = {}
    for name, distributions in forms.items():
        if widened := _widened(list(distributions.values())):
            converted = as_distribution(widened)
            declared[name] = {"_type": converted.type, "_value": list(map(_param, converted.value))}
    return declared


def _widened(distributions: list[Any]) -> Any:
    """None if they are of different kinds."""
    last, kind = distributions[-1], type(distributions[-1])
    if len(distributions) == 1:
        return last
    if any(type(one) is not kind for one in distributions):
        return None
    if hasattr(last, "choices"):
        return kind([option for one in distributions for option in one.choices])
    low, high = min(one.low for one in distributions), max(one.high for one in distributions)
    if last.step and all(one.step == last.step != 1 and _is_on_step(one.low - low, last.step) for one in distributions):
        return kind(low, high, step=last.step)
    return kind(low, high, log=last.log and low > 0)


def _is_on_step(distance: float, step: float) -> bool:
    return math.isclose(distance / step, round(distance / step), abs_tol=1e-9)
