"""Makes an experiment's keys of the arguments of `tune`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trialyard import wording
from trialyard.errors import InputError, Key, did_you_mean
from trialyard.result import Result
from trialyard.runner import call
from trialyard.spec.experiment import Spec
from trialyard.spec.load import Loaded, load_arguments
from trialyard.spec.python_space import Converted, convert
from trialyard.spec.search import UNNAMED

DEFAULT_CONCURRENCY = 4
# The keys for which `tune` has a shorter name. The key's own name works too.
SHORT_NAMES = {
    "search_space": "space",
    "max_trial_number": "trials",
    "trial_concurrency": "concurrency",
    "max_trial_duration": "time_limit",
    "training_service": "service",
}
# What other tuners call our arguments.
_ELSEWHERE = {
    "direction": "mode",
    "max_evals": "trials",
    "n_iter": "trials",
    "n_jobs": "concurrency",
    "num_samples": "trials",
    "random_state": "seed",
    "timeout": "max_experiment_duration",
}
_KEYS = [*(name for name in Spec.model_fields if name != "trial_command"), "search_space_file", "advisor"]


class OfTune(wording.OfKeywords):
    is_function = True

    def __init__(self, experiment: str, keys: Mapping[str, Any]) -> None:
        """`keys` are those that were given under their own names."""
        names: dict[Key, str] = {(key,): short for key, short in SHORT_NAMES.items() if key not in keys}
        if "objective" not in keys:
            for start in (("objective",), ("objective", 0)):
                names |= {start: "metric", (*start, "metric"): "metric", (*start, "mode"): "mode"}
        super().__init__(names)
        self._experiment = experiment

    def resume_with(self, values: Mapping[str, str]) -> str:
        return f'call tune again with id="{self._experiment}", {self.settings(values)}'


@dataclass(frozen=True)
class Arguments:
    loaded: Loaded
    space: Converted
    chooses_preload: bool  # The user has left it to us.


def read(name: str, short: dict[str, Any], keys: dict[str, Any]) -> Arguments:
    """`short` has the arguments that are no keys of a file, with None for those that were not given."""
    _check_names(short, keys)
    given = {key: value for key, value in keys.items() if value is not None}
    given |= {key: short[name] for key, name in SHORT_NAMES.items() if short[name] is not None}
    service = given.pop("training_service", None)
    space = Converted({})
    if "search_space_file" not in given or "search_space" in given:
        space = convert(given.get("search_space"), tuner=given.get("tuner") or given.get("advisor"))
        given["search_space"] = space.space
    if "starting_points" in given:
        given["starting_points"] = space.with_names(given["starting_points"])
    if "warm_start" in given:
        given["warm_start"] = [one.folder if isinstance(one, Result) else one for one in _listed(given["warm_start"])]
    given["objective"] = _objectives(given.get("objective"), short["metric"], short["mode"])
    defaults = {"experiment_name": name, "trial_command": "python3", "trial_concurrency": DEFAULT_CONCURRENCY}
    if not isinstance(short["services"], str | os.PathLike | None):
        raise InputError("expected the path of a service file. A section itself goes in `service`.", ("services",))
    services = None if short["services"] is None else Path(short["services"])
    loaded = load_arguments(defaults, given, service, services)
    return Arguments(replace(loaded, spec=_directed(loaded.spec)), space, "preload" not in given)


def _check_names(short: Mapping[str, Any], keys: Mapping[str, Any]) -> None:
    for key in keys:
        if key == "trial_command":
            raise InputError("tune calls the function. To run a command, use trialyard.Experiment.", (key,))
        if key not in _KEYS:
            known = [*short, "id", *_KEYS]
            hint = did_you_mean(
                _ELSEWHERE.get(key, key), known, "The keys of an experiment file are written in snake_case."
            )
            raise InputError(f"tune has no argument '{key}'.{hint}")
        other = "metric" if key == "objective" else SHORT_NAMES.get(key)
        if other and short[other] is not None:
            raise InputError(f"{other} and {key} set the same thing. Give one of them.")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _objectives(objective: Any, metric: str | None, mode: str | None) -> Any:
    """`mode` applies to each objective that has none."""
    if objective is None:
        return {"metric": metric or UNNAMED, "mode": mode}
    return [{"mode": mode, **(one if isinstance(one, Mapping) else {"metric": one})} for one in _listed(objective)]


def _directed(spec: Spec) -> Spec:
    """A bare number is minimised, unless something says otherwise."""
    first, *others = spec.objective
    if others or first.metric != UNNAMED or first.mode or spec.stated_mode:
        return spec
    objective = first.model_copy(update={"mode": "minimize"})
    return spec.model_copy(update={"objective": [objective], "env": spec.env | {call.NO_MODE: "1"}})
