"""A run for one date is not started twice. The experiments in the home folder are the only record of that."""

import contextlib
import fcntl
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialyard import permissions
from trialyard.errors import InputError, TrialyardError
from trialyard.manager.suite.run_states import RunStates, Standing, as_stored
from trialyard.spec.records import Cause, State
from trialyard.spec.suite import Run, SuiteSpec
from trialyard.store import home
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of

LOCK = ".suites.lock"


def in_production() -> bool:
    return os.environ.get("TRIALYARD_PRODUCTION", "").strip().lower() in ("1", "true", "yes", "on")


@dataclass(frozen=True)
class Earlier:
    """An experiment that was started for the same suite, date and --service."""

    id: str
    folder: Path
    state: str
    backfill: bool
    production: bool
    run_states: RunStates

    def standing(self, run_id: str) -> Standing | None:
        return self.run_states.standing(run_id) if run_id in self.run_states.trials else None


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """To be held from looking for earlier runs until the new one is stored, as two may be started at once."""
    with contextlib.ExitStack() as stack:
        try:
            permissions.make_folder(home.home())
            fcntl.flock(stack.enter_context((home.home() / LOCK).open("a")), fcntl.LOCK_EX)
            permissions.share_with_parent(home.home() / LOCK)
        except OSError as error:
            raise InputError(f"Cannot lock {home.home() / LOCK}: {error.strerror}. Set TRIALYARD_HOME.") from None
        yield


class Book:
    """What has been started for a date. `fact` is the `suite` fact of the run that is to start."""

    def __init__(self, fact: dict[str, Any]) -> None:
        self.in_production: bool = fact["production"]  # whether the run that is to start counts as that
        self.notices: list[str] = []
        self._fact = fact
        found: list[tuple[float, Earlier]] = []
        for folder in home.experiments():
            try:
                with Reader(folder) as store:
                    found += [(store.fact("created"), earlier) for earlier in self._read(store)]
            except TrialyardError as error:
                self.notices.append(f"{folder.name} is not counted as an earlier run: {error}")
        # A try-out has a history of its own, so it cannot stand in for production.
        counted = [pair for pair in found if pair[1].production or pair[1].backfill or not self.in_production]
        self._earlier = [earlier for _, earlier in sorted(counted, key=lambda pair: -pair[0])]

    def _read(self, store: Reader) -> Iterator[Earlier]:
        other = store.fact("suite") or {}
        if self._fact["backfill"] and other.get("name") == self._fact["name"] and other.get("production"):
            self.in_production = True  # it is started by hand, and fills a gap in the history that is there
        if other.get("dated") and all(other.get(key) == self._fact[key] for key in ("name", "date", "service")):
            spec = spec_of(store)
            assert isinstance(spec, SuiteSpec)
            run_states = as_stored(spec, store.trials())
            kind = other["backfill"], other["production"]
            yield Earlier(store.folder.name, store.folder.resolve(), store.state(), *kind, run_states)

    def holder(self, run_id: str) -> Earlier | None:
        """The latest experiment that has this run. A backfill passes over a scheduled one in which it went wrong."""
        for earlier in self._earlier:
            if standing := earlier.standing(run_id):
                blocked = standing.trial is not None and standing.trial.cause is Cause.DEPENDENCY_FAILED
                if earlier.backfill or not self._fact["backfill"] or not (standing.is_bad or blocked):
                    return earlier
        return None

    def holders(self, runs: Sequence[Run]) -> dict[Earlier, list[str]]:
        """Each with the ids of those of these runs that it has."""
        found: dict[Earlier, list[str]] = {}
        for run in runs:
            if earlier := self.holder(run.id):
                found.setdefault(earlier, []).append(run.id)
        return found

    def awaited(self, runs: Sequence[Run]) -> str | None:
        """A run that one of these has to wait for, and that another manager has not finished yet."""
        for other in (other for run in runs for other in run.needs + run.after):
            earlier = self.holder(other)
            if earlier and earlier.state == "running" and earlier.run_states.standing(other).is_open:
                return f"{other} in {earlier.id}"
        return None

    def left(self, runs: Sequence[Run]) -> list[Run]:
        """Those not started yet. One is skipped if it needs a run that was, and that has not succeeded."""
        return [self._skipped_if_due(run) for run in runs if not self.holder(run.id)]

    def _skipped_if_due(self, run: Run) -> Run:
        for other in run.needs:
            if (earlier := self.holder(other)) and (
                standing := earlier.run_states.standing(other)
            ).state != State.SUCCEEDED:
                reason = f"needs {other}, which {standing.in_words} in {earlier.id}"
                return run.model_copy(update={"skip": reason, "skip_cause": Cause.DEPENDENCY_FAILED})
        return run


def safe_name(name: str) -> str:
    """A suite's name as it may stand in an id."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip(".-") or "suite"


def free_id(fact: dict[str, Any]) -> str:
    """Such as cpu-nightly-2031-05-04, with a number after it if that is taken."""
    words = [safe_name(fact["name"]), fact["channel"], "backfill" if fact["backfill"] else None]
    stem = f"{'-'.join(filter(None, words))[:48]}-{fact['date']}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not (home.home() / name).exists())
