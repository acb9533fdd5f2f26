"""Finds the passwords and tokens in NNI's settings, and keeps them out of all that is copied."""

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from trialyard.compat.importing.nni.database import decoded
from trialyard.runner.secrets import secret_forms
from trialyard.runner.secrets.masking import SHORTEST, Masker
from trialyard.spec.secrets import MASK

# Fields of NNI's services that hold a secret, though their names alone do not say so.
_LOGIN_FIELDS = ("token", "accessKeyId")
_IN_URL = re.compile(r"(://[^/:@\s]*:)([^/@\s$]+)@")
# A password that is also the user's name, or one of NNI's own words, would be given away by a mask there.
_PLACE = re.compile(r"^(platform|host|user|username|_type|optimize_mode)$|(Directory|KeyFile|MountPoint|pythonPath)$")
CHUNK = 1 << 20


def is_secret(name: str, value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, str | int):
        return False
    return name in _LOGIN_FIELDS or secret_forms.names_a_secret(name) or secret_forms.is_secret(name, str(value))


class Secrets:
    def __init__(self, configs: list[dict[str, Any]]) -> None:
        self.values = {value for value in _found(configs) if value.strip()}
        forms = {form for value in self.values for form in (value, json.dumps(value)[1:-1], repr(value)[1:-1])}
        ordered = sorted(forms, key=len, reverse=True)
        self._distinct = [form for form in ordered if len(form) >= SHORTEST]
        self._bytes = [form.encode(errors="replace") for form in ordered]

    def text(self, text: str) -> str:
        """Masks text that only people read, in which a short secret is masked too."""
        return Masker(self._bytes).finish(text.encode(errors="replace")).decode(errors="replace")

    def data(self, data: Any) -> Any:
        """Masks settings and parameters. They have to keep working, so a short secret may be there by chance."""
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
    names: list[str] = []
    for start, end, label in reversed(secret_forms.found_in(command)):
        if command[start - 1 : start] == command[end : end + 1] in ("'", '"'):
            start, end = start - 1, end + 1
        if command[:start].rstrip("= ").endswith(label):  # One in a URL's login or in JSON is only masked.
            names.insert(0, re.sub(r"\W", "_", label.upper()))
            command = f'{command[:start]}"${names[0]}"{command[end:]}'
    return command, names


def _found(data: Any, name: str = "") -> Iterator[str]:
    if isinstance(data, str) and isinstance(inner := decoded(data), dict | list):  # v1 nests JSON in text
        data = inner
    if isinstance(data, dict):
        for key, value in data.items():
            yield from () if key == "searchSpace" else _found(value, key)
    elif isinstance(data, list):
        for item in data:
            yield from _found(item, name)
    elif is_secret(name, data):
        yield str(data)
    elif isinstance(data, str):
        yield from (data[found.start : found.end] for found in secret_forms.found_in(data))
