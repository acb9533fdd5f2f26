"""The keys of an experiment file that say what to search and how."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_serializer, model_validator

from trialyard import wording
from trialyard.errors import InputError
from trialyard.runner.metrics import direction
from trialyard.spec import plugins
from trialyard.spec.base import Block
from trialyard.spec.node import fold
from trialyard.spec.space import Point, Space, with_listed_values
from trialyard.spec.values import Parameters, PathText

Mode = Literal["minimize", "maximize"]
UNKNOWN = "<any>"
UNNAMED = "default"  # the metric of a trial that reports a bare number
DEFAULTS = "defaults"  # the `_name` of a first starting point that holds the script's own defaults
MODES: dict[str | None, Mode] = {"lower": "minimize", "higher": "maximize"}


class Objective(Block):
    metric: str = Field(UNNAMED, min_length=1, description="The reported name to optimise.")
    mode: Mode | None = Field(None, description="The direction. Default: optimize_mode, or else by the metric's name.")
    use: Literal["final", "last", "best"] = Field("final", description="Which report is the trial's value.")
    target: float | None = Field(None, description="The run ends once a trial is this good.")

    @property
    def sign(self) -> int:
        """A value times this is a loss: lower is better."""
        return 1 if self.mode == "minimize" else -1

    @property
    def mode_by_name(self) -> Mode | None:
        return MODES.get(direction.of_objective(self.metric))

    def as_line(self, mode: Mode) -> str:
        """The objective as one line of a file, with the given direction."""
        written = self.model_dump(exclude_defaults=True) | {"mode": mode}
        if not re.fullmatch(r"[A-Za-z_][\w./-]*", self.metric):
            written["metric"] = json.dumps(self.metric, ensure_ascii=False)
        return "{" + ", ".join(f"{key}: {value}" for key, value in written.items()) + "}"


class Algorithm(Block):
    name: str = Field("", description="A built-in, installed or registered algorithm, in any letter case.")
    class_name: str | None = Field(None, description="In place of a name: a class written for NNI, as module.Class.")
    code_directory: PathText | None = Field(None, description="Where that module is, unless it is installed.")
    class_args: dict[str, Any] = Field(default_factory=dict, description="Its arguments.")

    @model_validator(mode="after")
    def _named(self) -> Self:
        """Also makes the className the name, so that it is what messages and pages show."""
        if self.class_name and self.name not in ("", self.class_name):
            fix = f"With {wording.current().option('--set')}, replace the whole block."
            raise InputError(f"give either name or className. {fix}", ("className",))
        if self.code_directory and not self.class_name:
            raise InputError("it is of use only with className. Add that, or remove this.", ("codeDirectory",))
        if not (self.name or self.class_name):
            raise InputError("is required, or else className.", ("name",))
        self.__dict__["name"] = self.class_name or self.name
        return self

    @property
    def stated_mode(self) -> Mode | None:
        """Its `optimize_mode`. Any spelling counts, as the arguments of a class written for NNI are not normalised."""
        given = next((value for key, value in self.class_args.items() if fold(key) == "optimizemode"), None)
        return next((mode for mode in MODES.values() if mode == str(given).strip().lower()), None)

    @model_serializer(mode="wrap")
    def _as_written(self, dump: Any) -> Any:
        return {key: value for key, value in dump(self).items() if key != "name" or not self.class_name}


class SearchSpec(Block):
    search_space: Parameters = Field(description="Parameter name to {_type, _value}.")
    objective: list[Objective] = Field([], description="One objective, or a list.")
    tuner: Algorithm = Field(default_factory=lambda: Algorithm(name="Auto"))
    assessor: Algorithm | None = Field(None, description="Stops unpromising trials early.")
    seed: NonNegativeInt | None = Field(None, description="Default: drawn at the start, and stored.")
    max_trial_number: PositiveInt | None = Field(None, description="Failed trials count too.")
    constraints: list[str] = Field([], description="Conditions on the parameters, such as 'width * depth <= 4096'.")
    metric_constraints: list[str] = Field(
        [], description="Conditions that a trial must meet to rank, such as 'latency < 20'."
    )
    repeats: PositiveInt = Field(1, description="Trials for each setting. Their mean is optimised.")
    starting_points: list[Parameters] = Field(
        [], description="Settings to try first. A parameter left out takes its median."
    )
    warm_start: list[str] = Field([], description="Earlier experiments to learn from.")
    patience: PositiveInt | None = Field(
        None, description="The run ends after this many settings in a row bring no improvement."
    )

    @field_validator("search_space")
    @classmethod
    def _listed(cls, space: dict[str, Any]) -> Any:
        return with_listed_values(space)

    @property
    def stated_mode(self) -> Mode | None:
        """The tuner's `optimize_mode`, or else the assessor's."""
        return self.tuner.stated_mode or (self.assessor.stated_mode if self.assessor else None)

    @property
    def name_of_first_point(self) -> str | None:
        """The `_name` of the first starting point, where that is no parameter. See DEFAULTS."""
        label = self.starting_points[0].get("_name") if self.starting_points else None
        return None if label is None or "_name" in self.space.names() else str(label)

    @property
    def defaults(self) -> Mapping[str, Any] | None:
        """The starting point that is named as the script's own defaults, wherever it stands."""
        named = (params for params in self.starting_points if params.get("_name") == DEFAULTS)
        return None if "_name" in self.space.names() else next(named, None)

    @cached_property
    def first_point(self) -> Point | None:
        """The first starting point, which the gain of tuning is measured from."""
        return self.space.complete(self.starting_points[0], ("startingPoints", 0)) if self.starting_points else None

    @cached_property
    def space(self) -> Space:
        try:
            return Space(self.search_space, bare=self.tuner.name.lower() in ("batch", "batchtuner"))
        except InputError:
            if plugins.find("tuner", self.tuner.name):
                raise
        # A tuner written for NNI reads the space itself, and may have types of its own. Those count as constants here.
        known = {name: node if is_space({name: node}) else UNKNOWN for name, node in self.search_space.items()}
        return Space(known if is_space(known) else {"parameters": UNKNOWN})


def is_space(raw: Mapping[str, Any]) -> bool:
    try:
        Space(raw)
    except InputError:
        return False
    return True
