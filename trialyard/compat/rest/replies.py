"""What NNI's REST API answers, read from an experiment's store."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from trialyard.compat.rest import profile, records
from trialyard.compat.rest.finals import Final, Finals
from trialyard.compat.rest.records import Report, Timed
from trialyard.compat.rest.wire import Json, dumps, milliseconds, plain
from trialyard.spec.experiment import Spec
from trialyard.spec.load import load_stored
from trialyard.spec.records import State, Trial
from trialyard.store.scanner import END, Scanner

PAGE = 500  # trials read at once
PAGE_ROWS = 20_000  # a page ends early with this many rows
KEPT = 10_000  # trials whose rows are kept for the next poll. The stock UI cannot show more


class _Store(Scanner):
    def spec_text(self) -> str:
        return str(self._db.execute("SELECT value FROM facts WHERE name = 'spec'").fetchone()[0])

    def sequence_of(self, trial_id: str) -> int | None:
        row = self._db.execute("SELECT sequence FROM trials WHERE id = ?", (trial_id,)).fetchone()
        return int(row[0]) if row else None

    def next_sequence(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(sequence) + 1, 0) FROM trials").fetchone()[0])

    def timed(self, trial: Trial) -> Iterator[Timed]:
        rows = self._db.execute(
            "SELECT node, rank, step, name, value, time FROM measurements WHERE trial = ? AND attempt = ? "
            "ORDER BY rowid",
            (trial.sequence, trial.attempts),
        )
        for node, rank, step, name, value, at in rows:
            yield node, rank, step, name, math.nan if value is None else value, at

    def page_version(self, first: int, last: int) -> int | None:
        """Changes when those trials do. None while one of them is open."""
        text, is_open = self._db.execute(
            "SELECT json_group_array(json_array(id, state, attempts, ended, objectives, reason, excluded)), "
            "max(state IN (?, ?)) FROM trials WHERE sequence BETWEEN ? AND ?",
            (State.WAITING, State.RUNNING, first, last),
        ).fetchone()
        return None if is_open else hash((text, self.spec_text()))

    def marks(self, first: int, last: int) -> Iterable[object]:
        """For each trial, something that changes when its reports do."""
        return self._db.execute(
            "SELECT sequence, state, attempts, objectives, excluded, coalesce(ended, (SELECT count(*) "
            "FROM measurements WHERE trial = sequence AND attempt = attempts)) "
            "FROM trials WHERE sequence BETWEEN ? AND ?",
            (first, last),
        )


_RowsOf = Callable[[_Store, Spec, Trial, Final], list[Json]]


class Replies:
    """For any thread. Lists come as iterators, which hold the store open only while they read a page."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._spec: tuple[str, Spec] | None = None
        # By sequence, for trials that have ended: what the entry is valid for, the last intermediate, and the final.
        self._ends: dict[int, tuple[object, Report | None, Report | None]] = {}
        # By list and first sequence: the page's version, its rows, and where the next page starts.
        self._pages: dict[tuple[str, int], tuple[int, list[Json], int]] = {}

    def status(self) -> Json:
        with _Store(self.folder) as store:
            return profile.status(store)

    def profile(self) -> Json:
        with _Store(self.folder) as store:
            ended = store.fact("ended")
            return {
                "params": profile.params(self._spec_of(store), self.folder.parent),
                "id": store.id,
                "execDuration": int(store.fact("activeSeconds", 0)),
                "logDir": str(self.folder),
                "startTime": milliseconds(store.fact("created", 0)),
                **({"endTime": milliseconds(ended)} if ended else {}),
                "nextSequenceId": store.next_sequence(),
                "revision": store.fact("revision", 0),
            }

    def metadata(self) -> Json:
        with _Store(self.folder) as store:
            spec, ended = self._spec_of(store), store.fact("ended")
            return {
                "id": store.id,
                "startTime": milliseconds(store.fact("created", 0)),
                "endTime": milliseconds(ended) if ended else "N/A",
                "status": profile.status(store)["status"],
                "platform": profile.platform(spec),
                "experimentName": spec.experiment_name,
                "tag": [],
                "webuiUrl": [],
                "logDir": str(self.folder.parent),
            }

    def statistics(self) -> list[Json]:
        totals = Counter[str]()
        with _Store(self.folder) as store:
            for state, count in store.counts().items():
                totals[records.STATUSES[state]] += count
        return [{"trialJobStatus": status, "trialJobNumber": count} for status, count in totals.items()]

    def imported(self) -> list[str]:
        with _Store(self.folder) as store:
            imports = store.fact("imported", [])
        return [dumps(plain([{"parameter": r["params"], "value": r["value"]} for r in rows])) for rows in imports]

    def stored_trial(self, trial_id: str) -> Trial | None:
        """By its whole id: one that NNI made may be all digits."""
        with _Store(self.folder) as store:
            sequence = store.sequence_of(trial_id)
            return None if sequence is None else store.trial(str(sequence))

    def trial(self, trial_id: str) -> Json | None:
        found = self.stored_trial(trial_id)
        return next(self._jobs(None, found.sequence, found.sequence)) if found else None

    def trials(self, status: str | None = None) -> Iterator[Json]:
        return self._jobs(status, 0, END, "" if status else "jobs")

    def metrics(self, trial_id: str | None = None, kind: str | None = None) -> Iterator[Json]:
        if trial_id is None:
            return self.metrics_between(0, END, kind)
        found = self.stored_trial(trial_id)
        return self.metrics_between(found.sequence, found.sequence, kind) if found else iter(())

    def metrics_between(self, first: int, last: int, kind: str | None = None) -> Iterator[Json]:
        def rows(store: _Store, spec: Spec, trial: Trial, final: Final) -> list[Json]:
            intermediate, last = records.reports(trial, _objective(spec, trial), final.value, store.timed(trial))
            return [records.metric(trial, one) for one in (*intermediate, last) if one and kind in (None, one.kind)]

        return self._each(rows, first, last)

    def metrics_version(self, first: int = 0, last: int = END) -> str:
        """Changes when those trials' metrics do, and costs little: the stock UI asks for them all at each poll."""
        with _Store(self.folder) as store:
            digest = hashlib.sha256(f"{store.fact('uid')}{store.spec_text()}".encode())
            digest.update(repr(Finals.read(store, self._spec_of(store))).encode())
            for mark in store.marks(first, last):
                digest.update(repr(mark).encode())
        return digest.hexdigest()[:32]

    def latest_metrics(self) -> Iterator[Json]:
        """All finals, then each trial's last intermediate."""

        def rows(which: int, store: _Store, spec: Spec, trial: Trial, final: Final) -> list[Json]:
            report = self._ends_of(store, spec, trial, final)[which]
            return [records.metric(trial, report)] if report else []

        yield from self._each(partial(rows, 1), 0, END, "finals")
        yield from self._each(partial(rows, 0), 0, END, "lasts")

    def exported(self, with_repeats: bool = False) -> Iterator[Json]:
        """NNI's own client refuses a key that it does not know, so a mean's count and spread come only on request."""

        def rows(store: _Store, spec: Spec, trial: Trial, final: Final) -> list[Json]:
            if not (report := self._result_of(store, spec, trial, final)):
                return []
            row = {"parameter": plain(trial.params), "value": report.value, "trialJobId": trial.id}
            if with_repeats and final.repeats:
                row |= {"repeats": final.repeats.count, "spread": final.repeats.spread}
            return [row]

        return self._each(rows, 0, END)

    def _jobs(self, status: str | None, first: int, last: int, kept_as: str = "") -> Iterator[Json]:
        def rows(store: _Store, spec: Spec, trial: Trial, final: Final) -> list[Json]:
            if status not in (None, records.STATUSES[trial.state]):
                return []
            return [records.job(self.folder, trial, self._result_of(store, spec, trial, final), final.note)]

        return self._each(rows, first, last, kept_as)

    def _each(self, rows_of: _RowsOf, first: int, last: int, kept_as: str = "") -> Iterator[Json]:
        """A list that is polled gives `kept_as`, a name. Its rows are then shared, and not to be changed."""
        finals = None
        while first <= last:
            with _Store(self.folder) as store:
                finals = finals or Finals.read(store, self._spec_of(store))
                last, key = min(last, store.next_sequence() - 1), (kept_as, first)
                until = min(first + PAGE - 1, last)
                stored = store.page_version(first, until) if kept_as and first < KEPT else None
                version = None if stored is None else hash((stored, finals.version(first, until)))
                known = self._pages.get(key)
                if known and known[0] == version:
                    rows, first = known[1:]
                else:
                    rows, first = self._page(store, finals, rows_of, first, until)
                if version is not None:
                    self._pages[key] = version, rows, first
            yield from rows

    def _page(self, store: _Store, finals: Finals, rows_of: _RowsOf, first: int, last: int) -> tuple[list[Json], int]:
        spec, rows = self._spec_of(store), list[Json]()
        for trial in store.numbered(range(first, last + 1)):
            rows += rows_of(store, spec, trial, finals.of(trial))
            if len(rows) >= PAGE_ROWS:
                return rows, trial.sequence + 1
        return rows, last + 1

    def _result_of(self, store: _Store, spec: Spec, trial: Trial, final: Final) -> Report | None:
        """The final report of a trial that ranks, or of a suite's that succeeded."""
        counts = final.value is not None or records.is_benchmark(trial)
        return self._ends_of(store, spec, trial, final)[1] if counts else None

    def _ends_of(self, store: _Store, spec: Spec, trial: Trial, final: Final) -> tuple[Report | None, Report | None]:
        objective = _objective(spec, trial)
        key = hash((trial.id, trial.state, trial.attempts, trial.ended, final.value, objective))
        known = self._ends.get(trial.sequence)
        if not known or known[0] != key:
            intermediate, last = records.reports(trial, objective, final.value, store.timed(trial))
            known = key, intermediate[-1] if intermediate else None, last
            if not trial.state.is_open:
                self._ends[trial.sequence] = known
        return known[1:]

    def _spec_of(self, store: _Store) -> Spec:
        text, known = store.spec_text(), self._spec
        if not known or known[0] != text:
            known = self._spec = text, load_stored(json.loads(text))
        return known[1]


def _objective(spec: Spec, trial: Trial) -> str:
    return next((objective.metric for objective in spec.objectives_of(trial)), "default")
