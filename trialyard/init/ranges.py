"""Proposes the values to search around an option's default. Every range holds the default."""

import math
import re
from typing import Any

from trialyard.init import option_words as words
from trialyard.init.option_words import has
from trialyard.runner.observer.option import Option, spaced

Range = dict[str, Any]  # As in a search space: {"_type": ..., "_value": [...]}.

_DEPTHS = [4, 8, 16]  # For trees whose depth has no limit by default.
_NUMBER_LIST = re.compile(r"(?P<open>[\[(]?)(?P<numbers>\d+(?:(?P<separator>, ?| |-|x)\d+)*)(?P<close>[\])]?)")


def around(option: Option, name: str) -> Range | None:
    """`name` is the option's name in words. None if the default tells too little about what else would work."""
    value = option.value
    if option.is_flag:
        return _choice([False, True])
    if option.choices:
        usable = [one for one in option.choices if one == value or not has(words.DEVICE_IN_CHOICE, spaced(str(one)))]
        return _choice(usable if value in usable else [value, *usable])
    if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        found = _of_fraction(value, name) if isinstance(value, float) else _of_whole_number(value, name)
        return found and _within_limits(found, option)
    if has(f"{words.WIDTH}|{words.DEPTH}", name):
        return _of_layer_sizes(value, name)
    return None


def divisible_by(heads: int, found: Range, default: Any) -> Range | None:
    """Leaves out the widths that attention could not split among its heads, if the default is one that it can."""
    if found["_type"] != "choice" or not isinstance(default, int) or default % heads:
        return found
    return _choice([width for width in found["_value"] if width % heads == 0])


def _of_fraction(value: float, name: str) -> Range | None:
    if has(words.WEIGHT_DECAY, name) and value == 0:
        return _choice([0.0, 1e-5, 1e-4, 1e-3, 1e-2, 0.1])
    if has("l1(?! ratio)|reg|regulari[sz]ation", name) and value == 0:
        return _choice([0.0, 1e-3, 1e-2, 0.1, 1.0])
    if has(words.DROPOUT, name) and 0 <= value < 1:
        return _range("uniform", 0.0, max(0.5, min(value + 0.2, (1 + value) / 2)))
    if has(words.MOMENTUM, name) and 0 <= value < 0.99:
        return _range("uniform", 0.5 if value >= 0.7 else 0.0, 0.99)
    if has(f"{words.WARMUP}|smoothing", name) and 0 <= value < 1:
        return _range("uniform", 0.0, max(0.2, min(2 * value, 1.0)))
    if value <= 0:
        return None
    if has(f"{words.LEARNING_RATE}|{words.WEIGHT_DECAY}", name):
        return _range("loguniform", value / 10, value * 10 if value >= 1 else min(value * 10, 1.0))
    if has(words.PENALTY, name) and not 0.1 < value < 1:
        return _range("loguniform", value / 100, value * 100 if value >= 1 else min(value * 100, 1.0))
    return _of_unknown_fraction(value, name)


def _of_unknown_fraction(value: float, name: str) -> Range | None:
    """A default below 1 may be a probability or a decay, so its range stays below 1."""
    if value <= 1e-6:  # Such as the epsilon that guards a division.
        return None
    if value < 0.1:
        return _range("loguniform", value / 10, value * 10)
    if value < 0.9:
        return _range("uniform", value / 2, min(2 * value, (1 + value) / 2))
    if value < 1:
        return _range("uniform", max(0.5, 1 - 5 * (1 - value)), 1 - (1 - value) / 5, digits=8)
    if value == 1 and has("sub ?sample|colsample|fraction|frac|ratio|prob|p|rate|decay|discount", name):
        return _range("uniform", 0.5, 1.0)
    return _range("loguniform", value / 4, value * 4)


def _of_whole_number(value: int, name: str) -> Range | None:
    if has(f"{words.LEARNING_RATE}|{words.WEIGHT_DECAY}|{words.DROPOUT}|{words.MOMENTUM}", name) and value == 0:
        return _of_fraction(0.0, name)  # A config that says `dropout: 0` means a fraction.
    if value in (0, 1) and has("use|with|enable|no|is", name):
        return _choice([0, 1])
    if value <= 0:  # That often means "off" or "no limit".
        return _choice([value, *_DEPTHS]) if has("max depth", name) else None
    if value < 4 and has("channels|dim", name):  # So few are those of the data.
        return None
    if has(words.DEPTH, name) or has(words.COUNT, name):
        return _range("randint", max(min(value, 2) if has("split", name) else 1, value // 2), max(2 * value, 3) + 1)
    if value >= 8 or has(f"{words.BATCH_SIZE}|{words.WIDTH}", name):
        return _choice(sorted({max(value // 2, 1), value, 2 * value}))
    return _range("randint", 1, 2 * value + 1) if value > 1 else None  # A 1 may as well mean "on".


def _of_layer_sizes(value: Any, name: str) -> Range | None:
    """For [64, 64], or the same as text: narrower, wider and deeper."""
    if value is None:
        return _choice([None, *_DEPTHS]) if has("max depth", name) else None
    match = _NUMBER_LIST.fullmatch(value) if isinstance(value, str) else None
    sizes = [int(one) for one in re.findall(r"\d+", value)] if match else value
    if not isinstance(sizes, list) or not sizes or not all(type(size) is int and size >= 4 for size in sizes):
        return None
    options = [sizes, [size // 2 for size in sizes], [size * 2 for size in sizes]]
    if not match or match["separator"]:
        options.append([*sizes, sizes[-1]])
    if not match:
        return _choice(options)
    separator = match["separator"] or ""
    return _choice([match["open"] + separator.join(map(str, one)) + match["close"] for one in options])


def _within_limits(found: Range, option: Option) -> Range | None:
    """Cuts a range down to what the script's parser allows."""
    low = -math.inf if option.low is None else option.low
    high = math.inf if option.high is None else option.high
    if found["_type"] == "choice":
        return _choice([one for one in found["_value"] if low <= one <= high])
    first, last = found["_value"]
    first, last = max(first, low), min(last, high + 1 if found["_type"] == "randint" else high)
    return {**found, "_value": [first, last]} if last - first > (found["_type"] == "randint") else None


def _choice(options: list[Any]) -> Range | None:
    return {"_type": "choice", "_value": options} if len(options) > 1 else None


def _range(kind: str, low: float, high: float, digits: int = 3) -> Range:
    bounds = [bound if isinstance(bound, int) else float(f"{bound:.{digits}g}") for bound in (low, high)]
    return {"_type": kind, "_value": bounds}
