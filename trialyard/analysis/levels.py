"""Divides the history of a metric into levels: stretches of nights between which it has stepped up or down.

This is binary segmentation with a t-test, as in change-point detection. Values are on a log scale.
"""

from collections.abc import Iterator, Sequence

from scipy import special

_FALSE_SPLITS = 0.03  # A history that has only noise is split about this often.
# Noise seldom makes a step this large, and missing one would hide a slowdown. So it needs only the usual significance.
_LARGE_STEP, _FALSE_LARGE_STEPS = 0.15, 0.025
_MOST_ON_TRIAL = 2
_LEAST_VARIANCE = 0.01**2  # Nights are taken to vary by this much, however alike they happen to be.

Level = list[int]  # Positions in the history.


def find(means: Sequence[float], guess: float, weight: float) -> list[Level]:
    """Takes the mean of each night. A single night that stands out is a level of its own.

    A few nights say little of their own noise, so a `guess` of their variance counts as much as `weight` nights.
    """
    found = levels = [list(range(len(means)))]
    squares, variance, unproved = squares_of(means), 0.0, 0
    # One step may hide another, as both ends of a slow week do. So a split that is not significant is kept on trial.
    while unproved <= _MOST_ON_TRIAL and len(levels) < len(means):
        gain, level, part = max(_splits(means, levels))
        rest = [night for night in level if night not in part]
        levels = [*(other for other in levels if other is not level), part, rest]
        # The split is tested against the noise that remains after it. Each split on trial multiplies the chances.
        squares, df = squares - gain, len(means) - len(levels) + weight
        remaining = max(_LEAST_VARIANCE, (squares + guess * weight) / df)
        unproved += 1
        chance = _FALSE_SPLITS / 2 / len(means) ** unproved
        is_large = abs(_mean(means, part) - _mean(means, rest)) > _LARGE_STEP
        if is_large and unproved == 1 and min(len(part), len(rest)) > 1:
            chance = _FALSE_LARGE_STEPS
        if gain / remaining > special.stdtrit(df, chance) ** 2:
            found, variance, unproved = levels, remaining, 0
    return _joined(means, found, variance)


def _joined(means: Sequence[float], levels: Sequence[Level], variance: float) -> list[Level]:
    """Levels within two standard errors of each other are one, such as those before and after a slow week."""
    lowest, *rest = sorted(levels, key=lambda level: _mean(means, level))
    joined = [lowest]
    for level in rest:
        last = joined[-1]
        if (_mean(means, level) - _mean(means, last)) ** 2 < 4 * variance * (1 / len(level) + 1 / len(last)):
            joined[-1] = sorted(last + level)
        else:
            joined.append(level)
    return joined


def _splits(means: Sequence[float], levels: Sequence[Level]) -> Iterator[tuple[float, Level, Level]]:
    """Each way to take a part out of a level, after how much that would lower the sum of squares."""
    for level in levels:
        size, mean = len(level), _mean(means, level)
        total = 0.0
        for count, night in enumerate(level if size > 1 else [], 1):
            offset = means[night] - mean
            total += offset
            yield offset**2 * size / (size - 1), level, [night]
            if count < size:
                yield total**2 * size / (count * (size - count)), level, level[:count]


def _mean(means: Sequence[float], level: Level) -> float:
    return sum(means[night] for night in level) / len(level)


def squares_of(values: Sequence[float]) -> float:
    """The sum of the squared distances from their mean."""
    mean = sum(values) / len(values)
    return sum((value - mean) ** 2 for value in values)
