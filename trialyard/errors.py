"""Errors that are meant for the user: the command line prints them without a traceback."""

import difflib
from collections.abc import Iterable, Sequence

Key = tuple[str | int, ...]


class TrialyardError(Exception):
    """Something failed. The message names the cause and, where there is one, the fix."""

    exit_code = 1


class InputError(TrialyardError, ValueError):
    """Bad input. `key` is its path in the experiment, which the loader turns into a file and line."""

    exit_code = 2

    def __init__(self, message: str, key: Key = ()) -> None:
        super().__init__(f"{dotted(key)}: {message}" if key else message)
        self.message = message
        self.key = key


def dotted(key: Key) -> str:
    """("a", 0, "b") -> "a[0].b"."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, naming the nearest known word or else all of them."""
    by_lower = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f" Did you mean '{by_lower[close[0]]}'?"
    return f" Use one of: {', '.join(by_lower.values())}." if by_lower else ""


def explain(error: BaseException) -> str:
    text = str(error) if isinstance(error, TrialyardError | OSError) else f"{type(error).__name__}: {error}"
    return text if text.endswith((".", "?")) else f"{text}."


def listed(names: Sequence[str], most: int = 8) -> str:
    """("a", "b", "c") with `most` 2 -> "a, b and 1 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
