"""The keys of an experiment file that say what to search and how."""

from functools import cached_property
from typing import Any, Literal

from pydantic import Field, PositiveInt

from trialyard.spec.base import Block
from trialyard.spec.space import Space

Mode = Literal["minimize", "maximize"]


class Objective(Block):
    metric: str = Field("default", min_length=1, description="The reported name to optimise.")
    mode: Mode | None = Field(None, description="The direction. Default: the tuner's, as in NNI.")
    use: Literal["final", "last", "best"] = Field("final", description="Which report is the trial's value.")


class Algorithm(Block):
    name: str = Field(description="A built-in or installed algorithm, in any letter case.")
    class_args: dict[str, Any] = Field(default_factory=dict, description="Its arguments.")


class SearchSpec(Block):
    search_space: dict[str, Any] = Field(description="Parameter name to {_type, _value}.")
    objective: list[Objective] = Field(default_factory=list, description="One objective, or a list.")
    tuner: Algorithm = Field(default_factory=lambda: Algorithm(name="Auto"))
    assessor: Algorithm | None = Field(None, description="Stops unpromising trials early.")
    seed: int | None = Field(None, ge=0, description="Default: drawn at the start, and stored.")
    max_trial_number: PositiveInt | None = Field(None, description="Failed trials count too.")

    @cached_property
    def space(self) -> Space:
        return Space(self.search_space)
