"""JSON as NNI's server, which is JavaScript, writes it."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from trialyard.analysis.readings import label

BASE = "/api/v1/nni"

Json = dict[str, Any]
_STRICT = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def dumps(data: Any) -> str:
    return _STRICT.encode(data)


def plain(data: Any) -> Any:
    """6.0 becomes 6. NaN and the infinities, which JSON lacks, become their names."""
    if isinstance(data, float):
        return label(data) if not math.isfinite(data) else int(data) if data.is_integer() and abs(data) < 1e15 else data
    if isinstance(data, dict):
        return {key: plain(value) for key, value in data.items()}
    return [plain(item) for item in data] if isinstance(data, list | tuple) else data


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def pieces(rows: Iterable[Json]) -> Iterator[str]:
    """One JSON list, of which only a part is in memory at a time."""
    rest, opening = iter(rows), "["
    while batch := list(islice(rest, 2000)):
        yield opening + dumps(batch)[1:-1]
        opening = ","
    yield "[]" if opening == "[" else "]"
