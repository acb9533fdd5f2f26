"""Options that JSON cannot hold are stored and sent by their names. This gives the objects back."""

from __future__ import annotations

from typing import Any, Mapping

FILE = "options.pickle"  # In the experiment's folder. It has the objects by their names, for a later session.


def with_objects(value: Any, objects: Mapping[str, Any]) -> Any:
    """A copy of the parameters, with each object in place of its name, at any depth."""
    if isinstance(value, dict):
        return {key: with_objects(item, objects) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(with_objects(item, objects) for item in value)
    return objects.get(value, value) if isinstance(value, str) else value
