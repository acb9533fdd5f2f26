"""Finds the secrets that a function would take with it into its pickle."""

import os
from collections.abc import Mapping
from typing import Any

from trialyard.runner import masking, secret_forms

_LONGEST = 2000  # of a text that is looked into. Longer ones are data


def from_environment(pickled: bytes) -> str | None:
    """The name of a variable of this process whose secret is in there, under whatever name."""
    found = masking.in_variables(os.environ).items()
    return next(
        (name for value, name in found if secret_forms.is_distinctive(value) and os.fsencode(value) in pickled), None
    )


def in_variables(variables: Mapping[str, Any]) -> list[str]:
    """The names of those that hold a secret. A refusal needs more than a name: `token = "the"` is none."""
    texts = {name: value for name, value in variables.items() if isinstance(value, str) and len(value) < _LONGEST}
    return [
        name
        for name, text in texts.items()
        if secret_forms.shows_a_secret(text) or (secret_forms.is_secret(name, text) and _is_convincing(name, text))
    ]


def in_fields(fields: Mapping[Any, Any]) -> list[str]:
    """The same for a dict, which may be one of a million rows of data, and so is judged by its keys first."""
    return [
        name
        for name, value in fields.items()
        if isinstance(value, str)
        and isinstance(name, str)
        and secret_forms.names_a_secret(name)
        and secret_forms.is_secret(name, value)
        and _is_convincing(name, value)
    ]


def _is_convincing(name: str, value: str) -> bool:
    if "pass" in name.lower():
        return len(value) >= masking.SHORTEST
    # A variable named `key` may hold any hash, while WANDB_KEY does not.
    is_named = secret_forms.names_a_secret(name) or (name.isupper() and "CACHE" not in name)
    return is_named and len(value) >= 12 and secret_forms.looks_random(value)
