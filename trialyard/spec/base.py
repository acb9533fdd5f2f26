"""What all blocks of an experiment file have in common."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class Block(BaseModel):
    """A mapping in the file: camelCase there, snake_case in Python, and no unknown keys.

    Write `Field([])`, which pydantic copies. With `default_factory=list` it would spend 10 ms on inspecting `list`.
    """

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Leaves out cached properties, which pydantic would keep although the fields behind them may change."""
        copy = super().model_copy(update=update, deep=deep)
        for name in list(copy.__dict__):
            if isinstance(getattr(type(self), name, None), cached_property):
                del copy.__dict__[name]
        return copy


def keys_of(model: type[BaseModel]) -> list[str]:
    """As a file spells them."""
    return [field.alias or name for name, field in model.model_fields.items()]
