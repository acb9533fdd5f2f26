"""Turns what a trial wrote into the values of metrics, which are floats or text."""

from __future__ import annotations

import json
import math
from typing import Any, Dict, Union

Value = Union[float, str]
Values = Dict[str, Value]


def flat(raw: dict[str, Any], prefix: str = "") -> Values:
    """Nested mappings get dotted names, and nulls are left out."""
    values: Values = {}
    for key, value in raw.items():
        value, name = unwrap_nni_value(value), prefix + key
        if isinstance(value, dict) and len(name) < 200:
            values.update(flat(value, f"{name}."))
        elif value is not None:
            values[name] = _as_text(value) if name.startswith("dimensions.") else as_value(value)
    return values


def as_value(raw: Any) -> Value:
    try:
        return float(raw)
    except (TypeError, ValueError, OverflowError):
        return _as_text(raw)


def as_step(raw: Any) -> float | None:
    """None if it is not a number that the store can hold."""
    number = as_value(raw)
    if isinstance(number, str) or not math.isfinite(number) or abs(number) > 2**53:
        return None
    return int(number) if number.is_integer() else number


def json_object(text: str) -> dict[str, Any]:
    """Empty unless the whole text is a JSON object."""
    try:
        record = json.loads(text) if text.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return {}
    return dict(record)


def unwrap_nni_value(value: Any) -> Any:
    """Unwraps the arrays and decimals of NNI's JSON, and never its pickles."""
    if isinstance(value, dict) and ("__ndarray__" in value or "__decimal__" in value):
        value = value.get("__ndarray__", value.get("__decimal__"))
        while isinstance(value, list) and len(value) == 1:
            value = value[0]
    return value


def _as_text(raw: Any) -> str:
    return raw if isinstance(raw, str) else json.dumps(raw)
