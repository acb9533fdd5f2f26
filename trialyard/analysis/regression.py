"""The change in each metric from one run to another, and the verdict on it."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from trialyard.analysis import noise
from trialyard.analysis.observing import SECONDS, way
from trialyard.analysis.references import Heading, History, Pair, Side, count_of, paired
from trialyard.errors import InputError
from trialyard.search.settings import spread
from trialyard.spec import direction
from trialyard.spec.records import State
from trialyard.store import home

_NAMED = 5


class Status(StrEnum):
    REGRESSED = "regressed"
    FAILED = "failed"  # the run did not succeed
    VANISHED = "vanished"  # the reference has this result, and the run does not
    IMPROVED = "improved"
    STEADY = "steady"
    UNJUDGED = "unjudged"
    NEW = "new"
    SKIPPED = "skipped"
    ABSENT = "absent"  # the run was not part of this experiment


@dataclass(frozen=True)
class Change:
    """Fractions are of the reference's value."""

    experiment: str
    date: str | None
    service: str
    channel: str | None
    run: str
    metric: str | None
    status: Status
    quarantined: bool
    reference: str | None = None  # the experiments, newest first
    reference_service: str | None = None
    reference_channel: str | None = None
    better: str | None = None
    before: float | None = None
    after: float | None = None
    change: float | None = None
    low: float | None = None
    high: float | None = None
    limit: float | None = None
    noise: str | None = None
    outliers: int = 0
    reason: str | None = None
    # How many repeats `before` and `after` are means of, and their standard deviation.
    before_count: int | None = None
    before_spread: float | None = None
    after_count: int | None = None
    after_spread: float | None = None
    lost: int = 0  # this experiment's repeats that gave no finite number for the metric

    @property
    def is_bad(self) -> bool:
        return self.status in (Status.REGRESSED, Status.FAILED, Status.VANISHED)

    @property
    def gates(self) -> bool:
        return self.is_bad and not self.quarantined

    def to_json(self) -> dict[str, Any]:
        return {name.replace("_s", "S").replace("_c", "C"): value for name, value in asdict(self).items()}


@dataclass
class Verdict:
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return any(change.gates for change in self.changes)


def check_reference(reference: str) -> None:
    """Raises InputError now for what `against` would refuse after the run."""
    if count_of(reference) is None:
        home.find(reference)


def against(folder: Path, reference: str, min_effect: float = noise.MIN_EFFECT) -> Verdict:
    """Judges an experiment by another, or by "last:N": the last N results of each run on its channel and hardware."""
    return among(Heading.read(folder), reference, None, min_effect)


def among(
    heading: Heading, reference: Heading | str, known: Sequence[Heading] | None, min_effect: float = noise.MIN_EFFECT
) -> Verdict:
    """As `against`, with the last results taken from `known` if that is given."""
    sides, notes = heading.sides(), []
    if count := count_of(reference) if isinstance(reference, str) else None:
        history = History(heading, sides, count, known)
        pairs, others, notes = [(side, history.of(side)) for side in sides], history.latest, history.notes
        if 0 < (most := max((len(found) for _, found in pairs), default=0)) < count:
            notes.append(f"{heading.id} has {most} earlier run{'s' * (most > 1)} to go by, not {count}.")
    else:
        other = Heading.read(home.find(reference)) if isinstance(reference, str) else reference
        others, reference = other.sides(), reference if isinstance(reference, str) else other.id
        pairs = paired(sides, others)
        if sides and others and not any(found for _, found in pairs):
            raise InputError(f"{heading.id} and {other.id} have no run in common. Name a run of the same suite.")
        if any(side.case.hardware != old.case.hardware for side, found in pairs for old in found):
            notes.append(f"{heading.id} and {other.id} ran on different services, so a change may be the hardware's.")
    verdict = judge(pairs, heading.suite, min_effect)
    verdict.notes[:0] = notes
    if not any(old.metrics for _, found in pairs for old in found):
        same = "suite, channel and hardware, in or out of production alike" if heading.suite else "name and hardware"
        why = f"no earlier run of the same {same}, has results" if count else f"{reference} has no results"
        verdict.notes.append(f"There is no reference for {heading.id} yet: {why}. Nothing was compared.")
    verdict.changes += _absent(heading, sides, others)
    return verdict


def side_by_side(folders: Sequence[Path], min_effect: float = noise.MIN_EFFECT) -> Verdict:
    """Each experiment against the first. Within the first, each run's services and channels against its first."""
    headings = [Heading.read(folder) for folder in folders]
    suite = headings[0].suite
    # A search has thousands of settings that no other has tried, and their curves need not be read.
    counts = Counter(name for heading in headings for name in heading.names())
    first, *rest = (heading.sides(lambda case: suite or counts[case.name] > 1) for heading in headings)
    leaders = {side.case.name: side for side in reversed(first)}
    pairs = [(side, [leaders[side.case.name]]) for side in first if side is not leaders[side.case.name]]
    verdict = judge(pairs if pairs or rest else [(side, []) for side in first], suite, min_effect)
    for heading, sides in zip(headings[1:], rest, strict=True):
        more = judge(paired(sides, first), suite, min_effect)
        verdict.changes += more.changes + _absent(heading, sides, first)
        verdict.notes += [note for note in more.notes if note not in verdict.notes]
    return verdict


def _absent(heading: Heading, sides: Sequence[Side], others: Sequence[Side]) -> list[Change]:
    """Entries are switched off, and have schedules of their own, so a run that is not there has not failed."""
    names, channels = {side.case.name for side in sides}, {side.case.channel for side in sides}
    return [
        replace(_change(old, [old], None, Status.ABSENT), experiment=heading.id, date=heading.date)
        for old in others
        if heading.suite and old.case.name not in names and old.case.channel in channels
    ]


def judge(pairs: Sequence[Pair], suite: bool = True, min_effect: float = noise.MIN_EFFECT) -> Verdict:
    """The pairs share their noise and their false alarms, so give all of one experiment's at once."""
    pairs = pairs if suite else _comparable(pairs)
    series = {}
    for index, (side, found) in enumerate(pairs):
        for metric, now in side.metrics.items():
            if before := [old.metrics[metric] for old in found if metric in old.metrics]:
                if side.case.searched and _same_best([side, *found]):  # then luck chose neither
                    now, *before = (noise.Observed(run.values) for run in (now, *before))
                series[index, metric] = noise.Series(side.case.name, metric, now, before, _sign(side, metric, before))
    estimates = dict(zip(series, noise.estimate(list(series.values()), min_effect), strict=True))
    changes: list[Change] = []
    for index, (side, found) in enumerate(pairs):
        changes += (losses := list(_losses(side, found)))
        has_failed = any(loss.status is Status.FAILED for loss in losses)
        for metric, now in side.metrics.items():
            if estimate := estimates.get((index, metric)):
                change = _measured(side, found, series[index, metric], estimate)
            else:
                change = replace(_change(side, [], metric, Status.NEW), after=statistics.mean(now.values))
            before = [old.metrics[metric] for old in found if metric in old.metrics]
            change = _with_repeats(change, now, before)
            # The repeats that remain may look fine, so a loss that has not failed the whole run fails the metric.
            if change.lost and change.better and not has_failed and change.status is not Status.REGRESSED:
                change = replace(change, status=Status.FAILED)
            changes.append(change)
    notes = list(_notes(changes))
    if flawed := [old.experiment for _, found in pairs for old in found if any(m.failed for m in old.metrics.values())]:
        notes.append(f"Repeats that failed or gave NaN were left out of the reference {_some(flawed)}.")
    return Verdict(changes, notes)


def _with_repeats(change: Change, now: noise.Observed, before: Sequence[noise.Observed]) -> Change:
    """Adds what the means rest on."""
    earlier = [value for run in before for value in run.values]
    # A script may report a metric in only some repeats on purpose. Then it did so before as well.
    was_always_reported = bool(before) and not any(run.silent for run in before) and change.metric != SECONDS
    lost = now.failed + now.silent * was_always_reported
    return replace(
        change,
        before_count=len(earlier) or None,
        before_spread=spread(earlier),
        after_count=len(now.values),
        after_spread=spread(now.values),
        lost=lost,
        reason=f"{lost} of {lost + len(now.values)} repeats gave no finite number" if lost else change.reason,
    )


def _comparable(pairs: Sequence[Pair]) -> list[Pair]:
    """Of a plain experiment. A search tries other settings each time, and may end before all of them have."""
    best = [(side, found) for side, found in pairs if side.case.searched]
    settings = [
        (side, found)
        for side, found in pairs
        if not side.case.searched and any(old.metrics for old in found)
        if side.metrics or any(trial.state in (State.FAILED, State.TIMED_OUT) for trial in side.case.trials)
    ]
    only = len(settings) == len(best) == 1 and settings[0][0].case.trials == best[0][0].case.trials
    return settings if only else best + settings


def _same_best(sides: Sequence[Side]) -> bool:
    best = [trial.params for side in sides for trial in side.case.succeeded()]
    return all(params == best[0] for params in best)


def _sign(side: Side, metric: str, before: Sequence[noise.Observed]) -> int:
    lone = len(before) == 1 and len(before[0].values) == len(side.metrics[metric].values) == 1
    if lone and direction.is_tail(metric) and not direction.by_glob(side.case.better, metric):
        return 0
    return {"lower": 1, "higher": -1, None: 0}[way(side.case, metric)]


def _measured(side: Side, found: list[Side], series: noise.Series, estimate: noise.Estimate) -> Change:
    status = {1: Status.REGRESSED, 0: Status.STEADY, -1: Status.IMPROVED}[estimate.verdict]
    used = [old for old in found if series.metric in old.metrics]
    change = _change(side, used, series.metric, status if series.sign else Status.UNJUDGED)
    reason = None
    if not series.sign and change.better:
        reason = "one sample says too little of a tail"
    elif not series.sign and series.metric == SECONDS:
        reason = "it includes the start-up"
    return replace(
        change,
        **{name: getattr(estimate, name) for name in ("before", "after", "change", "low", "high", "outliers")},
        limit=estimate.limit if series.sign else None,
        noise=estimate.basis,
        reason=reason,
    )


def _losses(side: Side, found: list[Side]) -> Iterator[Change]:
    had = found[0].metrics if found else {}
    trial = side.case.setback()
    if trial and trial.state is not State.EARLY_STOPPED:
        status = Status.FAILED
        if trial.state is State.SKIPPED and not (trial.reason or "").startswith("missed:"):
            status = Status.VANISHED if had else Status.SKIPPED
        reason = ": ".join(filter(None, [trial.state.value, trial.reason]))
        yield replace(_change(side, found, None, status), reason=reason)
    for metric, old in had.items() if side.case.succeeded() else ():
        if metric not in side.metrics and metric != SECONDS:
            status = Status.VANISHED if way(side.case, metric) else Status.UNJUDGED
            change = _change(side, found[:1], metric, status)
            change = replace(change, before_count=len(old.values), before_spread=spread(old.values))
            yield replace(change, before=statistics.mean(old.values), reason="not reported, or no finite number")


def _change(side: Side, found: Sequence[Side], metric: str | None, status: Status) -> Change:
    case = side.case
    change = Change(side.experiment, side.date, case.service, case.channel, case.name, metric, status, case.quarantined)
    return replace(
        change,
        reference=",".join(old.experiment for old in found) or None,
        reference_service=found[0].case.service if found else None,
        reference_channel=found[0].case.channel if found else None,
        better=way(case, metric) if metric else None,
    )


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def _notes(changes: Sequence[Change]) -> Iterator[str]:
    if unknown := [c.metric for c in changes if c.metric and c.status is Status.UNJUDGED and not c.reason]:
        yield f"It is not known which way is better for {_some(unknown)}. In a suite, `better:` says so."
    if assumed := [c.run for c in changes if c.noise == "assumed" and c.limit is not None]:
        yield f"The noise of {_some(assumed)} is assumed. To measure it, use repeats or --against last:N."
    if lone := [c.run for c in changes if c.noise == "steps" and c.status is Status.REGRESSED]:
        yield f"The verdict on {_some(lone)} rests on one sample on each side. Repeats or --against last:N are surer."
    if lost := [f"{c.run}/{c.metric}" for c in changes if c.lost]:
        yield f"Repeats that failed, or gave NaN or no number, were left out of {_some(lost)}."
    if screened := [f"{c.run}/{c.metric}" for c in changes if c.outliers]:
        yield f"Stray values were left out of {_some(screened)}."
