"""Finds the secrets that a function would take with it into its pickle."""

import itertools
import os
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from trialyard.runner.secrets import masking, secret_forms

# A longer text, a larger dict or list, or a deeper structure is taken to be data, and is not searched.
_LONGEST = 2000
_MOST_FIELDS = 200
_DEEPEST = 5


def from_environment(pickled: bytes) -> str | None:
    """The name of an environment variable whose secret value is anywhere in the pickle."""
    found = masking.in_variables(os.environ).items()
    return next(
        (name for value, name in found if secret_forms.is_distinctive(value) and os.fsencode(value) in pickled), None
    )


def has_known_form(thing: Any) -> bool:
    """Whether a text, or a constant in a function's code, is a secret by its form alone, as `hf_...` is."""
    if isinstance(thing, str):
        return 12 <= len(thing) < _LONGEST and bool(secret_forms.by_form(thing))
    if isinstance(thing, types.CodeType):
        constants = list(thing.co_consts)
        for constant in constants:
            constants += constant if isinstance(constant, tuple | frozenset) else ()
        return any(map(has_known_form, constants))
    return False


def in_settings(variables: Mapping[Any, Any], seen: dict[int, Any], depth: int = 0) -> Iterator[tuple[str, str]]:
    """The names and values of secrets, also in dicts and attributes. What a list holds is data, and is passed over."""
    for name, value in variables.items():
        if isinstance(value, str):
            if isinstance(name, str) and len(value) < _LONGEST and _is_secret(name, value):
                yield name, value
        elif depth < _DEEPEST and id(value) not in seen:
            seen[id(value)] = value  # it is kept, so that no other object gets its id
            yield from in_settings(_fields(value), seen, depth + 1)


def _fields(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict | list | tuple) and len(value) > _MOST_FIELDS:
        return {}
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        if hasattr(value, "_fields"):
            return dict(zip(value._fields, value, strict=False))
        pairs = itertools.pairwise(value)  # the arguments of a command
        return {flag: text for flag, text in pairs if isinstance(flag, str) and flag.startswith("--")}
    if not isinstance(value, type | types.ModuleType):
        with suppress(AttributeError):
            return dict(object.__getattribute__(value, "__dict__"))
    return {}


def _is_secret(name: str, value: str) -> bool:
    """A secret makes `tune` refuse the function, so the name alone is not enough: `token = "the"` is no secret."""
    if secret_forms.shows_a_secret(value):
        return True
    if not secret_forms.is_secret(name, value):
        return False
    if secret_forms.names_a_password(name):
        return len(value) >= masking.SHORTEST
    # A variable named `key` or `sample_token` may hold any hash, while WANDB_KEY does not.
    if secret_forms.names_a_secret(name) or name.isupper() or name.lstrip("-") == "token":
        return len(value) >= 12 and secret_forms.looks_random(value)
    return name.endswith(("_key", "Key")) and secret_forms.has_random_run(value, 32)
