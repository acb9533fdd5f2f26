"""Finds the values in a JSON file, and writes new ones. Comments and trailing commas are left for the script."""

import json
import re
from collections.abc import Mapping
from typing import Any

from trialyard.errors import InputError
from trialyard.spec.configs.values import Document, Value, float_text
from trialyard.spec.literals import key_text

_BLANK = re.compile(r"(?:\s+|(?://|#)[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_DECODER = json.JSONDecoder()


def parse(text: str, file: str) -> Document:
    try:
        root = _value(text, _after_blanks(text, 0))
        if (end := _after_blanks(text, root.end)) < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
    except json.JSONDecodeError as error:
        raise InputError(f"{file}:{error.lineno}: not valid JSON: {error.msg}.") from None
    return Document(text, root)


def written(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{written(key_text(key))}: {written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(written, value)) + "]"
    return float_text(value) if isinstance(value, float) else json.dumps(value)


def _value(text: str, start: int) -> Value:
    closing = {"{": "}", "[": "]"}.get(text[start : start + 1])
    if closing is None:
        return Value(start, _DECODER.raw_decode(text, start)[1])
    children: dict[str, Value] = {}
    at = _after_blanks(text, start + 1)
    while not text.startswith(closing, at):
        key = str(len(children))
        if closing == "}":
            _after('"', text, at)
            key, at = _DECODER.raw_decode(text, at)
            at = _after(":", text, at)
        children[key] = _value(text, at)
        at = _after_blanks(text, children[key].end)
        if not text.startswith(closing, at):
            at = _after(",", text, at)
    return Value(start, at + 1, children, is_list=closing == "]")


def _after(sign: str, text: str, at: int) -> int:
    at = _after_blanks(text, at)
    if not text.startswith(sign, at):
        raise json.JSONDecodeError(f"Expecting '{sign}'", text, at)
    return _after_blanks(text, at + 1)


def _after_blanks(text: str, at: int) -> int:
    blanks = _BLANK.match(text, at)
    return blanks.end() if blanks else at
