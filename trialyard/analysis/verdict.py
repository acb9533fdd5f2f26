"""A verdict as data: what became of each metric of each run. A night of a suite stores its own."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple, Self

from pydantic.alias_generators import to_camel

from trialyard.spec.suite import run_id
from trialyard.store.reader import Reader

FACT = "verdict"
ACCEPTED_FACT = "accepted"  # The ids of the runs whose results on this night were accepted.
DECISIVE_FACT = "verdictIsDecisive"  # Nothing else has gone wrong, so the night is done once its changes are accepted.
_MOST_NAMED = 5


class Status(StrEnum):
    """The worst comes first."""

    REGRESSED = "regressed"
    FAILED = "failed"  # The run did not succeed, or gave no finite number.
    VANISHED = "vanished"  # The reference has this result, and the run does not.
    CHANGED = "changed"  # It has moved, and nobody has said which way is better.
    OPEN = "open"  # The results show no slowdown for sure, and do not rule one out.
    ACCEPTED = "accepted"
    IMPROVED = "improved"
    STEADY = "steady"
    UNJUDGED = "unjudged"
    NEW = "new"
    SKIPPED = "skipped"
    ABSENT = "absent"  # The run was not part of this experiment.


ACCEPTABLE = (Status.REGRESSED, Status.VANISHED, Status.CHANGED, Status.OPEN)


class Night(NamedTuple):
    """One metric in one earlier experiment."""

    experiment: str
    date: str | None
    created: float
    values: Sequence[float]  # There is one for each repeat.
    eligible: bool = True  # It may be part of the reference. Otherwise it only shows the noise.
    judged: bool = True  # It was run with --against.
    regressed_since: str | None = None  # Its own verdict was a regression that began then.

    @property
    def when(self) -> tuple[str, float]:
        return self.date or "", self.created


@dataclass(frozen=True)
class Change:
    """Without a `metric` it is about the whole run. Fractions are of the reference's value."""

    experiment: str
    date: str | None
    service: str
    channel: str | None
    run: str
    metric: str | None
    status: Status
    quarantined: bool
    reference: str | None = None  # The experiments, with commas, newest first.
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
    since: str | None = None  # The date on which a regression began, or else the experiment.
    # How many repeats `before` and `after` are means of, and their standard deviation.
    before_count: int | None = None
    before_spread: float | None = None
    after_count: int | None = None
    after_spread: float | None = None
    lost: int = 0  # How many of this experiment's repeats gave no finite number for the metric.
    # The rest is for later nights. A suspect result is kept out of their reference.
    suspect: bool = False
    # The first nights of the reference's level. Each night hands them on, so they outlive their experiments.
    anchor: Sequence[Night] = ()

    @property
    def run_id(self) -> str:
        return run_id(self.run, self.channel)

    @property
    def is_bad(self) -> bool:
        return self.status is Status.FAILED or self.status in ACCEPTABLE

    @property
    def gates(self) -> bool:
        return self.is_bad and not self.quarantined

    def to_json(self) -> dict[str, Any]:
        return {to_camel(name): value for name, value in vars(self).items() if name not in ("suspect", "anchor")}


@dataclass
class Verdict:
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    against: str | None = None  # It is last:N, or an experiment's folder.
    error: str | None = None  # Why nothing could be judged. That fails the verdict.
    # The ids of the runs that more repeats would make surer. This is not stored.
    in_doubt: set[str] = field(default_factory=set)

    @property
    def failed(self) -> bool:
        return bool(self.error) or any(change.gates for change in self.changes)

    def failure(self) -> str | None:
        """Why it has failed, in one line, if it has."""
        gating = (change for change in self.changes if change.gates)
        names = [f"{'/'.join(filter(None, [c.run_id, c.metric]))} ({c.status})" for c in gating]
        return self.error or (f"The verdict has failed: {some(names)}." if names else None)

    def conclusion(self) -> str:
        counts = Counter("quarantined" if c.quarantined and c.is_bad else c.status for c in self.changes)
        tally = ", ".join(f"{counts[name]} {name}" for name in (*Status, "quarantined") if counts[name])
        if self.error:
            return f"Failed. {self.error}"
        return f"{'Failed' if self.failed else 'Passed'}: {tally or 'there are no results'}."

    def accepting(self, run_ids: Collection[str]) -> Self:
        """A run that crashed has no result to accept, so it stays failed."""
        changes = [
            replace(change, status=Status.ACCEPTED, reason=f"it was {change.status}", suspect=False)
            if change.run_id in run_ids and change.status in ACCEPTABLE
            else change
            for change in self.changes
        ]
        return replace(self, changes=changes)

    def keeping(self, earlier: "Verdict") -> Self:
        """For a night that is judged again. What it had failed for stands, if its reference has been deleted since."""
        compared = {change.run_id for change in self.changes if change.reference}
        lost = (change for change in earlier.changes if change.status in ACCEPTABLE and change.run_id not in compared)
        changes = {(change.run_id, change.metric): change for change in (*self.changes, *lost)}
        return replace(self, changes=list(changes.values()))

    def to_store(self) -> dict[str, Any]:
        changes = [vars(change) for change in self.changes]
        return {"changes": changes, "notes": self.notes, "against": self.against, "error": self.error}

    @classmethod
    def stored(cls, store: Reader) -> Self | None:
        if not (fact := store.fact(FACT)):
            return None
        changes = [
            Change(**row | {"status": Status(row["status"]), "anchor": [Night(*night) for night in row["anchor"]]})
            for row in fact["changes"]
        ]
        return cls(changes, fact["notes"], fact["against"], fact["error"])


def more_repeats(done: int, most: int) -> int:
    """How many repeats a run in doubt is to have after the next round. Growing by half keeps the looks few."""
    return min(most, done + (done + 1) // 2)


def some(names: Iterable[str]) -> str:
    """The first few, for a message."""
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _MOST_NAMED
    return ", ".join(distinct[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
