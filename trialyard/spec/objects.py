"""Options that JSON cannot hold, such as classes and estimators. A search knows each of them by a short name."""

import enum
import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Set
from typing import Any

LONGEST_NAME = 60
_ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{6,}")


def is_scalar(value: Any) -> bool:
    """Whether JSON holds it exactly. That is not so for a subclass, such as an enum, or for infinity."""
    return value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value))


def short_name(thing: Any) -> str:
    """A name that is the same in every process. Two objects may get the same one."""
    if isinstance(thing, enum.Enum):
        return f"{type(thing).__name__}.{thing.name}"
    if isinstance(thing, functools.partial):
        arguments = [*map(short_name, thing.args), *(f"{k}={short_name(v)}" for k, v in thing.keywords.items())]
        text = f"{short_name(thing.func)}({', '.join(arguments)})"
        return text if len(text) <= LONGEST_NAME else short_name(thing.func)
    if isinstance(own := getattr(thing, "__name__", None), str):
        return own.strip("<>")
    text = "{" + ", ".join(sorted(map(short_name, thing))) + "}" if isinstance(thing, Set) else repr(thing)
    text = " ".join(text.split())
    is_fit = is_scalar(thing) or (0 < len(text) <= LONGEST_NAME and not _ADDRESS.search(text))
    return text if is_fit else type(thing).__name__


def distinct_names(things: Iterable[Any], taken: Set[str]) -> dict[str, Any]:
    """Each object by its name. Those whose short names are the same, or are `taken`, are numbered in order."""
    named = [(short_name(thing), thing) for thing in things]
    counts = Counter(name for name, _ in named)
    found: dict[str, Any] = {}
    for short, thing in named:
        number = int(counts[short] > 1)
        while (name := f"{short}#{number}" if number else short) in taken or name in found:
            number += 1
        found[name] = thing
    return found
