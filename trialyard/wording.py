"""How messages name a key, an option or a command: as on the command line, or as in the Python call that is running.

Whoever writes a message asks `current()`. The Python API sets it with `used`, for the time of each call.
"""

import contextlib
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import ClassVar

from trialyard.errors import InputError, Key, dotted

SET = "--set"


class Wording:
    """That of the command line and its files."""

    has_keywords: ClassVar[bool] = False  # The keys of a file are given as keyword arguments.
    is_function: ClassVar[bool] = False  # Trials are calls of a function, and not commands.

    def path(self, key: Key) -> Key:
        """The path of a key in the experiment, as the user writes it."""
        return key

    def key(self, key: str) -> str:
        """The same for a dotted key."""
        return dotted(self.path(tuple(key.split("."))))

    def limit(self, key: str, value: object) -> str:
        """A key with its value, as the subject of a sentence."""
        return f"{self.key(key)}={value}" if self.has_keywords else f"{key} of {value}"

    def option(self, flag: str) -> str:
        return flag

    def settings(self, values: Mapping[str, str]) -> str:
        """How to give these dotted keys these values."""
        return " ".join(f"{SET} {shlex.quote(key)}={shlex.quote(value)}" for key, value in values.items())

    def resume_with(self, values: Mapping[str, str]) -> str:
        return f"resume with {self.settings(values)}"

    def command(self, name: str, experiment: str, settings: Mapping[str, str] | None = None) -> str:
        """How to resume or stop an experiment, which is named by its id or its folder."""
        return f"trialyard {name} {experiment} {self.settings(settings or {})}".rstrip()


class OfExperiment(Wording):
    """`trialyard.Experiment` takes the keys of a file, and a list of `settings`."""

    def option(self, flag: str) -> str:
        return "`settings`" if flag == SET else f"`{flag.removeprefix('--')}`"

    def settings(self, values: Mapping[str, str]) -> str:
        return f"settings={json.dumps([f'{key}={value}' for key, value in values.items()], ensure_ascii=False)}"

    def command(self, name: str, experiment: str, settings: Mapping[str, str] | None = None) -> str:
        arguments = OfExperiment().settings(settings) if settings else ""
        return f'trialyard.Experiment.open("{experiment}").{name}({arguments})'


class OfKeywords(OfExperiment):
    """Each key is an argument in snake_case, unless `names` has another name for the start of its path."""

    has_keywords = True

    def __init__(self, names: Mapping[Key, str]) -> None:
        self._names = names

    def path(self, key: Key) -> Key:
        if not key:
            return key
        key = (re.sub("(?<=[a-z])(?=[A-Z])", "_", str(key[0])).lower(), *key[1:])
        start = max((start for start in self._names if key[: len(start)] == start), key=len, default=None)
        return (self._names[start], *key[len(start) :]) if start else key

    def option(self, flag: str) -> str:
        return "an argument" if flag == SET else super().option(flag)

    def settings(self, values: Mapping[str, str]) -> str:
        return ", ".join(f"{self.key(key)}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items())


_COMMAND_LINE = Wording()
_current = ContextVar("wording", default=_COMMAND_LINE)


def current() -> Wording:
    return _current.get()


@contextlib.contextmanager
def used(wording: Wording) -> Iterator[None]:
    """Also gives an InputError that leaves the block the key and place by which the caller knows its input."""
    token = _current.set(wording)
    try:
        yield
    except InputError as error:
        for problem in error.problems:
            if problem.place == SET:
                problem.place = wording.option(SET).strip("`")
            elif not problem.place:
                problem.key = wording.path(problem.key)
        raise
    finally:
        _current.reset(token)
