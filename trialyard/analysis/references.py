"""Which earlier results a case is set against."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from trialyard.analysis.cases import Case, cases_of
from trialyard.analysis.noise import Observed
from trialyard.analysis.observing import observe
from trialyard.errors import InputError, TrialyardError
from trialyard.spec.experiment import Spec
from trialyard.store import database, home
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of


@dataclass(frozen=True)
class Side:
    """A case of one experiment, with its numbers."""

    experiment: str
    date: str | None
    case: Case
    metrics: dict[str, Observed]


Pair = tuple[Side, list[Side]]  # a case, and its references with the newest first


@dataclass(frozen=True)
class Heading:
    """What tells whether an experiment is an earlier run of the same thing."""

    folder: Path
    id: str
    uid: str
    suite: bool
    kind: tuple[Any, ...]
    date: str | None
    created: float
    running: bool

    @classmethod
    def read(cls, folder: Path) -> Self:
        with Reader(folder) as store:
            suite, spec = store.fact("suite") or {}, store.fact("spec")
            if suite:
                kind: tuple[Any, ...] = (suite["name"], bool(suite.get("production")))
            else:
                kind = (spec.get("experimentName") or spec.get("trialCommand"), spec.get("objective"))
            facts = (suite.get("date"), store.fact("created"), store.state() == "running")
            return cls(folder, store.id, store.fact("uid"), bool(suite), kind, *facts)

    @property
    def when(self) -> tuple[str, float]:
        """A backfill belongs to the date that it is for."""
        return self.date or "", self.created

    def names(self) -> list[str]:
        with Reader(self.folder) as store:
            return [case.name for case in cases_of(store, spec_of(store))]

    def sides(self, wanted: Callable[[Case], bool] = lambda case: True, spec: Spec | None = None) -> list[Side]:
        """`spec` is the experiment's, if the caller has it already."""
        with Reader(self.folder) as store:
            cases = filter(wanted, cases_of(store, spec or spec_of(store)))
            return [Side(self.id, self.date, case, observe(store, case)) for case in cases]


def count_of(reference: str) -> int | None:
    """The N of last:N; None for an experiment's id."""
    text = reference.strip().lower()
    if not text.startswith("last:") and (text != "last" or (home.home() / reference).exists()):
        return None
    if not re.fullmatch(r"last:\s*0*[1-9][0-9]{0,5}", text):
        raise InputError(f"--against {reference}: expected an experiment's id, or last:N with N from 1, as in last:5.")
    return int(text.removeprefix("last:"))


def paired(sides: Sequence[Side], others: Sequence[Side]) -> list[Pair]:
    """Each with the same run among `others`: on the same channel and service if it is there, or else the nearest."""
    named = defaultdict(list)
    for other in others:
        named[other.case.name].append(other)

    def distance(a: Case, b: Case) -> tuple[bool, ...]:
        return a.channel != b.channel, a.hardware != b.hardware, a.service != b.service

    return [(side, sorted(named[side.case.name], key=lambda old: distance(side.case, old.case))[:1]) for side in sides]


class History:
    """For each case, its last results: entries have schedules of their own, so not every night has them all."""

    def __init__(
        self, heading: Heading, sides: Sequence[Side], count: int, known: Iterable[Heading] | None = None
    ) -> None:
        """It looks among `known`, or else in the home and beside the experiment."""
        self._known = known
        self.notes: list[str] = []
        self.latest: list[Side] = []  # all of the last run that had anything in common with this one
        self._found: dict[tuple[Any, ...], list[Side]] = {_identity(side.case): [] for side in sides}
        for earlier in self._earlier(heading):
            short = {identity for identity, found in self._found.items() if len(found) < count}
            if not short:
                break
            try:
                self._take(earlier, short)
            except TrialyardError as error:
                self.notes.append(f"{earlier.id} is left out of the history: {error}")

    def of(self, side: Side) -> list[Side]:
        """Newest first."""
        return self._found[_identity(side.case)]

    def _take(self, earlier: Heading, short: set[tuple[Any, ...]]) -> None:
        whole = earlier.suite and not self.latest
        sides = earlier.sides(lambda case: whole or _identity(case) in short)
        for identity, side in {_identity(side.case): side for side in sides}.items():
            if identity in short and side.case.succeeded():
                self._found[identity].append(side)
                self.latest = self.latest or sides

    def _earlier(self, heading: Heading) -> Iterator[Heading]:
        found = {}
        for other in self._stored(heading) if self._known is None else self._known:
            alike = (other.suite, other.kind) == (heading.suite, heading.kind)
            if alike and other.when < heading.when and not other.running:
                found[other.uid] = other  # a copy counts once
        yield from sorted(found.values(), key=lambda other: other.when, reverse=True)

    def _stored(self, heading: Heading) -> Iterator[Heading]:
        beside = (path.parent for path in heading.folder.parent.glob(f"*/{database.FILE}"))
        for folder in dict.fromkeys(path.resolve() for path in (*home.experiments(), *sorted(beside))):
            try:
                yield Heading.read(folder)
            except TrialyardError as error:
                self.notes.append(f"{folder.name} is left out of the history: {error}")


def _identity(case: Case) -> tuple[Any, ...]:
    return case.name, case.channel, case.hardware
