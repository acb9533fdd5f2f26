"""Services, tuners and stoppers are found through entry points, the built-in ones too."""

import functools
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from trialyard.errors import InputError, Key, did_you_mean


@functools.cache
def installed(kind: str) -> dict[str, EntryPoint]:
    """The entry points of the group `trialyard.<kind>s`, by lower-cased name."""
    return {point.name.lower(): point for point in entry_points(group=f"trialyard.{kind}s")}


def load(kind: str, name: str, key: Key = ()) -> Any:
    points = installed(kind)
    if name.lower() not in points:
        names = [point.name for point in points.values()]
        hint = did_you_mean(name, names) or " None is registered: install trialyard with pip."
        raise InputError(f"unknown {kind} '{name}'.{hint}", key)
    try:
        return points[name.lower()].load()
    except ImportError as error:
        raise InputError(f"the {kind} '{name}' cannot be loaded: {error}", key) from error
