"""Parameters that JSON would change: tuples, and mappings whose keys are not text.

In memory they are the Python values that the user wrote. Where they are stored or sent, a Python literal goes along.
"""

import ast
import json
from collections.abc import Mapping
from typing import Any

from trialyard.errors import InputError

MARK = "_python"  # the key of such a literal


def builtin(value: Any) -> Any:
    """Converts numpy's types, and subclasses such as enums, to Python's own, as their repr is not a literal."""
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {builtin(key): builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(map(builtin, value))
    if isinstance(value, str | int | float) and type(value) not in (str, int, float, bool):
        return json.loads(json.dumps(value))
    return value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def key_text(key: object) -> str:
    """A mapping's key as JSON writes it."""
    if type(key) is str:  # Nearly all are, and a search under constraints asks millions of times.
        return key
    return json.dumps(key) if key is None or isinstance(key, bool) else str(builtin(key))


def literal(value: Any) -> str | None:
    """The value as a Python literal, or None if JSON would not change it."""
    return repr(value) if _is_changed(value) else None


def marked(value: Any) -> Any:
    """Puts {MARK: literal} in place of each part that JSON would change. `unmarked` is the reverse."""
    if _is_changed_itself(value):
        return {MARK: repr(value)}
    if isinstance(value, dict):
        return {key: marked(item) for key, item in value.items()}
    return list(map(marked, value)) if isinstance(value, list) else value


def unmarked(value: Any) -> Any:
    if is_marked(value):
        return parsed(value[MARK])
    if isinstance(value, dict):
        return {key: unmarked(item) for key, item in value.items()}
    return list(map(unmarked, value)) if isinstance(value, list) else value


def is_marked(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get(MARK), str)


def parsed(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, TypeError, ValueError, MemoryError, RecursionError):
        raise InputError(f"The key {MARK} is reserved for a Python literal, and {text!r:.60} is none.") from None


def _is_changed(value: Any) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    return _is_changed_itself(value) or any(map(_is_changed, value.values() if isinstance(value, dict) else value))


def _is_changed_itself(value: Any) -> bool:
    return isinstance(value, tuple) or (isinstance(value, dict) and not all(isinstance(key, str) for key in value))
