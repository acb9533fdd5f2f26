"""A parameter's range or list of numbers, made wider at one end without passing a natural limit.

What a script accepts is unknown, so this is careful: 0 and 1 are limits unless the range shows that they are not.
"""

import math
import re
from collections.abc import Sequence

from trialyard.spec.ranges import Range
from trialyard.spec.space import Choice, Dimension

MIN_VALUES = 3  # Of two values, the best is always at an end.
NEAR_ONE = 0.99  # A momentum or a decay gains nothing from getting closer to 1, and may stop learning.
FACTOR = 10  # A logarithmic range grows by this factor, and a bound on its way to 0 shrinks by it.
_FRACTION = re.compile(r"drop|momentum|beta|ratio|frac|prob|sample|smooth|discount|tau|ema")
_MAY_BE_ONE = re.compile(r"layer|depth|block|batch|head|leaf|accum")  # Other counts, such as of clusters, need two.
_PERCENT = re.compile(r"percent|pct")
_NO_SIZE = re.compile(r"seed|random.?state|fold")


def widened(dimension: Dimension, upwards: bool) -> tuple[list[float], float] | None:
    """Its new `_value`, and the value at the new end. None if it cannot be widened that way."""
    domain, name = dimension.domain, dimension.name.rpartition(".")[2].lower()
    if _NO_SIZE.search(name) or (domain.size or MIN_VALUES) < MIN_VALUES:
        return None
    if isinstance(domain, Choice):
        end = _next_option(name, sorted(domain.options), upwards)
        # It goes last, as a starting point that leaves the parameter out takes the first option.
        return None if end is None else ([*domain.options, end], end)
    end = None if domain.sigma or domain.quantiles else _next_bound(name, domain, upwards)
    if end is None:
        return None
    low, high = (domain.low, end) if upwards else (end, domain.high)
    if domain.type == "randint":
        return [low, high + 1], end
    return [low, high, *([domain.step] if domain.step else [])], end


def _next_bound(name: str, domain: Range, upwards: bool) -> float | None:
    low, high = domain.low, domain.high
    end, sign = (high, 1) if upwards else (low, -1)
    wish = end * min(FACTOR, high / low) ** sign if domain.log else end + sign * (high - low + (domain.step or 0)) / 2
    if domain.integer:
        new = _whole_within_limits(name, end, wish)
    else:
        new = _within_limits(name, end, wish, is_scale=domain.log and high / low >= FACTOR**2)
    if domain.step:  # It rounds towards the old end, so that no limit is passed.
        origin = end if domain.anchored else 0
        new = origin + sign * math.floor(sign * (new - origin) / domain.step + 1e-9) * domain.step
    new = round(new) if domain.integer else float(f"{new:.12g}" if domain.step else f"{new:.4g}")
    return new if sign * (new - end) > 0 and math.isfinite(new) else None


def _next_option(name: str, options: Sequence[float], upwards: bool) -> float | None:
    """Goes on as the options do: by their last ratio if the gaps between them grow, or else by their last gap."""
    end, inner = (options[-1], options[-2]) if upwards else (options[0], options[1])
    positive = [option for option in options if option > 0]
    grows = len(positive) >= MIN_VALUES and positive[-1] - positive[-2] > 1.5 * (positive[1] - positive[0])
    if end <= 0 and (len(positive) == len(options) - 1):  # 0 and -1 mean "off" or "no limit" there.
        return None
    wish = end * end / inner if grows and min(end, inner) > 0 else 2 * end - inner
    if all(isinstance(option, int) for option in options):
        # Only the very next one is sure to be odd, or divisible, as the others are.
        whole = round(wish)
        return whole if whole != end and _whole_within_limits(name, end, whole) == whole else None
    new = _within_limits(name, end, wish, is_scale=grows and positive[-1] / positive[0] >= FACTOR**2)
    new = float(f"{new:.4g}")
    return new if (new - end) * (end - inner) > 0 and math.isfinite(new) else None


def _whole_within_limits(name: str, end: float, wish: float) -> float:
    if wish > end:
        return min(wish, 0 if end <= 0 else 100 if _PERCENT.search(name) else math.inf)
    if end < -1:
        return wish
    return min(end, max(wish, 1 if _MAY_BE_ONE.search(name) else 2))


def _within_limits(name: str, end: float, wish: float, is_scale: bool) -> float:
    """A scale, such as a penalty that spans several powers of ten, may pass 1. A limit is only ever approached."""
    if end < 0:
        return -_within_limits(name, -end, -wish, is_scale)
    stops_at_one = not is_scale or bool(_FRACTION.search(name))
    if wish < end:
        floor = 1 if end >= 1 and stops_at_one else end / FACTOR
        return max(wish, floor)
    if end == 0 or (stops_at_one and NEAR_ONE <= end <= 1):
        return end
    if stops_at_one and end < 1:
        return min(wish, (1 + end) / 2, NEAR_ONE)
    return min(wish, 100) if _PERCENT.search(name) else wish
