"""Checks `classArgs` against an algorithm's `Args`, forgiving spelling and quoting."""

import typing
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import ValidationError

from trialyard.errors import InputError, Key, did_you_mean
from trialyard.search.base import Arguments


def checked(model: type[Arguments], given: Mapping[str, Any], key: Key) -> dict[str, Any]:
    """The arguments that were given, under their own names and with their own types."""
    spelt: dict[Key, Key] = {}
    try:
        parsed = model.model_validate(_respelt(model, given, (), key, spelt))
    except ValidationError as error:
        first = error.errors()[0]
        place = next((spelt[at] for n in (2, 1) if (at := first["loc"][:n]) in spelt), key)
        message = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        wrong = f", not {first['input']!r:.60}" if place != key else ""
        raise InputError(f"{message}{wrong}.", place) from None
    return parsed.model_dump(mode="json", exclude_unset=True)


def folded(name: object) -> str:
    return str(name).strip().lower().replace("_", "").replace("-", "")


def _respelt(
    model: type[Arguments], given: Mapping[str, Any], path: Key, key: Key, spelt: dict[Key, Key]
) -> dict[str, Any]:
    """Also notes in `spelt` where each argument was written."""
    names = {folded(name): name for name in model.model_fields}
    result: dict[str, Any] = {}
    for written, value in given.items():
        name, place = names.get(folded(written)), (*key, written)
        if name is None:
            raise InputError(f"unknown argument.{did_you_mean(str(written), model.model_fields)}", place)
        if (*path, name) in spelt:
            raise InputError(f"'{name}' is given twice. Remove one.", place)
        spelt[(*path, name)] = place
        kind = model.model_fields[name].annotation
        if value is None and type(None) not in typing.get_args(kind):
            continue  # an empty key means the default
        if isinstance(value, Mapping) and isinstance(kind, type) and issubclass(kind, Arguments):
            value = _respelt(kind, value, (*path, name), place, spelt)
        elif isinstance(value, str) and (words := _words(kind)):
            if value.strip().lower() not in words:
                raise InputError(f"unknown value '{value}'.{did_you_mean(value, words)}", place)
            value = value.strip().lower()
        result[name] = value
    return result


def _words(kind: Any) -> list[str]:
    """The strings that a Literal, or an optional one, allows."""
    if typing.get_origin(kind) is Literal:
        return [word for word in typing.get_args(kind) if isinstance(word, str)]
    return [word for part in typing.get_args(kind) for word in _words(part)]
