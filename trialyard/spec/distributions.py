"""The parameters of a space that is written in Python: `trialyard.uniform`, `loguniform`, `randint` and `choice`."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

from trialyard.errors import InputError
from trialyard.spec.objects import short_name
from trialyard.spec.ranges import parse_range

_MOST_LISTED = 1000


@dataclass(frozen=True)
class Distribution:
    """One parameter of a search space. The fields are what a file calls `_type` and `_value`."""

    type: str
    value: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"{self.type}({list(self.value)})" if self.type == "choice" else f"{self.type}{self.value}"


def uniform(low: float, high: float, *, step: float | None = None) -> Distribution:
    """A float from `low` to `high`. With `step`, one of low, low + step, ... up to high."""
    if step is None:
        return numeric("uniform", low, high)
    stepped = numeric("stepped", low, high, step)
    values = parse_range(stepped.type, stepped.value, ())
    if values.integer and isinstance(step, float) and values.size and values.size <= _MOST_LISTED:
        # Whole steps would give integers, and to scikit-learn, for one, 1 means something else than 1.0.
        return choice(float(values.nth(n)) for n in range(values.size))
    return stepped


def loguniform(low: float, high: float) -> Distribution:
    """A float from `low` to `high`, even on a log scale. Give the values (1e-5), not exponents."""
    return numeric("loguniform", low, high)


def randint(low: int, high: int, *, step: int = 1, log: bool = False) -> Distribution:
    """An integer from `low` to `high - 1`, as in `range`. With `log`, it is even on a log scale."""
    whole = numeric("randint", low, high)
    first, end = map(int, whole.value)
    if log and step != 1:
        raise InputError("randint takes either step or log, not both.")
    if log:
        return numeric("qloguniform", first, end - 1, 1)
    if step == 1:
        return whole
    if step % 1:
        raise InputError("randint takes a whole step. For fractions use uniform(low, high, step=...).")
    return numeric("stepped", first, end - 1, step)


def choice(options: Iterable[Any]) -> Distribution:
    """One of `options`. An option that is a dict may hold parameters of its own."""
    if isinstance(options, str | bytes | Mapping) or not isinstance(options, Iterable):
        raise InputError(f"choice takes a list of options, as in choice([a, b]), not {options!r:.60}.")
    listed = options.tolist() if hasattr(options, "tolist") else list(options)
    if not listed:
        raise InputError("there is nothing to choose from. Give one or more options.")
    if isinstance(options, Set):
        listed.sort(key=short_name)  # A set's order differs between processes, and a seed has to repeat a search.
    return Distribution("choice", tuple(listed))


def numeric(kind: str, *arguments: Any) -> Distribution:
    """Any of the numeric types of a file. Raises InputError for bad arguments."""
    numbers = tuple(one.item() if hasattr(one, "item") else one for one in arguments)
    try:
        parse_range(kind, numbers, ())
    except InputError as error:
        raise InputError(error.message) from None
    return Distribution(kind, numbers)
