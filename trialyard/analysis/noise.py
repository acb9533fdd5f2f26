"""How far a metric has moved, and whether that is beyond noise.

A run's result is taken to be the true level, plus that run's drift, plus the noise of each repeat. All is on a log
scale, so a variance is a relative one, and a time and its throughput get the same answer.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from scipy import special

FALSE_ALARMS = 0.02  # the share of unchanged suites that may fail, however many metrics they have
MIN_EFFECT = 0.05
# What is assumed of the drift, and of a repeat's noise, until there is something to measure it by.
ASSUMED = 0.02
_ASSUMED_DF = 20
_ASSUMED_RUNS = 4  # it weighs as much as this many runs of history
_PRIOR_DF = 2  # added to a measured drift, or two nights would allow for almost any
_STRETCHES = 5
_OUTLIER_SDS, _OUTLIER_MIN_SD = 4.5, 0.03
_MIN_PEERS, _MAX_PEERS, _PEER_SDS = 6, 200, 3


class Variance(NamedTuple):
    value: float
    df: float  # degrees of freedom: how well it is known


UNKNOWN = Variance(0.0, 0)


class Swing(NamedTuple):
    """How a figure moved within one run."""

    stretch: Variance = UNKNOWN  # from one stretch of steps to the next
    slow: bool = False  # the stretches differ by more than their steps' jitter explains
    step: float = 0.0  # the variance of single steps


STILL = Swing()


@dataclass(frozen=True)
class Observed:
    """One metric in one run."""

    values: Sequence[float]  # one for each repeat
    # What else tells the noise of a lone value:
    swing: Swing = STILL
    luck: Variance = UNKNOWN  # how far the settings that came next in a search lay from it
    # The repeats that are not among the values:
    failed: int = 0  # they failed, or reported NaN or infinity for it
    silent: int = 0  # they succeeded without reporting it


@dataclass(frozen=True)
class Series:
    run: str
    metric: str
    now: Observed
    before: Sequence[Observed]
    sign: int = 1  # 1 if a rise is bad, -1 if a fall is, 0 if it is not to be tested


@dataclass(frozen=True)
class Estimate:
    """Changes are fractions of `before`."""

    before: float
    after: float
    change: float
    low: float  # of the 95% interval
    high: float
    limit: float  # a change for the worse counts beyond this
    verdict: int  # 1 worse, -1 better, 0 within noise
    basis: str  # what the noise was measured by
    outliers: int


def of_steps(times: Sequence[float]) -> Swing:
    """Neighbouring steps are alike, so whole stretches of the run are compared."""
    if len(times) < _STRETCHES or min(times) <= 0:
        return STILL
    logs = _screened([math.log(time) for time in times])
    count = min(_STRETCHES, len(logs))
    stretches = [logs[len(logs) * n // count : len(logs) * (n + 1) // count] for n in range(count)]
    between, within = _spread([list(map(statistics.fmean, stretches))]), _spread(stretches)
    by_chance = float(special.fdtri(between.df, within.df, 0.95)) * within.value if within.df else math.inf
    return Swing(between, between.value * len(logs) / count > by_chance, _spread([logs]).value)


def of_curve(points: Sequence[float]) -> Swing:
    """Of a figure such as a loss, whose last value is no surer than its last few are alike."""
    return Swing(of_values(points[-_STRETCHES:]), slow=True) if len(points) >= _STRETCHES else STILL


def of_values(values: Sequence[float]) -> Variance:
    """Of one value among others like it."""
    size = max(map(abs, values), default=0)
    return _spread([[math.log(x) if min(values) > 0 else x / size for x in values]]) if size else UNKNOWN


def estimate(series: Sequence[Series], min_effect: float = MIN_EFFECT) -> list[Estimate]:
    """Give all of a suite at once: its series lend each other their noise, and share the false alarms."""
    scaled = [_Scaled(one) for one in series]
    within = _shared(scaled, [one.within for one in scaled])
    between = _shared(scaled, [one.between for one in scaled])
    scatter = _scatter(scaled)
    # A time and the throughput that follows from it move as one, and are one test.
    tests = {(one.series.run, round(abs(one.shift), 4)) for one in scaled if one.series.sign}
    level = FALSE_ALARMS / max(1, len(tests))
    return [
        one.estimate(repeats, history, peers, level, min_effect)
        for one, repeats, history, peers in zip(scaled, within, between, scatter, strict=True)
    ]


class _Scaled:
    """A series on the scale where it is tested. With a value of 0 or less, that is a plain multiple of its size."""

    def __init__(self, series: Series) -> None:
        self.series = series
        old = [value for run in series.before for value in run.values]
        self._log = min(*old, *series.now.values) > 0
        self._size = max(map(abs, old)) or max(map(abs, series.now.values)) or 1.0
        self.now, *runs = (_screened([self._to(x) for x in run.values]) for run in (series.now, *series.before))
        usual = _screened([statistics.fmean(run) for run in runs])
        self.runs = [run for run in runs if statistics.fmean(run) in usual]
        self.level = statistics.fmean(usual)
        self.shift = statistics.fmean(self.now) - self.level
        self.within = _spread([self.now, *self.runs])
        self.between = _spread([usual])
        self._outliers = len(old) + len(series.now.values) - sum(map(len, (self.now, *self.runs)))

    def estimate(self, within: Variance, between: Variance, peers: Variance, level: float, effect: float) -> Estimate:
        series, count = self.series, len(self.runs)
        assumed = ASSUMED**2 * _ASSUMED_RUNS / (_ASSUMED_RUNS + count - 1)
        repeat = within if within.df else Variance(assumed, _ASSUMED_DF)
        now, *old = (_of_mean(repeat, run, count + self.within.df) for run in (series.now, *series.before))
        then = Variance(statistics.fmean(v.value for v in old), min(v.df for v in old))
        # Drift is whatever the runs differ by beyond their repeats. It counts on both sides.
        sides = 1 + 1 / count
        measured = Variance(between.value, between.df + _PRIOR_DF) if between.df else UNKNOWN
        if count < 3 and peers.value / sides > measured.value:
            measured = Variance(peers.value / sides, peers.df)
        parts = [Variance(assumed * sides, _ASSUMED_DF)]
        parts += [Variance(max(0.0, measured.value - then.value - assumed) * sides, measured.df)]
        if now.df == then.df:  # one estimate, used twice
            parts += [Variance(now.value + then.value / count, now.df)]
        else:
            parts += [now, Variance(then.value / count, then.df)]
        variance = sum(part.value for part in parts)
        df = variance**2 / sum(part.value**2 / part.df for part in parts if part.value)  # Welch-Satterthwaite
        margin, beyond = (float(special.stdtrit(df, 1 - p)) * math.sqrt(variance) for p in (0.025, level))
        limit = max(beyond, self._shift_of(effect * (series.sign or 1)))
        lone = {} if self.within.df else {"steps": series.now.swing.stretch.df, "search": series.now.luck.df}
        sources = {"history": count > 1, "repeats": self.within.df, **lone}
        return Estimate(
            before=self._from(self.level),
            after=self._from(self.level + self.shift),
            change=self._change(self.shift),
            low=self._change(self.shift - margin),
            high=self._change(self.shift + margin),
            limit=self._change(limit * (series.sign or 1)),
            verdict=0 if abs(self.shift) <= limit else series.sign * (1 if self.shift > 0 else -1),
            basis="+".join(name for name, used in sources.items() if used) or "assumed",
            outliers=self._outliers,
        )

    def _to(self, value: float) -> float:
        return math.log(value) if self._log else max(-1e50, min(value / self._size, 1e50))

    def _from(self, scaled: float) -> float:
        return float(f"{math.exp(scaled) if self._log else scaled * self._size:.12g}")

    def _shift_of(self, change: float) -> float:
        return abs(math.log1p(max(change, -1 + 1e-12)) if self._log else change)

    def _change(self, shift: float) -> float:
        """From 0, any change counts as the whole."""
        return math.expm1(min(shift, 100)) if self._log else shift / (abs(self.level) or 1)


def _of_mean(repeat: Variance, run: Observed, seen: float) -> Variance:
    """Jitter averages out within a run. Slow noise does not: a whole run may be as far off as one stretch of it. That
    guess gives way as the real thing is `seen` in other runs and repeats."""
    if len(run.values) == 1:
        stretch, share = run.swing.stretch, min(seen, _STRETCHES) if run.swing.slow else _STRETCHES
        return max(repeat, run.luck, Variance(stretch.value / share, stretch.df))
    return Variance(repeat.value / len(run.values), repeat.df)


def _spread(groups: Sequence[Sequence[float]]) -> Variance:
    """Within the groups, pooled."""
    df = sum(len(group) - 1 for group in groups)
    squares = sum((x - mean) ** 2 for group in groups for mean in [statistics.fmean(group)] for x in group)
    return Variance(squares / df, df) if df else UNKNOWN


def _screened(values: list[float]) -> list[float]:
    """Without a stray repeat, or a bad night, which would hide every change after it. A quarter at most go."""
    if len(values) < 4:
        return values
    middle = statistics.median(values)
    reach = _OUTLIER_SDS * max(_OUTLIER_MIN_SD, 1.4826 * statistics.median(abs(x - middle) for x in values))
    kept = [x for x in values if abs(x - middle) <= reach]
    return kept if 4 * len(kept) >= 3 * len(values) else values


def _shared(scaled: Sequence[_Scaled], variances: list[Variance]) -> list[Variance]:
    """Three repeats say little of their own noise, but a suite of them says much. Each variance is drawn towards
    the suite's, as far as the suite's are alike (the empirical Bayes of Smyth, 2004)."""
    known = [(one, v) for one, v in zip(scaled, variances, strict=True) if v.df and v.value > 1e-12 and one.series.sign]
    runs = len({one.series.run for one, _ in known})
    if runs < 2:
        return variances
    logs = [math.log(v.value) - _log_bias(v.df) for _, v in known]
    unexplained = statistics.variance(logs) - statistics.fmean(float(special.zeta(2, v.df / 2)) for _, v in known)
    # The metrics of one run move together, so it is the runs that count as evidence.
    weight = min(2 / max(unexplained, 1e-9) + 1, 2 * (runs - 1), _ASSUMED_DF)
    typical = math.exp(statistics.fmean(logs) + (_log_bias(2 / unexplained + 1) if unexplained > 1e-3 else 0))
    return [
        Variance((weight * typical + v.df * v.value) / (weight + v.df), weight + v.df)
        if v.df and v.value > 1e-12
        else v
        for v in variances
    ]


def _log_bias(df: float) -> float:
    """How far the logarithm of a sample variance lies from that of the true one, on average."""
    return float(special.digamma(df / 2)) - math.log(df / 2)


def _scatter(scaled: Sequence[_Scaled]) -> list[Variance]:
    """With little history, drift shows in how the changes of the other runs scatter: of the same metric where enough
    runs have it, or else of any."""
    by_metric = defaultdict(list)
    for one in scaled:
        by_metric[one.series.metric].append(one)
    overall = _unchanged([one for one in scaled if one.series.sign])
    peers = {metric: _unchanged(group) or overall for metric, group in by_metric.items()}
    found = []
    for one in scaled:
        if not peers[one.series.metric]:
            found.append(_of_few(one, by_metric[one.series.metric]))
            continue
        others = [(run, shift) for run, shift in peers[one.series.metric] if run != one.series.run]
        runs = len({run for run, _ in others})
        found.append(Variance(_spread([[x for _, x in others]]).value, runs - 1 + _PRIOR_DF) if runs > 1 else UNKNOWN)
    return found


def _of_few(one: _Scaled, group: Sequence[_Scaled]) -> Variance:
    """Among few runs a true change does not stand out, so theirs count as noise only as far as this run's own steps
    scatter. Runs that are all slower alike are no sign of noise, but runs that are faster are."""
    shifts = {o.series.run: o.shift * o.series.sign for o in group if o.series.run != one.series.run}
    if one.within.df or not shifts:
        return UNKNOWN
    own = _spread([list(shifts.values())])
    if statistics.fmean(shifts.values()) < 0:
        own = Variance(statistics.fmean(x**2 for x in shifts.values()), len(shifts))
    most = sum(run.swing.step for run in (one.series.now, one.series.before[0]))
    return Variance(min(own.value, most), own.df + _PRIOR_DF)


def _unchanged(group: Sequence[_Scaled]) -> list[tuple[str, float]]:
    """Each run's change, but for those that stand out. The yardstick is the closest quarter of the distances between
    them (the Qn estimator), which holds even if half of the runs truly became slower."""
    sample = group[:: len(group) // _MAX_PEERS + 1]
    shifts = [(one.series.run, one.shift * (one.series.sign or 1)) for one in sample]
    if len({run for run, _ in shifts}) < _MIN_PEERS:
        return []
    gaps = sorted(abs(x - y) for (a, x), (b, y) in combinations(shifts, 2) if a != b)
    reach, middle = _PEER_SDS * 2.2219 * gaps[(len(gaps) - 1) // 4], statistics.median_low(x for _, x in shifts)
    return [(run, x) for run, x in shifts if abs(x - middle) <= reach]
