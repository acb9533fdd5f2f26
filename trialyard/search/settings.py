"""A setting of the parameters and its repeats: which trials belong to it, and what they come to."""

import dataclasses
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

from trialyard.spec.constraints import Constraint
from trialyard.spec.records import Params, Repeats, State, Trial, Value
from trialyard.spec.space import flatten

# A setting is still stable if this share of its repeats fails, since a good one may meet a passing fault.
FORGIVEN = 0.25


class Outcome(IntEnum):
    """What a trial says about its setting."""

    NOTHING = 0  # it was excluded, cancelled, skipped or lost, none of which is the setting's fault
    RESULT = 1
    FAILURE = 2  # it diverged, crashed or ran out of time without a result
    OPEN = 3


def outcome(state: State, has_values: bool, excluded: bool, lost: bool) -> Outcome:
    if excluded:
        return Outcome.NOTHING
    if has_values:
        return Outcome.RESULT
    if state.is_open:
        return Outcome.OPEN
    return Outcome.NOTHING if lost or state in (State.CANCELLED, State.SKIPPED) else Outcome.FAILURE


def outcome_of(trial: Trial) -> Outcome:
    return outcome(trial.state, bool(trial.values), trial.excluded, trial.lost)


def results_among(trials: Iterable[Trial]) -> list[Trial]:
    """Those of one setting's repeats that are in its mean.

    A value from early in training does not compare with a final one, so a repeat that was stopped early counts only
    if none ran to its end.
    """
    results = [trial for trial in trials if outcome_of(trial) is Outcome.RESULT]
    return [trial for trial in results if trial.state is not State.EARLY_STOPPED] or results


class Grouping:
    """Tells which setting each trial is a repeat of. Settings are numbered from 0 as they first appear."""

    def __init__(self) -> None:
        self._latest: dict[int, int] = {}  # by key, the latest setting with those parameters
        self._previous: list[int | None] = []  # by setting, the one before it with the same parameters
        self._repeats: list[int] = []  # by setting, a bit for each repeat that it has

    def place(self, key: int, repeat: int) -> int:
        """Takes the trials in sequence order. `key` is the same for those with the same parameters.

        Parameters may be proposed again, so repeat 0 always begins a new setting. Any other repeat joins the
        latest setting that lacks it.
        """
        bit = 1 << repeat
        setting = self._latest.get(key) if repeat else None
        while setting is not None and self._repeats[setting] & bit:
            setting = self._previous[setting]
        if setting is None:
            self._previous.append(self._latest.get(key))
            setting = self._latest[key] = len(self._repeats)
            self._repeats.append(0)
        self._repeats[setting] |= bit
        return setting


def key_of(params: Params) -> int:
    """For `Grouping`. A repeat's parameters are a copy of the first trial's, so they are written the same way."""
    return hash(repr(params))


def instability(count: int, failed: int) -> float:
    """The share of the repeats that failed, where `count` gave any result. It is 0 for a stable setting."""
    return failed / (count + failed) if failed > FORGIVEN * (count + failed) else 0.0


def bounded(loss: float) -> float:
    """Scripts report the largest float to mean "hopeless". A model needs room to add and square."""
    return min(max(loss, -1e100), 1e100)


def mean(numbers: Sequence[float]) -> float:
    total = sum(numbers)
    return total / len(numbers) if math.isfinite(total) else sum(x / len(numbers) for x in numbers)


def spread(numbers: Sequence[float]) -> float | None:
    """The sample standard deviation of finite numbers. A single one has none."""
    if len(numbers) < 2:
        return None
    # statistics.stdev works in fractions, which is slow. Measured from the first, equal numbers give exactly 0.
    offsets = [bounded(number) - bounded(numbers[0]) for number in numbers]
    return math.dist(offsets, [statistics.fmean(offsets)] * len(offsets)) / math.sqrt(len(offsets) - 1)


def mean_values(results: Sequence[Trial]) -> tuple[float, ...]:
    if len(results) == 1:
        return results[0].values or ()
    return tuple(map(mean, zip(*(trial.values or () for trial in results), strict=False)))


def mean_metrics(each: Sequence[Mapping[str, Value]]) -> Mapping[str, Value]:
    """Has the names of the first. Text stays as the first reported it."""
    if len(each) == 1:
        return each[0]
    means = dict(each[0])
    for name in means:
        if numbers := [x for metrics in each if isinstance(x := metrics.get(name), int | float)]:
            means[name] = mean(numbers)
    return means


def checked(
    constraints: Sequence[Constraint], params: Params, each: Sequence[Mapping[str, Value]]
) -> list[tuple[bool, float]]:
    """For each metric constraint, whether the means of these metrics meet it, and by how much they miss it.

    A constraint whose metric was not reported is not met, and its margin is NaN.
    """
    known = mean_metrics(each)
    # Most constraints name no parameter, and flattening the parameters of every trial takes long.
    if any(name not in known for constraint in constraints for name in constraint.names):
        known = {**flatten(params), **known}
    return [constraint.check(known) or (False, math.nan) for constraint in constraints]


def tallied(
    sequences: Sequence[int], outcomes: Sequence[int], values: Sequence[Sequence[float]], planned: int
) -> Repeats | None:
    """`values` has a row for each repeat in the mean. Returns None for a setting that is meant to run once."""
    if len(sequences) == planned == 1:
        return None
    spreads = [x for column in zip(*values, strict=False) if (x := spread(column)) is not None]
    return Repeats(
        trials=tuple(sequences),
        count=len(values),
        failed=outcomes.count(Outcome.FAILURE),
        pending=outcomes.count(Outcome.OPEN) + max(0, planned - len(sequences)),
        planned=max(planned, len(sequences)),
        spreads=tuple(spreads) or None,
        stopped=outcomes.count(Outcome.RESULT) - len(values),
    )


def merged(trials: Sequence[Trial], planned: int) -> Trial:
    """The first of a setting's repeats that is in its mean, carrying the means."""
    results = results_among(trials)
    sequences, outcomes = [trial.sequence for trial in trials], list(map(outcome_of, trials))
    repeats = tallied(sequences, outcomes, [trial.values or () for trial in results], planned)
    if repeats is None:
        return results[0]
    metrics = mean_metrics([trial.metrics for trial in results])
    return dataclasses.replace(results[0], values=mean_values(results), metrics=metrics, repeats=repeats)
