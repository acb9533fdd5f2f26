"""Finds the passwords and tokens in NNI's settings, and keeps them out of all that is copied."""

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from pydantic.alias_generators import to_snake

from trialyard.compat.importing.database import decoded
from trialyard.runner.secrets.masking import SHORTEST, Masker
from trialyard.runner.secrets.secret_forms import found_in
from trialyard.spec.secrets import MASK

# Narrower than for our own files: a class argument such as `metric_key`, or a flag such as --pad_token, is needed.
_NAME = re.compile(
    r"pass_?(word|wd|phrase)$|(^|_)secret(_key)?$|(api|access|account|private)_?key(_id)?$|credentials?$|"
    r"connection_string$|^(?!(.*_)?(pad|eos|bos|unk|sep|cls|mask|start|end|max|num)_token$)(.*_)?(api|auth)?token$"
)
_WORD = r"""("[^"]*"|'[^']*'|[^\s;&|'"]+)"""
_IN_COMMAND = re.compile(rf"(?<![\w-])(?:(\w+)=|--([\w-]+)[= ](?!-))(?={_WORD})")
_IN_URL = re.compile(r"(://[^/:@\s]*:)([^/@\s$]+)@")
# A password that is also the user's name, or one of NNI's own words, would be given away by a mask there.
_PLACE = re.compile(r"^(platform|host|user|username|_type|optimize_mode)$|(Directory|KeyFile|MountPoint|pythonPath)$")
CHUNK = 1 << 20


def is_secret(name: object) -> bool:
    return bool(_NAME.search(to_snake(str(name).replace("-", "_"))))


class Secrets:
    def __init__(self, configs: list[dict[str, Any]]) -> None:
        self.values = {value for value in _found(configs) if value.strip()}
        forms = {form for value in self.values for form in (value, json.dumps(value)[1:-1], repr(value)[1:-1])}
        ordered = sorted(forms, key=len, reverse=True)
        self._distinct = [form for form in ordered if len(form) >= SHORTEST]
        self._bytes = [form.encode(errors="replace") for form in ordered]

    def text(self, text: str) -> str:
        """For what is only read by people."""
        return Masker(self._bytes).finish(text.encode(errors="replace")).decode(errors="replace")

    def data(self, data: Any) -> Any:
        """For settings and parameters, which have to keep working."""
        if isinstance(data, dict):
            return {key: value if _PLACE.search(key) else self.data(value) for key, value in data.items()}
        if isinstance(data, list):
            return list(map(self.data, data))
        if not isinstance(data, str) or data == "default":  # the objective's name
            return data
        for form in self._distinct:
            data = data.replace(form, MASK)
        return _IN_URL.sub(rf"\1{MASK}@", data)

    def copy(self, source: BinaryIO, target: BinaryIO) -> None:
        masker = Masker(self._bytes)
        while chunk := source.read(CHUNK):
            target.write(masker.feed(chunk))
        target.write(masker.finish())


def with_variables(command: str) -> tuple[str, list[str]]:
    """The command with a variable in place of each secret that is written into it; and their names."""
    names = []
    for found in reversed(list(_written(command))):
        names.append(name := (found[1] or found[2]).upper().replace("-", "_"))
        command = f'{command[: found.start(3)]}"${name}"{command[found.end(3) :]}'
    return command, names[::-1]


def _written(command: str) -> Iterator[re.Match[str]]:
    end = 0
    for found in _IN_COMMAND.finditer(command):
        if found.start() >= end and is_secret(found[1] or found[2]) and not re.match(r'"?[$`]', found[3]):
            end = found.end(3)
            yield found


def _found(data: Any, name: str = "") -> Iterator[str]:
    if isinstance(data, str) and isinstance(inner := decoded(data), dict | list):  # v1 nests JSON in text
        data = inner
    if isinstance(data, dict):
        for key, value in data.items():
            yield from () if key == "searchSpace" else _found(value, key)
    elif isinstance(data, list):
        for item in data:
            yield from _found(item, name)
    elif is_secret(name) and isinstance(data, str | int) and not isinstance(data, bool):
        yield str(data)
    elif isinstance(data, str):
        yield from (data[found.start : found.end] for found in found_in(data))
        yield from (found[3].strip("'\"") for found in _written(data))
