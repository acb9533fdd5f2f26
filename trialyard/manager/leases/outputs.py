"""Decides which files of attempts on other machines come back, and when."""

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path

from trialyard.analysis.outputs import is_collected, stamp
from trialyard.analysis.ranking import winners
from trialyard.analysis.readings import valued_attempt
from trialyard.manager.leases.fetcher import Fetcher, open_to_fill
from trialyard.manager.leases.held_lease import Message, Tenancy
from trialyard.runner import layout
from trialyard.spec.experiment import Spec
from trialyard.spec.leases import Attempt
from trialyard.spec.records import Trial
from trialyard.store.reader import Reader
from trialyard.store.writer import Writer

RANKING_SHARE = 0.05  # of the manager's time, at most
RETRY_S = 5.0


def follow_logs(tenancy: Tenancy, attempt: Attempt) -> None:
    if not tenancy.service.in_place:
        for node in range(tenancy.lease.nodes):
            tenancy.fetch(Fetcher.log, node, layout.log(attempt.trial_id, attempt.number, node))


def keep_log(folder: Path, tenancy: Tenancy, attempt: Attempt, node: int, end: Message) -> None:
    """A short log has come whole with the `ended` event, which saves a round trip."""
    if tenancy.service.in_place or not end.get("size"):
        return
    path = layout.log(attempt.trial_id, attempt.number, node)
    tail = end["tail"].encode(errors="surrogateescape")
    if len(tail) == end["size"]:
        with contextlib.suppress(OSError), open_to_fill(folder / path) as file:
            file.write(tail)
            return
    tenancy.fetch(Fetcher.log, node, path)


def keep_output(spec: Spec, folder: Path, tenancy: Tenancy, attempt: Attempt) -> None:
    if tenancy.service.in_place:
        return
    if shared := tenancy.service.shared_root:
        link = folder / layout.output(attempt.trial_id)
        with contextlib.suppress(OSError):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(shared / layout.output(attempt.trial_id))
    elif spec.collect == "all":
        _fetch_output(tenancy, attempt)


class Winners:
    """Fetches a trial's files as soon as it is the best, since its worker may vanish at any moment."""

    def __init__(self, store: Writer) -> None:
        self._may_have_changed = True
        self._store = store
        self._rank_at = self._retry_at = 0.0
        self._winners: list[tuple[Trial, Attempt]] = []

    def changed(self, surely: bool) -> None:
        """A change that is only possible may come with every trial, so it has to wait for its turn."""
        self._may_have_changed = True
        if surely:
            self._rank_at = 0.0

    def fetch(self, spec: Spec, tenancies: Iterable[Tenancy], now: float) -> None:
        workers = [one for one in tenancies if not one.service.in_place and one.reachable and not one.closing]
        if not workers or spec.collect == "none":
            return
        if self._may_have_changed and now >= self._rank_at:
            began = time.monotonic()
            self._store.commit()
            self._winners, self._may_have_changed = _best(spec, self._store), False
            self._rank_at = now + (time.monotonic() - began) / RANKING_SHARE
            self._retry_at = now
        if now < self._retry_at:
            return
        self._retry_at = now + RETRY_S
        for trial, attempt in self._winners:
            is_here = is_collected(self._store.folder, attempt)
            for tenancy in [one for one in workers if _may_have(one, trial, attempt)]:
                index = layout.written_index(attempt.lease)
                if tenancy.last_writer == attempt.id:  # the next trial there might write the same files
                    tenancy.last_writer = None
                    tenancy.fetch(Fetcher.last_written, index, layout.trials_written(trial.id))
                    tenancy.hold_until_fetched()
                elif tenancy.lease.id == attempt.lease and not is_here:
                    tenancy.fetch(Fetcher.written, None, index, layout.written(attempt.lease))
                if not is_here:
                    _fetch_output(tenancy, attempt)


def gather(spec: Spec, store: Reader, tenancy: Tenancy) -> None:
    """Before a release: whatever is still missing from this place, also from its earlier leases."""
    service, lease = tenancy.service, tenancy.lease
    attempts = [] if service.in_place else store.attempts(place=lease.place)
    if not attempts:
        return
    best = _best(spec, store) if spec.collect != "none" else []
    best_here = [attempt for _, attempt in best if attempt.lease == lease.id]
    if not (tenancy.reachable or service.keeps_files):
        for attempt in [] if service.shared_root else best_here:
            if not is_collected(store.folder, attempt):
                service.context.notify(f"Trial {attempt.trial} is the best, and its files went with {lease.label}.")
        return
    trials, wanted = store.trials(), {attempt.id for _, attempt in best}
    for attempt in attempts:
        trial = trials[attempt.trial]
        if trial.service != lease.service and attempt.number == trial.attempts:
            continue
        log = store.folder / layout.log(attempt.trial_id, attempt.number, 0)
        if attempt.log_size is None or attempt.log_size > (log.stat().st_size if log.exists() else 0):
            follow_logs(tenancy, attempt)
        latest = attempt.number == trial.attempts and not trial.state.is_open
        if (attempt.id in wanted or (latest and spec.collect == "all")) and not is_collected(store.folder, attempt):
            _fetch_output(tenancy, attempt)
    # Where each trial has a worker of its own, what it wrote beside the code is wanted only if its output is.
    has_run = any(attempt.lease == lease.id and attempt.started for attempt in attempts)
    is_one_trials = tenancy.place and tenancy.place.once and spec.collect == "best"
    if has_run and spec.collect != "none" and (best_here or not is_one_trials):
        notify = service.context.notify_once
        tenancy.fetch(Fetcher.written, notify, layout.written_index(lease.id), layout.written(lease.id))


def _best(spec: Spec, store: Reader) -> list[tuple[Trial, Attempt]]:
    """The winners with all their repeats that have ended, each with the attempt that its value is from."""
    trials = [store.trial(str(sequence)) for winner in winners(spec, store) for sequence in winner.sequences]
    return [(trial, attempt) for trial in trials if trial.values and (attempt := valued_attempt(store, trial))]


def _may_have(tenancy: Tenancy, trial: Trial, attempt: Attempt) -> bool:
    lease = tenancy.lease
    return lease.id == attempt.lease or (lease.place == attempt.place and lease.service == trial.service)


def _fetch_output(tenancy: Tenancy, attempt: Attempt) -> None:
    if not tenancy.service.shared_root:
        is_its_disk = tenancy.service.keeps_files or tenancy.lease.id == attempt.lease
        tenancy.fetch(Fetcher.output, stamp(attempt), is_its_disk, layout.output(attempt.trial_id))
