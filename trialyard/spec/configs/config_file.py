"""A script's config file, and its text with a trial's parameters in it."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import combinations
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from trialyard.errors import InputError, did_you_mean
from trialyard.spec.arguments import BRANCH_NAME, own_parameters
from trialyard.spec.configs import json_text, toml_text, yaml_text
from trialyard.spec.configs.values import Document, Value, replaced
from trialyard.spec.literals import key_text

_FORMATS = {".yaml": yaml_text, ".yml": yaml_text, ".json": json_text, ".toml": toml_text}


def folder_of_copy(name: str) -> str:
    """In an attempt's folder: where the copy of one config file is. shims/sitecustomize.py knows how this begins."""
    return f"config-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


class Setting(NamedTuple):
    parameter: str  # the dotted name in the trial's parameters
    name: str  # the dotted name in the file
    keys: tuple[str, ...]  # the way to it, which is empty if the file lacks it
    value: Any


class ConfigFile:
    """`name` is the path that the command gives. Raises InputError if the content is not of the format it says."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self.content = content
        self.encoding = json.detect_encoding(content)
        if (suffix := PurePosixPath(name).suffix.lower()) not in _FORMATS:
            raise InputError(f"{name} has to end in one of {', '.join(_FORMATS)}, which tells its format.")
        self._format = _FORMATS[suffix]
        try:
            self._document: Document = self._format.parse(content.decode(self.encoding), name)
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(f"{name}:{line}: not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
        except RecursionError:
            raise InputError(f"{name} is nested too deeply. Is this the right file?") from None
        self._unshared: dict[frozenset[tuple[str, ...]], Document] = {}

    @cached_property
    def place(self) -> str:
        """Where a copy goes in an attempt's folder. It has as many folders above it as a relative path in it needs."""
        parts = [part for part in PurePosixPath(os.path.normpath(self.name)).parts if part not in ("..", "/")]
        climbs = max((len(run) // 3 for run in re.findall(r"(?:\.\./)+", self._document.text)), default=0)
        return "/".join([folder_of_copy(self.name), *["_"] * (climbs - len(parts) + 1), *parts])

    def scalars(self) -> Iterator[tuple[str, str]]:
        """The key and the text of each single value."""
        waiting = [self._document.root]
        while waiting:
            for key, child in (waiting.pop().children or {}).items():
                waiting.append(child)
                if child.children is None:
                    yield key, self._document.text[child.start : child.end].strip("\"' ")

    def settings(self, params: Mapping[Any, Any], path: str = "", parent: str = "") -> Iterator[Setting]:
        """Where each parameter belongs. A mapping is set key by key where the file has one, and otherwise whole."""
        for key, value in params.items():
            parameter, name = path + key_text(key), parent + key_text(key)
            keys, found = self._find(name)
            if not isinstance(value, Mapping) or not value:
                yield Setting(parameter, name, keys, value)
            elif BRANCH_NAME in value:
                yield from self._branch_settings(parameter, name, value)
            elif found and not found.is_mapping:
                yield Setting(parameter, name, keys, value)
            else:
                yield from self.settings(value, f"{parameter}.", f"{name}.")

    def lacks(self, setting: Setting) -> str:
        """The message for a setting that has no place."""
        names = list(self._document.root.names())
        last = setting.name.rpartition(".")[2]
        if setting.parameter.endswith(f".{BRANCH_NAME}") and self._find(setting.name.rpartition(".")[0])[1]:
            hint = " Name the parameter after the key that holds the choice."
        elif elsewhere := [name for name in names if name.endswith(f".{last}") or name == last]:
            hint = " Did you mean " + " or ".join(f"'{name}'" for name in elsewhere[:3]) + "?"
        else:
            hint = did_you_mean(setting.name, names) or " Add it to the file, or give it a placeholder of its own."
        return f"{self.name} has no '{setting.name}'.{hint}"

    def text_with(self, params: Mapping[str, Any]) -> str:
        """The file's text, with those of the parameters that it has."""
        settings = [setting for setting in self.settings(params) if setting.keys]
        for first, second in combinations(settings, 2):
            if all(a == b for a, b in zip(first.keys, second.keys, strict=False)):
                raise InputError(
                    f"'{first.parameter}' and '{second.parameter}' would both set {first.name} in {self.name}. "
                    "Remove one."
                )
        document = self._without_aliases_to(frozenset(setting.keys for setting in settings))
        return replaced(document.text, (self._edit(document.root.at(one.keys), one) for one in settings))

    def _branch_settings(self, parameter: str, name: str, branch: Mapping[Any, Any]) -> Iterator[Setting]:
        """A file has `optimizer: {name: sgd, momentum: 0.9}`, or else `optimizer: sgd` with `momentum` beside it."""
        found = self._find(name)[1]
        if found and found.is_mapping:
            name += f".{BRANCH_NAME}" if BRANCH_NAME in (found.children or {}) else ".name"
        yield Setting(f"{parameter}.{BRANCH_NAME}", name, self._find(name)[0], branch[BRANCH_NAME])
        yield from self.settings(own_parameters(branch), f"{parameter}.", name[: name.rfind(".") + 1])

    def _find(self, name: str) -> tuple[tuple[str, ...], Value | None]:
        found = list(self._document.root.find(name))
        if len(found) > 1:
            raise InputError(f"{self.name} has '{name}' twice: as one key with a dot, and as nested keys. Remove one.")
        return found[0] if found else ((), None)

    def _without_aliases_to(self, places: frozenset[tuple[str, ...]]) -> Document:
        """A YAML anchor shares a value between keys, and only the parameter's own key is to change."""
        if places not in self._unshared:
            document = self._document
            while plainer := yaml_text.unshared(document, list(map(document.root.at, places)), self.name):
                document = plainer
            self._unshared[places] = document
        return self._unshared[places]

    def _edit(self, old: Value, setting: Setting) -> tuple[int, int, str]:
        try:
            if not old.is_in_one_piece:
                raise InputError("it is a table there. Name the keys in it.")
            text = self._format.written(setting.value)
        except InputError as error:
            raise InputError(f"cannot set '{setting.name}' in {self.name}: {error.message}") from None
        # A tag such as !!python/tuple says what the script expects of a list. On a scalar it belongs to the old text.
        tag = old.tag if old.is_list and isinstance(setting.value, list | tuple) else ""
        return old.start, old.end, old.lead + tag + text
