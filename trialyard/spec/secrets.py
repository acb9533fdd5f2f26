"""Secrets. Only where one came from is ever written down; its value is read again when it is needed."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import core_schema

from trialyard.errors import InputError, dotted
from trialyard.spec import document
from trialyard.spec.node import COMMAND_LINE, Node

MASK = "***"
VARIABLE = re.compile(r"\$\{env:([A-Za-z_]\w*)\}")
SECRET_NAME = re.compile(
    r"(^|_)(API)?(TOKEN|SECRET|PASS(WORD|WD|PHRASE)?|KEY|CREDENTIALS?)($|_)", re.IGNORECASE
)
_ORIGIN = re.compile(r"\$\{secret:(\[.*\])\}", re.DOTALL)


@dataclass(frozen=True)
class Secret:
    """`origin` is text with `${env:NAME}` in it, or `${secret:[file, key...]}` for a literal."""

    origin: str
    value: str | None = field(default=None, repr=False, compare=False)

    @classmethod
    def at(cls, node: Node) -> "Secret":
        text = node.as_text()
        if VARIABLE.search(text) or _ORIGIN.fullmatch(text):
            return cls(text)
        file = node.file if node.file in ("", COMMAND_LINE) else os.path.abspath(node.file)
        return cls(f"${{secret:{json.dumps([file, *node.key])}}}", text)

    @property
    def file(self) -> Path | None:
        """The file that holds it in clear text."""
        match = _ORIGIN.fullmatch(self.origin)
        file = json.loads(match[1])[0] if match else ""
        return None if file in ("", COMMAND_LINE) else Path(file)

    def reveal(self) -> str:
        if self.value is not None:
            return self.value
        match = _ORIGIN.fullmatch(self.origin)
        if not match:
            return expand(self.origin)
        key = tuple(json.loads(match[1])[1:])
        if self.file is None:
            raise InputError(
                f"The secret {dotted(key)} is not stored. Give it again: --set {dotted(key)}=..."
            )
        try:
            node, missing = document.read(self.file).nearest(key)
        except InputError as error:
            raise InputError(
                f"The secret {dotted(key)} is not stored, and its file is needed. {error}"
            ) from None
        if missing or node.is_empty:
            raise InputError(f"The secret {dotted(key)} is no longer in {self.file}. Put it back there.")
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


def expand(text: str) -> str:
    """Replaces each `${env:NAME}`."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputError(f"The environment variable {match[1]} is not set. Export it and try again.")
        return os.environ[match[1]]

    return VARIABLE.sub(value, text)


def is_secret_variable(name: str, text: str) -> bool:
    return bool(SECRET_NAME.search(name) or VARIABLE.search(text) or _ORIGIN.fullmatch(text))


def reveal_all(env: Mapping[str, Secret | str]) -> dict[str, str]:
    return {name: value.reveal() if isinstance(value, Secret) else value for name, value in env.items()}


def secrets_in(data: object) -> Iterator[Secret]:
    if isinstance(data, Secret):
        yield data
    elif isinstance(data, BaseModel):
        yield from secrets_in(dict(data))
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from secrets_in(item)
