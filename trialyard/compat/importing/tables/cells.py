"""Reads the text of a cell: numbers as people and spreadsheets write them, Python's values, and times."""

import ast
import contextlib
import json
import re
from datetime import datetime
from decimal import Decimal
from typing import Any

POINT, COMMA = ".", ","
MISSING = {"", "-", "--", "\u2013", "\u2014", "?", "n/a", "na", "#n/a", "<na>", "nat"}
NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)
_WORDS = {"true": True, "false": False, "null": None}
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _number_pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9][0-9]{{0,2}}(?:[{group} '\u2019][0-9]{{3}})+|[0-9]{{1,300}}"
    return re.compile(rf"([-+]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+))([eE][-+]?[0-9]{{1,3}})? ?(%)?")


_NUMBERS = {POINT: _number_pattern(POINT, COMMA), COMMA: _number_pattern(COMMA, POINT)}
_PLAIN_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\xa0": " ", "\u202f": " ", "\u2009": " "})
_PLAIN_SIGNS |= {
    0xFEE0 + code: chr(code) for code in range(0x21, 0x7F)
}  # The full-width forms of East Asian keyboards.


def number(text: str, mark: str) -> int | float | None:
    """What it is with that decimal mark, if it is a number. 93% is 0.93."""
    match = _NUMBERS[mark].fullmatch(text.translate(_PLAIN_SIGNS))
    if match is None:
        return None
    written, exponent, percent = match.groups()
    digits = re.sub(rf"[^-0-9{mark}]", "", written).replace(mark, POINT)
    if POINT not in digits and not exponent and not percent:
        return int(digits)
    return float(Decimal(digits + (exponent or "")).scaleb(-2) if percent else digits + (exponent or ""))


def may_be_number(text: str) -> bool:
    return number(text, POINT) is not None or number(text, COMMA) is not None


def plain_value(text: str) -> Any:
    """For a parameter that is no number: a truth value, None, a list, a tuple or a mapping, or else the text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if text == "None":  # In lower case it is usually an option's name, as in penalty="none".
        return None
    if text.startswith(("[", "(", "{")) and isinstance(value := literal(text), list | tuple | dict):
        with contextlib.suppress(TypeError, ValueError):
            json.dumps(value, allow_nan=False)
            return value
    return text


def literal(text: str) -> Any:
    """JSON, or what Python prints. It is None if the text is neither. No code is run."""
    without_numpy = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text)
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(SyntaxError, TypeError, ValueError, MemoryError, RecursionError):
            return parse(re.sub(r"(?<=: )-?(nan|inf)(?=[,}])", r'"\g<0>"', without_numpy))
    return None


def moment(text: str) -> float | None:
    """From ISO 8601, in local time unless it has a zone, or from the seconds since 1970."""
    if seconds := number(text, POINT):
        return float(seconds) if 1e8 < seconds < 1e10 else None
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(text.replace("/", "-")).timestamp()
    return None


def duration(text: str) -> float | None:
    """In seconds, from such as 75, 1.2min and 1h 5m."""
    if not re.fullmatch(r"(\d+(\.\d+)? ?(ms|s|min|m|h|d) ?)*(\d+(\.\d+)?)?", text) or not text:
        return None
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(r"([\d.]+) ?([a-z]*)", text))
