"""Finds the values in a TOML file, and writes new ones. tomllib checks the file, but does not tell where they stand."""

import json
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from trialyard.errors import InputError
from trialyard.spec.configs.values import Document, Value, float_text
from trialyard.spec.literals import key_text

_STRING = r'"(?:[^"\\]|\\.)*"' + r"|'[^']*'"
_LONG_STRING = r'"""(?:[^\\]|\\.)*?"{3,5}' + r"|'''.*?'{3,5}"
_SCALAR = re.compile(rf"{_LONG_STRING}|{_STRING}|[\w:.+-]+(?: \d[\w:.+-]*)?", re.DOTALL)  # a date may have a space
_KEY = re.compile(rf"((?:{_STRING}|[\w.\- \t])+)=[ \t]*")
_HEADER = re.compile(rf"(\[\[?)((?:{_STRING}|[^\]])+)\]\]?")
_BETWEEN = re.compile(r"(?:[\s,]+|#.*)*")


def parse(text: str, file: str) -> Document:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file}: not valid TOML: {error}.") from None
    root = table = _spread()
    at = _match(_BETWEEN, text, 0).end()
    while at < len(text):
        if header := _HEADER.match(text, at):
            table, at = _open_table(root, _keys(header[2]), is_item=header[1] == "[["), header.end()
        else:
            at = _read_pair(table, text, at)
        at = _match(_BETWEEN, text, at).end()
    return Document(text, root)


def written(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{written(key_text(key))} = {written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(written, value)) + "]"
    if value is None:
        raise InputError("TOML has no null. Use another value for it.")
    if isinstance(value, float):
        return float_text(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _read_pair(table: Value, text: str, at: int) -> int:
    key = _match(_KEY, text, at)
    *outer, last = _keys(key[1])
    value = _children(_open_table(table, outer))[last] = _value(text, key.end())
    return value.end


def _value(text: str, start: int) -> Value:
    if text[start] not in "[{":
        return Value(start, _match(_SCALAR, text, start).end())
    value = Value(start, start + 1, {}, is_list=text[start] == "[")
    while text[at := _match(_BETWEEN, text, value.end).end()] not in "]}":
        value.end = _append(value, _value(text, at)).end if value.is_list else _read_pair(value, text, at)
    value.end = at + 1
    return value


def _open_table(table: Value, keys: list[str], is_item: bool = False) -> Value:
    """The table below these keys, which is made if it is new. With `is_item`, it is the next one in an array."""
    for depth, key in enumerate(keys, 1):
        table = _children(table).setdefault(key, _spread())
        if is_item and depth == len(keys):
            table.is_list = True
            table = _append(table, _spread())
        elif table.is_list:
            table = next(reversed(_children(table).values()))
    return table


def _keys(dotted: str) -> list[str]:
    keys, nested = [], tomllib.loads(f"{dotted} = 0")
    while isinstance(nested, dict):
        ((key, nested),) = nested.items()
        keys.append(key)
    return keys


def _spread() -> Value:
    return Value(0, 0, {}, is_in_one_piece=False)


def _append(array: Value, item: Value) -> Value:
    _children(array)[str(len(_children(array)))] = item
    return item


def _children(value: Value) -> dict[str, Value]:
    assert value.children is not None
    return value.children


def _match(pattern: re.Pattern[str], text: str, at: int) -> re.Match[str]:
    match = pattern.match(text, at)
    assert match, "tomllib has accepted the text"
    return match
