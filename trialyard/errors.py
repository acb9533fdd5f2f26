"""Errors that are meant for the user: the command line prints them without a traceback."""

import difflib
from collections.abc import Iterable, Sequence

Key = tuple[str | int, ...]


class TrialyardError(Exception):
    """Something failed. The message names the cause and, where there is one, the fix."""

    exit_code = 1


class InputError(TrialyardError, ValueError):
    """Bad input. `key` is its path in the experiment, and `place` is its file and line.

    A check that knows only the key leaves the place empty, and `Node.locating` fills it in.
    """

    exit_code = 2

    def __init__(self, message: str, key: Key = (), place: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.key = key
        self.place = place

    def __str__(self) -> str:
        return ": ".join(part for part in (self.place, dotted(self.key), self.message) if part)

    @property
    def problems(self) -> "Sequence[InputError]":
        return [self]


class ManyProblems(InputError):
    """Several mistakes in one input, so that the user can correct them all at once."""

    def __init__(self, problems: Sequence[InputError]) -> None:
        super().__init__("")
        self._problems = problems

    def __str__(self) -> str:
        return "\n".join(list(dict.fromkeys(map(str, self._problems)))[:10])

    @property
    def problems(self) -> Sequence[InputError]:
        return self._problems


def as_one(problems: Sequence[InputError]) -> InputError:
    return ManyProblems(problems) if len(problems) > 1 else problems[0]


class MissingKey(InputError):
    def __init__(self, key: Key, advice: str = "") -> None:
        super().__init__(f"is required. {advice}".strip(), key)


class UnknownKey(InputError):
    """A key that its block does not have."""


def dotted(key: Key) -> str:
    """("a", 0, "b") -> "a[0].b"."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word of which this one may be a misspelling."""
    by_lower = {name.lower(): name for name in known}
    return next((by_lower[close] for close in difflib.get_close_matches(word.lower(), by_lower, n=1)), None)


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence with a leading space. It names the nearest known word, or else is `otherwise`, or else lists all."""
    names = list(dict.fromkeys(known))
    if close := nearest(word, names):
        return f" Did you mean '{close}'?"
    if otherwise:
        return f" {otherwise}"
    return f" Use one of: {', '.join(names)}." if names else ""


def explain(error: BaseException) -> str:
    """Any exception as a sentence for the user."""
    text = str(error) if isinstance(error, TrialyardError | OSError) else f"{type(error).__name__}: {error}"
    return text if text.endswith((".", "?")) else f"{text}."


def listed(names: Sequence[str], most: int = 8) -> str:
    """("a", "b", "c") with `most` 2 -> "a, b and 1 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
