"""The numeric parameter types: what makes their `_value` valid, and which numbers they can give."""

import bisect
import math
import sys
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from statistics import NormalDist
from typing import Any

from trialyard.errors import InputError, Key

# Type -> the meaning of each entry of `_value`. Those before `stepped` are NNI's.
ARGUMENTS = {
    "randint": ("low", "high"),
    "uniform": ("low", "high"),
    "quniform": ("low", "high", "step"),
    "loguniform": ("low", "high"),
    "qloguniform": ("low", "high", "step"),
    "normal": ("mean", "sigma"),
    "qnormal": ("mean", "sigma", "step"),
    "lognormal": ("mean", "sigma"),
    "qlognormal": ("mean", "sigma", "step"),
    "stepped": ("low", "high", "step"),
    # A distribution's quantiles, at equal steps of probability. Most of scipy's distributions are stored as these.
    "quantiles": ("low", "...", "high"),
    "intquantiles": ("low", "...", "high"),
}
MAX_EXPONENT = 700  # exp() of more overflows a float
MAX_SIZE = 1e307
_TOO_WIDE = "the range is too wide to draw from. Narrow it."


@dataclass(frozen=True)
class Range:
    """A numeric parameter. `low` and `high` are values it can take, or infinite for the normal types.

    `randint` and `stepped` are anchored: low, low + step, ... up to high, all equally likely. The q types
    round a continuous draw to a multiple of `step` and clip it. `mean` and `sigma` describe the logarithm
    where `log` is set. A range that has `quantiles` draws by interpolating between them.
    """

    type: str
    low: float
    high: float
    step: float | None = None
    mean: float | None = None
    sigma: float | None = None
    quantiles: tuple[float, ...] = ()

    @cached_property
    def log(self) -> bool:
        return "log" in self.type

    @cached_property
    def anchored(self) -> bool:
        return self.type in ("randint", "stepped")

    @cached_property
    def integer(self) -> bool:
        if self.step is None:
            return False
        return all(math.isinf(x) or x == int(x) for x in (self.low, self.high, self.step))

    def snap(self, x: float) -> float:
        """The value that a draw of `x` gives: on the step, within the bounds, and an int if whole."""
        if self.step is None:
            return float(min(max(x, self.low), self.high))
        if isinstance(x, int) and self.step == 1 and self.integer:  # exact beyond 2**53 too
            return int(min(max(x, self.low), self.high))
        return self._at(round((x - self._origin) / self.step))

    @cached_property
    def size(self) -> int | None:
        """How many values there are, or None if there is no end to them."""
        if self.low == self.high:
            return 1
        if self.step is None or math.isinf(self.high):
            return None
        first, last = self._indices
        return last - first + 1

    def nth(self, n: int) -> float:
        """The n-th smallest value, for 0 <= n < size."""
        return self.snap(self.low) if self.step is None else self._at(self._indices[0] + n)

    def quantile(self, share: float) -> float:
        """The value with that share of random draws below it."""
        if self.mean is not None and self.sigma is not None:
            x = NormalDist(self.mean, self.sigma).inv_cdf(min(max(share, 1e-15), 1 - 1e-15))
            return self.snap(math.exp(x) if self.log else x)
        if self.quantiles:
            place = share * (len(self.quantiles) - 1)
            index = min(int(place), len(self.quantiles) - 2)
            below, above = self.quantiles[index : index + 2]
            return self.snap(below + (place - index) * (above - below))
        if self.anchored and self.size:
            return self.nth(min(int(share * self.size), self.size - 1))
        if self.log:
            return self.snap(math.exp((1 - share) * math.log(self.low) + share * math.log(self.high)))
        return self.snap(self.low + share * (self.high - self.low))

    def share(self, value: float) -> float:
        """The reverse of `quantile`, for a range that has `quantiles`."""
        steps = len(self.quantiles) - 1
        index = min(max(bisect.bisect_right(self.quantiles, value) - 1, 0), steps - 1)
        below, above = self.quantiles[index : index + 2]
        within = (value - below) / (above - below) if above > below else 0
        return (index + min(max(within, 0), 1)) / steps

    def holds(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= sys.float_info.max:
            return False
        if self.step is None:
            return self.low <= value <= self.high
        return math.isfinite(value / self.step) and math.isclose(self.snap(value), value, rel_tol=1e-12)

    @property
    def _origin(self) -> float:
        return self.low if self.anchored else 0

    @cached_property
    def _indices(self) -> tuple[int, int]:
        """The first and last multiple of the step that draws round to, other than by an exact tie at a bound."""
        step = _exact(self.step or 1)
        low, high = ((_exact(x) - _exact(self._origin)) / step for x in (self.low, self.high))
        first = math.floor(low + Decimal("0.5"))
        return first, max(first, math.ceil(high - Decimal("0.5")))

    def _at(self, index: int) -> float:
        if self.integer:
            return int(min(max(int(self._origin) + index * int(self.step or 1), self.low), self.high))
        # In decimal, so that 3 steps of 0.1 are 0.3.
        value = float(_exact(self._origin) + index * _exact(self.step or 1))
        return float(min(max(value, self.low), self.high))


def parse_range(kind: str, raw: Any, key: Key) -> Range:
    if "quantiles" in kind:
        return _tabulated(kind, raw, key)
    names = ARGUMENTS[kind]
    if kind == "randint" and isinstance(raw, list | tuple) and len(raw) == 1:
        raw = [0, raw[0]]  # early NNI's form
    if not isinstance(raw, list | tuple) or len(raw) != len(names):
        raise InputError(f"{kind} takes [{', '.join(names)}], not {raw!r:.60}.", key)
    a, b, *rest = (_number(x, (*key, i)) for i, x in enumerate(raw))
    step = rest[0] if rest else None
    if step is not None and step <= 0:
        raise InputError(f"the step must be above 0, not {step}.", key)
    if "normal" in kind:
        return _normal(kind, a, b, step, key)
    if a > b:
        raise InputError(f"the low bound {a} is above the high bound {b}. Swap them.", key)
    if not all(math.isfinite(x / (step or 1)) for x in (a, b, float(b) - float(a))):
        raise InputError(_TOO_WIDE, key)
    if "log" in kind and a <= 0:
        raise InputError(f"{kind} needs bounds above 0. Give the values (1e-5), not exponents (-5).", key)
    if kind == "randint":
        if a != int(a) or b != int(b):
            raise InputError("randint takes whole numbers. For fractions use uniform or quniform.", key)
        if a == b:
            raise InputError(f"randint excludes its high bound, so this is empty. Use [{a}, {b + 1}].", key)
        return Range(kind, int(a), int(b) - 1, 1)
    if kind == "stepped" and step is not None:
        if all(isinstance(x, int) for x in (a, b, step)):  # exact beyond 2**53 too
            return Range(kind, a, b - (b - a) % step, step)
        steps = math.floor((_exact(b) - _exact(a)) / _exact(step))
        b = float(_exact(a) + steps * _exact(step))
    return Range(kind, a, b, step)


def _tabulated(kind: str, raw: Any, key: Key) -> Range:
    values = [_number(x, (*key, i)) for i, x in enumerate(raw)] if isinstance(raw, list | tuple) else []
    if len(values) < 2 or values != sorted(values):
        raise InputError(f"{kind} takes two or more numbers in rising order, not {raw!r:.60}.", key)
    if not math.isfinite(float(values[-1]) - float(values[0])):
        raise InputError(_TOO_WIDE, key)
    if kind == "intquantiles":
        return Range(kind, round(values[0]), round(values[-1]), 1, quantiles=tuple(values))
    return Range(kind, values[0], values[-1], quantiles=tuple(values))


def _normal(kind: str, mean: float, sigma: float, step: float | None, key: Key) -> Range:
    if sigma <= 0:
        raise InputError(f"sigma must be above 0, not {sigma}.", key)
    if "log" in kind and abs(mean) + 8 * sigma > MAX_EXPONENT:
        raise InputError(f"{kind} takes the mean and sigma of the logarithm; these would overflow.", key)
    if not (abs(mean) + 8.0 * sigma) / min(step or 1, 1) < MAX_SIZE or (step and step > MAX_SIZE):
        raise InputError(_TOO_WIDE, key)
    if "log" in kind and step and mean + 8 * sigma - math.log(step) > MAX_EXPONENT:
        raise InputError(_TOO_WIDE, key)
    return Range(kind, 0 if "log" in kind else -math.inf, math.inf, step, mean, sigma)


def _number(raw: Any, key: Key) -> float:
    try:
        number = math.nan if isinstance(raw, bool) else float(raw)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"expected a finite number, such as 0.001 or 1e-3, not {raw!r:.60}.", key)
    if isinstance(raw, int):
        return raw
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _exact(x: float) -> Decimal:
    return Decimal(repr(x))
