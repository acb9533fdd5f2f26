"""The one place where secrets are masked: in logs, in what quotes them, and in the text that trials report."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from typing import Any, Collection, Iterable, Mapping

from trialyard.runner.secrets import secret_forms

MASK = b"***"
OF_A_COMMAND = "TRIALYARD_SECRET_"  # The prefix of a variable that holds a secret in place of a command's text.
SHORTEST = 6  # A value of fewer characters may be part of anything.
_ASSIGNMENT = re.compile(r"""^(?:export +)?(\w+) *= *(?:"(.*?)"|'(.*?)'|(\S+))""", re.MULTILINE)


class Secrets:
    """The values to mask. Text must be masked before it is cut short, as the start of a secret is not recognised.

    Those in `only_in_logs` may be ordinary words, so a result that holds one stays as it is.
    """

    def __init__(self, values: Iterable[str] = (), only_in_logs: Iterable[str] = ()) -> None:
        self._in_results = _spellings(values)
        self._all = sorted({*self._in_results, *_spellings(only_in_logs)}, key=len, reverse=True)
        self.values = [value.encode(errors="surrogateescape") for value in self._all]

    def __bool__(self) -> bool:
        return bool(self.values)

    def text(self, text: str) -> str:
        """Masks every secret, for text that people read."""
        return _replaced(text, self._all)

    def quoted(self, text: str) -> str:
        """Masks a short quotation, in which a secret is also recognised by its form or by the name before it."""
        text = self.text(text)
        for found in reversed(secret_forms.found_in(text)):
            text = text[: found.start] + MASK.decode() + text[found.end :]
        return text

    def name(self, name: str) -> str:
        return _replaced(name, self._in_results)

    def metric(self, name: str, text: str) -> str:
        """The value of a metric that is text."""
        is_secret = secret_forms.looks_random(text) and secret_forms.is_secret(name, text)
        return MASK.decode() if is_secret else _replaced(text, self._in_results)

    def metrics(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Numbers stay as they are."""
        return {self.name(name): self.metric(name, x) if isinstance(x, str) else x for name, x in values.items()}


def of_environment(env: Mapping[str, str], declared: Iterable[str] = (), objectives: Iterable[str] = ()) -> Secrets:
    """The values of the `declared` variables, and of any other that is recognised as a secret.

    So are those in the `.env` file of the working directory, which many programs load.
    The `objectives` are as for `of_values`.
    """
    return _of_environment(tuple(env.items()), tuple(declared), tuple(objectives))


@functools.lru_cache(maxsize=32)  # It is asked for with every trial.
def _of_environment(
    env: tuple[tuple[str, str], ...], declared: tuple[str, ...], objectives: tuple[str, ...]
) -> Secrets:
    values = [*in_variables(dict(env)), *in_env_file(dict(env).get("PWD", "."))]
    return of_values([*values, *(value.strip() for name, value in env if name in declared)], objectives)


def of_values(values: Collection[str], objectives: Collection[str]) -> Secrets:
    """A value that is made of words, or is in the name of a metric that the search needs, is masked only in logs."""
    random = filter(secret_forms.looks_random, values)
    return Secrets([value for value in random if not any(value in name for name in objectives)], values)


def in_env_file(folder: str) -> dict[str, str]:
    """As `in_variables`, for the folder's `.env` file."""
    path = os.path.join(folder, ".env")
    with contextlib.suppress(OSError):
        if os.path.isfile(path):  # A password manager may put a pipe there, which would block.
            with open(path, encoding="utf-8", errors="surrogateescape") as file:
                return in_variables(assignments(file.read(1 << 20)))
    return {}


def assignments(text: str) -> dict[str, str]:
    """The variables in the text of a `.env` file."""
    return {name: "".join(value) for name, *value in _ASSIGNMENT.findall(text)}


def in_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The secrets that are recognised among variables, each with the name of its variable."""
    found = {}
    for name, value in env.items():
        found.update(dict.fromkeys([*passwords_of(value), *secret_forms.by_form(value)], name))
        if name.startswith(OF_A_COMMAND) or secret_forms.is_secret(name, value.strip()):
            found[value.strip()] = name
    return found


def passwords_of(text: str) -> list[str]:
    """The passwords of the URLs in the text, both as they are written and with their escapes decoded."""
    passwords = secret_forms.url_passwords(text)
    if not passwords:
        return []
    from urllib.parse import unquote  # At the top, this import would slow the start of every runner.

    return [*passwords, *map(unquote, passwords)]


def _spellings(values: Iterable[str]) -> list[str]:
    """Each value as it is, as a shell reads it, and as JSON and Python print it.

    The longest come first, as one may begin with another.
    """
    read = {form for value in values for form in (value, re.sub(r"\\(\W)", r"\1", value)) if len(form) >= SHORTEST}
    forms = {form for value in read for form in (value, json.dumps(value)[1:-1], repr(value)[1:-1])}
    return sorted(forms, key=len, reverse=True)


def _replaced(text: str, values: list[str]) -> str:
    for value in values:
        text = text.replace(value, MASK.decode())
    return text


class Masker:
    """Masks one stream, holding back only what could begin a secret. A short secret counts only as a whole word."""

    def __init__(self, values: list[bytes]) -> None:
        self._values = values
        self._pattern = _pattern(tuple(values))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        cut = min((_unfinished(data, value) for value in self._values), default=len(data))
        if not any(value in data for value in self._values):  # This is many times quicker than the pattern.
            self._held = data[cut:]
            return data[:cut]
        cut = next((m.start() for m in self._pattern.finditer(data) if m.start() < cut < m.end()), cut)
        self._held = data[cut:]
        return self._pattern.sub(MASK, data[:cut])

    def finish(self, data: bytes = b"") -> bytes:
        data, self._held = self._held + data, b""
        return self._pattern.sub(MASK, data)


@functools.lru_cache(maxsize=32)
def _pattern(values: tuple[bytes, ...]) -> re.Pattern[bytes]:
    forms = (re.escape(one) if len(one) >= SHORTEST else rb"(?<!\w)%b(?!\w)" % re.escape(one) for one in values)
    return re.compile(b"|".join(forms) or b"(?!)")


def _unfinished(data: bytes, value: bytes) -> int:
    """Where a start of `value` runs to the end of `data`; or else that end."""
    at = data.find(value[:1], max(0, len(data) - len(value) + 1))
    while at >= 0 and not value.startswith(data[at:]):
        at = data.find(value[:1], at + 1)
    return len(data) if at < 0 else at
