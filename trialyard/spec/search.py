"""The keys of an experiment file that say what to search and how."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from trialyard.spec.base import Block
from trialyard.spec.space import Space

Mode = Literal["minimize", "maximize"]


class Objective(Block):
    metric: str = Field("default", min_length=1, description="The reported name to optimise.")
    mode: Mode | None = Field(None, description="The direction. Default: the tuner's, as in NNI.")
    use: Literal["final", "last", "best"] = Field("final", description="Which report is the trial's value.")
    target: float | None = Field(None, description="The run ends once a trial is this good.")

    @property
    def sign(self) -> int:
        """A value times this is a loss: lower is better."""
        return 1 if self.mode == "minimize" else -1


class Algorithm(Block):
    name: str = Field(description="A built-in or installed algorithm, in any letter case.")
    class_args: dict[str, Any] = Field(default_factory=dict, description="Its arguments.")


class SearchSpec(Block):
    search_space: dict[str, Any] = Field(description="Parameter name to {_type, _value}.")
    objective: list[Objective] = Field(default_factory=list, description="One objective, or a list.")
    tuner: Algorithm = Field(default_factory=lambda: Algorithm(name="Auto"))
    assessor: Algorithm | None = Field(None, description="Stops unpromising trials early.")
    seed: NonNegativeInt | None = Field(None, description="Default: drawn at the start, and stored.")
    max_trial_number: PositiveInt | None = Field(None, description="Failed trials count too.")
    constraints: list[str] = Field(
        default_factory=list, description="Conditions on the parameters, such as 'width * depth <= 4096'."
    )
    metric_constraints: list[str] = Field(
        default_factory=list, description="Conditions that a trial must meet to rank, such as 'latency < 20'."
    )
    repeats: PositiveInt = Field(1, description="Trials for each setting. Their mean is optimised.")
    starting_points: list[dict[str, Any]] = Field(
        default_factory=list, description="Settings to try first. A parameter left out takes its median."
    )
    warm_start: list[str] = Field(default_factory=list, description="Earlier experiments to learn from.")
    patience: PositiveInt | None = Field(
        None, description="The run ends after this many settings in a row bring no improvement."
    )

    @cached_property
    def space(self) -> Space:
        return Space(self.search_space, bare=self.tuner.name.lower() in ("batch", "batchtuner"))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        copy.__dict__.pop("space", None)  # pydantic would carry the cached space over a change
        return copy
