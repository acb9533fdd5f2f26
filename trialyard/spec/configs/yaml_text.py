"""Finds the values in a YAML file, and writes new ones. Nothing is constructed, so any tag may occur."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from trialyard.errors import InputError
from trialyard.spec.configs.values import Document, Value, float_text, replaced
from trialyard.spec.document import MAX_VALUES
from trialyard.spec.literals import as_text

# Other plain scalars cannot stand between brackets. They are all text, so quotes do not change them.
_PLAIN_ANYWHERE = re.compile(r"[\w.+~/<-][\w.+~/<: -]*")
_COLON = re.compile(r"\s*:")


@dataclass(eq=False)
class _YamlValue(Value):
    scalar: yaml.ScalarEvent | None = None
    parts: list["_YamlValue"] = field(default_factory=list)  # a list's items, or a mapping's keys and values in turn
    size: int = 1  # the number of values in it, with aliases expanded


def parse(text: str, file: str) -> Document:
    try:
        # The loader that is written in C counts positions in another way.
        events = list(yaml.parse(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{file}:{line}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{file}: holds a control character. Is this a text file?") from None
    reader = _Reader(text, file, iter(events))
    documents = [reader.value(next(reader.events))[0] for event in reader.events if _starts_a_document(event)]
    filled = [root for root in documents if root.children is not None]
    if len(filled) > 1:
        raise InputError(f"{file} has several YAML documents. Keep the one with the settings in a file of its own.")
    return Document(text, filled[0] if filled else Value(0, 0), reader.aliases)


def unshared(document: Document, changing: list[Value], file: str) -> Document | None:
    """Writes out the aliases that would change along with these values. Gives None if there are none."""
    edits = [
        (start, end, _on_one_line(target))
        for start, end, target in document.aliases
        if any(value.overlaps(target) for value in changing)
    ]
    return parse(replaced(document.text, edits), file) if edits else None


def written(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{written(key)}: {written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(written, value)) + "]"
    if isinstance(value, str):
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).rstrip("\n")
    return float_text(value) if isinstance(value, float) else as_text(value)


def _starts_a_document(event: yaml.Event) -> bool:
    return isinstance(event, yaml.DocumentStartEvent)


class _Reader:
    def __init__(self, text: str, file: str, events: Iterator[Any]) -> None:
        self.events = events
        self.aliases: list[tuple[int, int, Value]] = []
        self._text = text
        self._file = file
        self._anchors: dict[str, _YamlValue] = {}

    def value(self, event: Any, key_end: int | None = None) -> tuple[_YamlValue, int]:
        """The value that begins with this event, and where it ends. `key_end` is where its key ended."""
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"*{event.anchor} does not refer to a value that stands before it.")
            self.aliases.append((start, end, self._anchors[event.anchor]))
            return self._anchors[event.anchor], end
        value = _YamlValue(start, end, tag=_tag_text(event.tag))
        if isinstance(event, yaml.ScalarEvent):
            value.scalar = event
            value.end = start + len(self._text[start:end].rstrip(" \r\n"))
            value.lead = " " * (start == end)
        else:
            self._read_parts(value, event)
            # A block starts on a line of its own, where its replacement might not be indented enough.
            if not event.flow_style and key_end is not None and (colon := _COLON.match(self._text, key_end)):
                value.start, value.lead = colon.end(), " "
        if event.anchor:
            self._anchors[event.anchor] = value
        return value, value.end

    def _read_parts(self, value: _YamlValue, opening: Any) -> None:
        value.is_list = isinstance(opening, yaml.SequenceStartEvent)
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            follows_key = not value.is_list and len(value.parts) % 2 == 1
            part, value.end = self.value(event, value.end if follows_key else None)
            value.parts.append(part)
            value.size += part.size
        if opening.flow_style:
            value.end = max(value.end, event.end_mark.index)  # type: ignore[union-attr]
        if value.size > MAX_VALUES:
            raise self._error(opening, f"with its aliases expanded, this has over {MAX_VALUES:,} values.")
        value.children = {str(at): item for at, item in enumerate(value.parts)} if value.is_list else _by_key(value)

    def _error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self._file}:{event.start_mark.line + 1}: {message}")


def _by_key(mapping: _YamlValue) -> dict[str, Value]:
    """A mapping's own keys win over those that `<<` merges in, and of these the first."""
    own: dict[str, Value] = {}
    merged: dict[str, Value] = {}
    for key, value in zip(mapping.parts[::2], mapping.parts[1::2], strict=True):
        if key.scalar and key.scalar.value == "<<" and not key.scalar.style:
            for source in reversed(value.parts if value.is_list else [value]):
                merged |= source.children or {}
        elif key.scalar:
            own[key.scalar.value] = value
    return merged | own


def _on_one_line(value: Value) -> str:
    """Text that means what the value does, wherever it is put."""
    assert isinstance(value, _YamlValue)
    parts = list(map(_on_one_line, value.parts))
    if value.is_list:
        text = "[" + ", ".join(parts) + "]"
    elif value.scalar is None:
        text = "{" + ", ".join(f"{key}: {item}" for key, item in zip(parts[::2], parts[1::2], strict=True)) + "}"
    elif not value.scalar.style and _PLAIN_ANYWHERE.fullmatch(value.scalar.value):
        text = value.scalar.value
    elif value.scalar.style or value.scalar.value or value.tag:
        text = written(value.scalar.value)
    else:
        text = "null"
    return value.tag + text


def _tag_text(tag: str | None) -> str:
    if tag is None:
        return ""
    short = tag.replace("tag:yaml.org,2002:", "!!", 1)
    return f"{short} " if short.startswith("!") else f"!<{tag}> "
