"""`{number}` in the regex of a metrics source, which stands for a number in any form that programs print."""

from __future__ import annotations

import re

PLACEHOLDER = "{number}"
# Commas count only in front of a decimal point, where they cannot be anything but separators of thousands.
_WITH_COMMAS = r"\d{1,3}(?:,\d{3})+\.\d+"
NUMBER = rf"(?:[-+]?(?:{_WITH_COMMAS}|(?:\d+(?:\.\d+)?|\.\d+)(?:\.?[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)\b))"


def compiled(regex: str) -> re.Pattern[str]:
    return re.compile(regex.replace(PLACEHOLDER, NUMBER))


def without_commas(text: str) -> str:
    return text.replace(",", "") if "," in text and re.fullmatch(f"[-+]?{_WITH_COMMAS}", text) else text
