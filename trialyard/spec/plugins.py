"""Services, tuners and stoppers are found through entry points, the built-in ones too."""

import functools
from importlib import metadata
from typing import Any

from trialyard.errors import InputError, Key, did_you_mean


@functools.cache
def installed(kind: str) -> dict[str, metadata.EntryPoint]:
    """The entry points of the group `trialyard.<kind>s`, by lower-cased name. This reads every installed package."""
    return {point.name.lower(): point for point in metadata.entry_points(group=f"trialyard.{kind}s")}


@functools.cache
def _built_in(kind: str) -> dict[str, metadata.EntryPoint]:
    own = (point for package in metadata.distributions(name="trialyard") for point in package.entry_points)
    return {point.name.lower(): point for point in own if point.group == f"trialyard.{kind}s"}


def find(kind: str, name: str) -> metadata.EntryPoint | None:
    """In any letter case. Our own are looked at first, which spares most commands the time that `installed` takes."""
    return _built_in(kind).get(name.lower()) or installed(kind).get(name.lower())


def load(kind: str, name: str, key: Key = ()) -> Any:
    point = find(kind, name)
    if point is None:
        names = [other.name for other in installed(kind).values()]
        hint = did_you_mean(name, names) or " None is registered: install trialyard with pip."
        raise InputError(f"unknown {kind} '{name}'.{hint}", key)
    try:
        return point.load()
    except ImportError as error:
        raise InputError(f"the {kind} '{name}' cannot be loaded: {error}", key) from error
