"""How far a metric has moved from its reference, and whether that is beyond noise.

A value is taken to be the true level, plus the noise of its night, plus the noise of its repeat. More repeats average
out only the last. All is on a log scale, so a variance is a relative one, and a time and its throughput get the same
answer.
"""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from scipy import special

from trialyard.analysis import levels
from trialyard.analysis.verdict import Night, Status

# The error rates of a verdict. All of a suite's metrics share the false alarms.
_FALSE_ALARMS, _MISSES = 0.02, 0.05
# The misses are of a slowdown this much larger than the least effect, so by default of one of 20%.
_LARGE = 0.15
_FALSE_ALARMS_ALONE = 0.01  # This is for a metric that would fail the night anyway, as open.
# A run is judged again after each round of repeats. If each look had the full rates, their errors would add up. So
# the looks that may end the repeats early have stricter ones (the rule of Haybittle and Peto).
_EARLY_FALSE_ALARMS, _EARLY_MISSES = 0.002, 0.02
# So often an unchanged run looks slower, or faster, and is measured again for that reason alone.
_LOOKS_SLOWER, _LOOKS_FASTER = 0.12, 0.01

ANCHOR_NIGHTS = 5
_NIGHT_NOISE = 0.02  # It is assumed until there is a history, and then counts as much as _GUESS_WEIGHT nights.
_LEAST_NIGHT_NOISE = 0.01
_GUESS_WEIGHT = 2
_GUESS_DF = 8  # Guesses are added to what is measured, or two values would allow for almost any noise.
_REFERENCE_ERROR = 0.025  # A reference whose mean is less sure than this goes further back.
_MOST_SHARED_DF = 20
_OUTLIER_SDS, _OUTLIER_MIN_SD = 4.5, 0.03


@dataclass(frozen=True)
class Series:
    """One metric of one run."""

    run: str
    values: Sequence[float]  # This experiment's repeats.
    history: Sequence[Night]  # The oldest comes first, and at least one is eligible.
    sign: int  # It is 1 if a rise is bad, -1 if a fall is, and 0 if that is not known.
    min_effect: float
    guessed_noise: float  # Of one repeat. It stands in until the noise is measured.
    must_be_sure: bool  # It stays open unless a slowdown is ruled out.


@dataclass(frozen=True)
class Estimate:
    """Changes are fractions of `before`."""

    status: Status
    in_doubt: bool  # More repeats are called for.
    suspect: bool
    before: float
    after: float
    change: float
    low: float  # Of the 95% interval.
    high: float
    limit: float  # A change for the worse counts beyond this.
    noise: str  # What the noise was measured by.
    outliers: int
    reference: list[Night]
    anchor: list[Night]
    slow_nights: list[Night]  # The latest nights, as far back as they were as slow as this one.


class Variance(NamedTuple):
    value: float
    df: float  # Its degrees of freedom say how well it is known.


class Mean(NamedTuple):
    value: float
    variance: float


class Noise(NamedTuple):
    """The two variances."""

    night: float
    repeat: float
    df: float

    def mean(self, nights: Sequence[Sequence[float]]) -> Mean:
        """A night with more repeats is surer, and weighs more."""
        weights = [1 / (self.night + self.repeat / len(values)) for values in nights]
        return Mean(statistics.fmean(list(map(statistics.fmean, nights)), weights), 1 / sum(weights))

    def margin(self, first: Mean, second: Mean, chance: float) -> float:
        """By noise alone, one mean exceeds the other by this much with that chance."""
        return float(special.stdtrit(self.df, 1 - chance)) * math.sqrt(first.variance + second.variance)


def estimate(series: Sequence[Series], count: int) -> list[Estimate]:
    """Sets each against the last `count` nights of its level.

    Give all of a suite at once: its series lend each other their noise, and share the false alarms.
    """
    metrics = [_Metric(one) for one in series]
    of_repeats = _shared(metrics, [metric.of_repeats for metric in metrics])
    for metric, repeats in zip(metrics, of_repeats, strict=True):
        metric.find_levels(repeats)
    of_nights = _shared(metrics, [metric.of_nights for metric in metrics])
    # A time and the throughput that follows from it move as one, and are one test.
    distinct = {(one.series.run, round(abs(one.now[0] - one.nights[-1][0]), 4)) for one in metrics}
    tests_in_run = Counter(run for run, _ in distinct)
    return [
        metric.estimate(metric.noise(repeats, nights), count, len(distinct), tests_in_run[metric.series.run])
        for metric, repeats, nights in zip(metrics, of_repeats, of_nights, strict=True)
    ]


class _Test(NamedTuple):
    """Decides on one metric. Its four shifts are on the log scale, and a positive one is for the worse."""

    series: Series
    noise: Noise
    before: Mean
    after: Mean
    worse: float  # It has moved by this much.
    least: float  # A smaller shift is no regression.
    large: float  # This one has to be ruled out.
    known: float  # The latest nights had regressed by this much, or it is 0.

    def threshold(self, tests: int) -> float:
        """A shift beyond this is a regression."""
        chance = _FALSE_ALARMS / tests
        if self.series.must_be_sure and not self._rules_out(self.large, _MISSES):
            chance = max(chance, _FALSE_ALARMS_ALONE)
        # A known regression needs no new proof. It ends when the result is nearer to the reference than to it.
        return min(self._limit(chance), max(self.least, self.known / 2) if self.known else math.inf)

    def status(self, threshold: float) -> Status:
        if self.worse > threshold:
            return Status.REGRESSED if self.series.sign else Status.CHANGED
        if not self._rules_out(self.large, _MISSES):
            return Status.OPEN if self.series.must_be_sure else Status.UNJUDGED
        return Status.IMPROVED if -self.worse > threshold else Status.STEADY

    def is_in_doubt(self, tests: int, tests_in_run: int) -> bool:
        count = len(self.series.values)
        if count > 1 and self.worse > self._limit(_EARLY_FALSE_ALARMS / tests):
            return False
        # Six repeats show their noise well enough to tell when more of them would hardly narrow the interval.
        if count >= 6 and self.noise.repeat / count <= 0.1 * (self.noise.night + self.before.variance):
            return False
        return (
            self.worse > self._limit(_LOOKS_SLOWER / tests_in_run)
            or (self.series.must_be_sure and not self._rules_out(self.large, _EARLY_MISSES))
            or (self.known > 0 and not self._rules_out(self.known, _MISSES))
            or (count == 1 and -self.worse > self._limit(_LOOKS_FASTER / tests_in_run))
        )

    def _limit(self, chance: float) -> float:
        return max(self.least, self.noise.margin(self.before, self.after, chance))

    def _rules_out(self, slowdown: float, chance: float) -> bool:
        return self.worse + self.noise.margin(self.before, self.after, chance) < slowdown


class _Metric:
    """A series on the scale where it is tested. With a value of 0 or less, that is a plain multiple of its size."""

    def __init__(self, series: Series) -> None:
        self.series = series
        old = [value for night in series.history for value in night.values]
        self._is_log = min(*old, *series.values) > 0
        self._size = max(map(abs, old)) or max(map(abs, series.values)) or 1.0
        self.now = self._scaled(series.values)
        self.nights = [self._scaled(night.values) for night in series.history]
        self._means = list(map(statistics.fmean, self.nights))
        # This share of the repeats' variance is left in the mean of a typical night.
        self._repeat_share = statistics.fmean(1 / len(values) for values in self.nights)
        self.of_repeats = _pooled([self.now, *self.nights])
        self._levels: list[levels.Level] = []
        self.of_nights = Variance(0.0, 0)

    def find_levels(self, of_repeats: Variance) -> None:
        """The more of the nights' noise their repeats explain, the better it is known beforehand."""
        explained = of_repeats.value * self._repeat_share
        guess = explained + _guess_of_night(of_repeats)
        self._levels = levels.find(
            self._means, guess, 3 + min(of_repeats.df, _MOST_SHARED_DF) * (explained / guess) ** 2
        )
        # Each night is set against the next, or a slow creep would be taken for noise. Nor is a known regression noise.
        history = self.series.history
        neighbours = (pair for level in self._levels for pair in pairwise(level))
        alike = (pair for pair in neighbours if len({not history[night].regressed_since for night in pair}) == 1)
        self.of_nights = _pooled([[self._means[night] for night in pair] for pair in alike])

    def noise(self, of_repeats: Variance, of_nights: Variance) -> Noise:
        """The noise of a night is what the nights of one level differ by beyond their repeats."""
        if of_repeats.df:
            repeat = of_repeats.value
        else:
            guess = self.series.guessed_noise**2
            repeat = (guess + of_nights.df * of_nights.value) / (1 + of_nights.df)
        excess, weight = max(0.0, of_nights.value - repeat * self._repeat_share), self.of_nights.df
        night = (_GUESS_WEIGHT * _guess_of_night(of_repeats) + weight * excess) / (_GUESS_WEIGHT + weight)
        return Noise(max(night, _LEAST_NIGHT_NOISE**2), repeat, _GUESS_DF + max(of_repeats.df, of_nights.df))

    def estimate(self, noise: Noise, count: int, tests: int, tests_in_run: int) -> Estimate:
        series, level = self.series, self._best_level()
        reference = self._reference(noise, level, count)
        before, after = self._mean(noise, reference), noise.mean([self.now])
        shift = after.value - before.value
        sign = series.sign or (1 if shift > 0 else -1)
        test = _Test(
            series,
            noise,
            before,
            after,
            worse=sign * shift,
            least=self._shift_of(sign * series.min_effect, before),
            large=self._shift_of(series.min_effect + _LARGE, before),
            known=self._known_regression(noise, before, level, _FALSE_ALARMS / tests),
        )
        threshold = test.threshold(tests)
        status = test.status(threshold)
        margin = noise.margin(before, after, 0.025)
        measured_by = {"history": self.of_nights.df, "repeats": self.of_repeats.df}
        return Estimate(
            status=status,
            in_doubt=test.is_in_doubt(tests, tests_in_run),
            suspect=test.worse > threshold or (status is Status.OPEN and test.worse > test.large / 2),
            before=self._plain(before.value),
            after=self._plain(after.value),
            change=self._change(shift, before),
            low=self._change(shift - margin, before),
            high=self._change(shift + margin, before),
            limit=self._change(sign * threshold, before),
            noise="+".join(name for name, df in measured_by.items() if df) or "assumed",
            outliers=len(series.values) - len(self.now),
            reference=[series.history[night] for night in reference],
            anchor=[series.history[night] for night in level[:ANCHOR_NIGHTS]],
            slow_nights=self._slow_nights(before.value + shift / 2, sign, reference),
        )

    def _best_level(self) -> levels.Level:
        """The eligible nights of the best level that the metric has held, or of the latest if no way is better.

        So a gain has to be kept, and small losses add up. One night alone may have been lucky, and is no level. The
        exception is the first night, if the next was judged by it.
        """
        history = self.series.history
        eligible = [[night for night in level if history[night].eligible] for level in self._levels]
        first = min(night for nights in eligible for night in nights)
        first_counts = first + 1 == len(history) or history[first + 1].judged
        held = [
            nights
            for nights, level in zip(eligible, self._levels, strict=True)
            if nights and (len(level) > 1 or (nights == [first] and first_counts))
        ]

        def badness(nights: levels.Level) -> tuple[float, int]:
            return self.series.sign * statistics.fmean(self._means[night] for night in nights), -nights[-1]

        return min(held or filter(None, eligible), key=badness)

    def _reference(self, noise: Noise, level: levels.Level, count: int) -> levels.Level:
        """The level's last nights. If they are worse than its first, a creep may have begun, and those count."""
        while count < len(level) and self._mean(noise, level[-count:]).variance > _REFERENCE_ERROR**2:
            count += 1
        first, last = self._mean(noise, level[:ANCHOR_NIGHTS]), self._mean(noise, level[-count:])
        has_crept = self.series.sign * (last.value - first.value) > noise.margin(first, last, 0.05)
        return level[:ANCHOR_NIGHTS] if has_crept else level[-count:]

    def _known_regression(self, noise: Noise, before: Mean, level: levels.Level, chance: float) -> float:
        """How much worse the latest nights are, if their verdicts or their results together say so. Otherwise 0."""
        history, sign = self.series.history, self.series.sign
        later = range(level[-1] + 1, len(history))
        if regressed := [night for night in later if history[night].regressed_since]:
            return max(0.0, sign * (self._mean(noise, regressed).value - before.value))
        latest = max(self._levels, key=max)
        mean = self._mean(noise, latest)
        worse = sign * (mean.value - before.value)
        is_sure = worse > max(noise.margin(before, mean, chance), self._shift_of(sign * self.series.min_effect, before))
        return worse if is_sure and len(latest) > 1 else 0.0

    def _slow_nights(self, halfway: float, sign: int, reference: levels.Level) -> list[Night]:
        history, first = self.series.history, len(self.nights)
        while first - 1 > reference[-1] and (
            history[first - 1].regressed_since or sign * (self._means[first - 1] - halfway) > 0
        ):
            first -= 1
        return list(history[first:])

    def _mean(self, noise: Noise, nights: levels.Level) -> Mean:
        return noise.mean([self.nights[night] for night in nights])

    def _scaled(self, values: Sequence[float]) -> list[float]:
        return _screened([math.log(x) if self._is_log else max(-1e50, min(x / self._size, 1e50)) for x in values])

    def _plain(self, scaled: float) -> float:
        """Twelve digits hide what the logarithm has added to a round number."""
        return float(f"{math.exp(scaled) if self._is_log else scaled * self._size:.12g}")

    def _shift_of(self, change: float, before: Mean) -> float:
        return abs(math.log1p(max(change, -1 + 1e-12)) if self._is_log else change * (before.value or 1))

    def _change(self, shift: float, before: Mean) -> float:
        """From 0, any change counts as the whole."""
        return math.expm1(min(shift, 100)) if self._is_log else shift / (abs(before.value) or 1)


def _guess_of_night(of_repeats: Variance) -> float:
    """A machine on which repeats vary has nights that vary too."""
    return _NIGHT_NOISE**2 + min(of_repeats.value, _NIGHT_NOISE**2)


def _pooled(groups: Sequence[Sequence[float]]) -> Variance:
    """The variance within the groups."""
    df = sum(len(group) - 1 for group in groups)
    return Variance(sum(map(levels.squares_of, groups)) / df if df else 0.0, df)


def _screened(values: list[float]) -> list[float]:
    """Without stray repeats, such as one with a cold cache. A quarter at most are left out."""
    if len(values) < 4:
        return values
    middle = statistics.median(values)
    reach = _OUTLIER_SDS * max(_OUTLIER_MIN_SD, 1.4826 * statistics.median(abs(x - middle) for x in values))
    kept = [x for x in values if abs(x - middle) <= reach]
    return kept if 4 * len(kept) >= 3 * len(values) else values


def _shared(metrics: Sequence[_Metric], variances: list[Variance]) -> list[Variance]:
    """A few values say little of their own noise, but a suite of them says much. So each variance is drawn towards
    the suite's, as far as the suite's are alike (the empirical Bayes of Smyth, 2004)."""
    shares = [one.series.must_be_sure and v.value > 1e-12 for one, v in zip(metrics, variances, strict=True)]
    known = [variance for variance, shared in zip(variances, shares, strict=True) if shared]
    runs = len({one.series.run for one, shared in zip(metrics, shares, strict=True) if shared})
    if runs < 2:
        return variances
    logs = [math.log(v.value) - _log_bias(v.df) for v in known]
    unexplained = statistics.variance(logs) - statistics.fmean(float(special.zeta(2, v.df / 2)) for v in known)
    # The metrics of one run move together, so it is the runs that count as evidence.
    weight = min(2 / max(unexplained, 1e-9) + 1, 2 * (runs - 1), _MOST_SHARED_DF)
    typical = math.exp(statistics.fmean(logs) + (_log_bias(2 / unexplained + 1) if unexplained > 1e-3 else 0))
    return [
        Variance((weight * typical + v.df * v.value) / (weight + v.df), weight + v.df) if shared else v
        for v, shared in zip(variances, shares, strict=True)
    ]


def _log_bias(df: float) -> float:
    """How far the logarithm of a sample variance lies from that of the true one, on average."""
    return float(special.digamma(df / 2)) - math.log(df / 2)
