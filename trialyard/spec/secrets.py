"""Secrets. Only where one came from is ever written down; its value is read again when it is needed."""

import contextlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel
from pydantic.alias_generators import to_snake
from pydantic_core import core_schema

from trialyard import wording
from trialyard.errors import InputError, Key, dotted
from trialyard.runner.secrets import masking, secret_forms
from trialyard.spec import document
from trialyard.spec.node import COMMAND_LINE, Node, fold

if TYPE_CHECKING:
    from trialyard.spec.experiment import Spec

MASK = "***"
VARIABLE = re.compile(r"\$\{env:([A-Za-z_]\w*)\}")
# For a key of our own files, where a false alarm only keeps a value out of the store. So it is much broader than the
# rules of `secret_forms`, which are for commands, logs and results.
SECRET_NAME = re.compile(
    r"(^|_)((API|AUTH|ACCESS)?(TOKEN|SECRET|KEY)|PASS|PWD|CREDENTIALS?|CONNECTION_STRING)($|_)"
    r"|PASS_?(WORD|WD|PHRASE)",
    re.IGNORECASE,
)
_NOT_SECRET = ("sshkeyfile", "sshkeypath", "keyvault", "keyvaultname", "keyvaultkey")  # these name a secret
_URL_WITH_PASSWORD = re.compile(r"://[^/:@\s]*:(?!\$\{env:\w+\}@)[^/@\s]+@")
_OUR_KEYS = re.compile(r"training_?service|trial_?command|machine_?list|paiConfig|shared_?storage", re.IGNORECASE)
_SUITE_KEYS = ("entries", "superbench")
_PLAIN_WORD = re.compile(r"[\w.~+/=:@%,!^-]+")
ORIGIN_START = "${secret:"
_ORIGIN = re.compile(r"\$\{secret:(\[.*\])\}", re.DOTALL)


class Part(NamedTuple):
    """Identifies one of the secrets in a command, even after the rest of the command has been edited."""

    label: str
    number: int  # among those with this label
    is_plain: bool  # it has no character that means something to a shell


class _Place(NamedTuple):
    file: str
    key: Key
    owner: dict[str, str]
    part: Part | None


@dataclass(frozen=True)
class Secret:
    """`origin` is what gets stored. It is either text with `${env:NAME}` in it, or `${secret:[file, key, owner]}`,
    which says where the secret is written out.

    `owner` is the host that is written beside the secret. If the file later names another host, its secret belongs
    to that host, and is not revealed. For a secret in a command, the origin also has its `Part`, and `value` is the
    whole command.
    """

    origin: str
    value: str | None = field(default=None, repr=False, compare=False)

    @classmethod
    def at(cls, node: Node, host: Node | None = None, part: Part | None = None) -> "Secret":
        text = node.as_text()
        if VARIABLE.fullmatch(text) or _place(text):
            return cls(text)
        file = node.file if node.file in ("", COMMAND_LINE) else os.path.abspath(node.file)
        owner = {}
        if host and host.key and (host.file, host.key[:-1]) == (node.file, node.key[:-1]):
            owner = {host.key[-1]: host.as_text()}
        place = [file, node.key, owner, part] if part else [file, node.key, owner]
        return cls(f"{ORIGIN_START}{json.dumps(place)}}}", text)

    @classmethod
    def or_text(cls, name: str, node: Node) -> "Secret | str":
        """For a value that is secret only if its name or its form says so."""
        text = "" if node.value is None else node.as_text()
        if is_literal_secret(name, text):
            return cls.at(node)
        return cls(text) if VARIABLE.search(text) or _place(text) else text

    @property
    def file(self) -> Path | None:
        """The file that holds it in clear text."""
        place = _place(self.origin)
        return None if place is None or place.file in ("", COMMAND_LINE) else Path(place.file)

    @property
    def key(self) -> Key | None:
        """Where a literal was written, in its file or after `--set`."""
        place = _place(self.origin)
        return place.key if place else None

    @property
    def part(self) -> Part | None:
        place = _place(self.origin)
        return place.part if place else None

    @property
    def source(self) -> str:
        """Where it came from, for a message."""
        place = _place(self.origin)
        if place is None:
            return ", ".join(f"${name}" for name in VARIABLE.findall(self.origin))
        return f"{place.part.label} in {dotted(place.key)}" if place.part else dotted(place.key)

    @property
    def sounds_secret(self) -> bool:
        """False only for a `${env:NAME}` whose name does not suggest a secret."""
        return all(SECRET_NAME.search(name) for name in VARIABLE.findall(self.origin)[-1:])

    def reveal(self) -> str:
        text, part = self._whole_text(), self.part
        if part is None:
            return text
        for other, found in parts_of(text).items():
            if (other.label, other.number) == (part.label, part.number):
                return text[found.start : found.end]
        reload, settings = map(wording.current().option, ("--reload", "--set"))
        raise InputError(
            f"{dotted(self.key or ())} in {self.file} no longer has its secret ({part.label}), which is not stored. "
            f"Put it back there, take the new command with {reload}, or give one with {settings}."
        )

    def _whole_text(self) -> str:
        if self.value is not None:
            return expand(self.value)
        place = _place(self.origin)
        if place is None:
            return expand(self.origin)
        key, owner = place.key, place.owner
        if self.file is None:
            again = wording.current().settings({dotted(key): "..."})
            raise InputError(f"The secret {dotted(key)} is not stored. Give it again: {again}")
        try:
            root = document.read(self.file)
        except InputError as error:
            raise InputError(f"The secret {dotted(key)} is not stored, and its file is needed. {error}") from None
        node, missing = root.nearest(key)
        if missing or node.is_empty:
            raise InputError(f"The secret {dotted(key)} is no longer in {self.file}. Put it back there.")
        for name, host in owner.items():
            written = root.nearest((*key[:-1], name))[0].text
            if written != host and "{{" not in str(written):  # in a suite, the matrix may name the host
                raise InputError(
                    f"The secret {dotted(key)} in {self.file} is no longer the one for {host}. "
                    f"Put that back there, or give it with {wording.current().option('--set')}."
                )
        return expand(node.as_text())

    def written(self, info: core_schema.SerializationInfo) -> str:
        return self.origin if info.context == "store" or VARIABLE.fullmatch(self.origin) else MASK

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.json_or_python_schema(
            core_schema.str_schema(),
            core_schema.is_instance_schema(cls),
            serialization=core_schema.plain_serializer_function_ser_schema(cls.written, info_arg=True),
        )


class WithSecrets(str):
    """Text from which secrets have been taken out."""

    secrets: list[Secret]


def parts_of(command: str) -> dict[Part, secret_forms.Found]:
    parts, seen = {}, Counter[str]()
    for found in secret_forms.found_in(command):
        is_plain = bool(_PLAIN_WORD.fullmatch(command, found.start, found.end))
        parts[Part(found.label, seen[found.label], is_plain)] = found
        seen[found.label] += 1
    return parts


def expand(text: str) -> str:
    """Replaces each `${env:NAME}`."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputError(f"The environment variable {match[1]} is not set. Export it and try again.")
        return os.environ[match[1]]

    return VARIABLE.sub(value, text)


def is_literal_secret(name: str, text: str) -> bool:
    if not text or VARIABLE.fullmatch(text) or fold(name) in _NOT_SECRET:
        return False
    if fold(name).endswith("command"):
        return bool(secret_forms.found_in(text))
    return bool(SECRET_NAME.search(to_snake(name)) or _URL_WITH_PASSWORD.search(text))


def file_holds_secret(path: Path) -> bool:
    """For experiment, suite and service files only: in other files, a key such as `pad_token` is no secret."""
    try:
        text = document.read_text(path)
        if not (_OUR_KEYS.search(text) or any(key in text.lower() for key in _SUITE_KEYS)):
            return False
        root = document.parse(text, str(path))
        return bool(_OUR_KEYS.search(text) or _is_suite(root)) and _holds_secret(root)
    except InputError:  # It cannot be parsed, so it counts as holding one if it looks like a file of ours.
        text = path.read_text(errors="replace")
        return bool(_OUR_KEYS.search(text) or re.search(rf"^({'|'.join(_SUITE_KEYS)}):", text, re.MULTILINE))


def _is_suite(root: Node) -> bool:
    top = root.value.items() if isinstance(root.value, dict) else ()
    return any(fold(name) in _SUITE_KEYS and isinstance(child.value, dict) for name, child in top)


def _holds_secret(root: Node) -> bool:
    filled = ((str(key[-1]), node.as_text()) for key, node in root.scalars(("",)) if not node.is_empty)
    return any(is_literal_secret(name, text) for name, text in filled)


def _place(origin: str) -> _Place | None:
    match = _ORIGIN.fullmatch(origin)
    try:
        file, key, owner, *part = json.loads(match[1] if match else "")
        return _Place(str(file), tuple(key), dict(owner), Part(*part[0]) if part else None)
    except (ValueError, TypeError):
        return None


def reveal_all(env: Mapping[str, Secret | str]) -> dict[str, str]:
    return {name: value.reveal() if isinstance(value, Secret) else value for name, value in env.items()}


def advice_on_variable(command: str) -> str | None:
    """How to do without the `${env:NAME}` in a command, if it has one."""
    found = VARIABLE.search(command)
    return found and f"Pass it as env: {{{found[1]}: '{found[0]}'}} and write ${found[1]} here."


def names_to_mask(env: Mapping[str, Secret | str]) -> Iterator[str]:
    """The variables whose values no log may show. `DATA: ${env:DATA}` is not one: a path is needed in a traceback."""
    for name, value in env.items():
        if isinstance(value, Secret):
            sources = [source for source in VARIABLE.findall(value.origin) if SECRET_NAME.search(source)]
            if sources or value.sounds_secret or SECRET_NAME.search(to_snake(name)):
                yield from (name, *sources)


def declared_values(spec: BaseModel) -> dict[str, str]:
    """The values of the secret fields and of the secrets in `env` that can be read here, each with its source."""
    logins, values = set(secrets_in(spec, skip="env")), {}
    # Any `${env:NAME}` is kept out of the store, but a script that has the same data path in it is no leak.
    for secret in dict.fromkeys(secrets_in(spec)):
        if not secret.part and (secret in logins or secret.sounds_secret):
            with contextlib.suppress(InputError):  # a dry run does without them
                values[secret.reveal()] = secret.source
    return values


def recognised_values(spec: "Spec") -> dict[str, str]:
    """The same for secrets that are recognised by their name or form: in commands, in URLs, among this process's
    variables, and in the code directory's `.env`."""
    values = {value: f"{name} in .env" for value, name in masking.in_env_file(spec.trial_code_directory or ".").items()}
    values |= {value: f"${name}" for value, name in masking.in_variables(os.environ).items()}
    for secret in dict.fromkeys(secrets_in(spec)):
        with contextlib.suppress(InputError):
            found = [secret.reveal()] if secret.part else masking.passwords_of(secret.reveal())
            values |= dict.fromkeys(found, secret.source)
    return values


def known_secrets(spec: "Spec") -> masking.Secrets:
    """All the secrets that this process can know of, ready to be masked."""
    values = [value.strip() for value in (*declared_values(spec), *recognised_values(spec))]
    return masking.of_values(values, spec.judged_metric_names())


def secrets_in(data: object, skip: str = "") -> Iterator[Secret]:
    """Every secret at any depth of a spec or a part of one. Fields with the name `skip` are left out."""
    if isinstance(data, Secret):
        yield data
    elif isinstance(data, WithSecrets):
        yield from data.secrets
    elif isinstance(data, BaseModel):
        yield from secrets_in({name: value for name, value in data if name != skip}, skip)
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from secrets_in(item, skip)
