"""How sure a mean of a few runs is, and a difference between two settings.

An interval is the wider of two. One is Student's, from the sample's own variance, which holds however unlike the
other candidates are. The other is from the variance that the candidates have together. It allows for having picked the
best of several, and for a small, skewed sample that happens to lie close together.

The ranking needs this, so it imports neither numpy nor scipy. benchmarks/confirm_errors.py measures its error rates.
"""

import functools
import math
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from trialyard.search.settings import mean, spread

MEAN_TAIL = 0.0125  # Half of the usual 2.5%, as noise is often skewed, and a race tends to end when a mean is off.
# A difference is looked at after every run. With a tail of this over the root of the count, all looks err under 5%.
DIFFERENCE_TAIL = 0.006
MAX_DEGREES = 100  # More degrees of freedom hardly change a quantile.
COARSE = 1000  # A metric is coarse if all its values are fractions with one denominator, up to this.


class Interval(NamedTuple):
    mean: float
    low: float  # Both ends are infinite with a single run.
    high: float


class Noise(NamedTuple):
    """The variance of a run, or of a difference between two, as several samples show it together."""

    variance: float
    degrees: int

    @classmethod
    def of(cls, samples: Iterable[Sequence[float]]) -> "Noise":
        parts = [(deviation**2, len(sample) - 1) for sample in samples if (deviation := spread(sample)) is not None]
        degrees = sum(count for _, count in parts)
        return cls(sum(variance * count for variance, count in parts) / max(degrees, 1), degrees)


def of_mean(sample: Sequence[float], noise: Noise, least_variance: float, candidates: int) -> Interval:
    return _interval(sample, noise, least_variance, MEAN_TAIL, max(candidates / 3, 1))


def of_difference(sample: Sequence[float], noise: Noise, least_variance: float, candidates: int) -> Interval:
    """It holds at whatever run the race ends. `sample` has a difference for each seed that both have run."""
    rivals = max(candidates - 1, 1)
    return _interval(sample, noise, least_variance, DIFFERENCE_TAIL / math.sqrt(len(sample)), rivals)


def _interval(sample: Sequence[float], noise: Noise, least_variance: float, tail: float, choices: float) -> Interval:
    centre, deviation = mean(sample), spread(sample)
    if deviation is None:
        return Interval(centre, -math.inf, math.inf)
    width = t_quantile(tail, len(sample) - 1) * max(deviation, math.sqrt(least_variance))
    if noise.degrees:
        width = max(width, t_quantile(tail / choices, noise.degrees) * math.sqrt(noise.variance))
    width /= math.sqrt(len(sample))
    return Interval(centre, centre - width, centre + width)


def coarse_step(values: Collection[float]) -> float | None:
    """The step in which a coarse metric moves, such as an accuracy over 50 examples. None for any other metric.

    It is 0 if all the values are the same.
    """
    # They may have been rounded for printing, or to a float32.
    digits = max((-int(Decimal(repr(value)).as_tuple().exponent) for value in values), default=0)
    rounding = 10.0 ** -max(digits, 1) / 2
    denominators: Sequence[int] = range(1, COARSE + 1)
    for value in set(values):
        tolerance = max(rounding, 1e-7 * min(abs(value), 100))
        denominators = [one for one in denominators if abs(math.remainder(value, 1 / one)) <= tolerance]
        if not denominators:
            return None
    numerators = [round(value * denominators[0]) for value in values]
    return math.gcd(*(numerator - numerators[0] for numerator in numerators)) / denominators[0]


@functools.cache
def t_quantile(tail: float, degrees: int) -> float:
    """The value that Student's t exceeds with the chance `tail`."""
    degrees = min(degrees, MAX_DEGREES)
    low, high = 0.0, math.pi / 2
    for _ in range(40):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_within(angle, degrees) < 1 - 2 * tail else (low, angle)
    return math.sqrt(degrees) * math.tan(high)


def _t_within(angle: float, degrees: int) -> float:
    """The chance that |t| is below sqrt(degrees) * tan(angle). It is a finite series in the angle's cosine."""
    is_odd, total = degrees % 2, 0.0
    term = math.cos(angle) if is_odd else 1.0
    for power in range(is_odd, degrees - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if is_odd else math.sin(angle) * total
