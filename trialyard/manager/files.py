"""Decides which files of attempts on other machines come back, and when."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from trialyard.analysis.ranking import pareto_front
from trialyard.manager.fetcher import Fetcher, open_to_fill
from trialyard.manager.tenancy import Message, Tenancy
from trialyard.runner import layout
from trialyard.spec.experiment import Spec
from trialyard.spec.leases import Attempt
from trialyard.spec.records import Trial
from trialyard.store.reader import Reader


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
        tenancy.fetch(Fetcher.output, _stamp(attempt), layout.output(attempt.trial_id))


def gather(spec: Spec, store: Reader, tenancy: Tenancy) -> None:
    """Before a release: whatever is still missing from this place, also from its earlier leases."""
    if tenancy.service.in_place or not (tenancy.reachable or tenancy.service.keeps_files):
        return
    attempts = store.attempts(place=tenancy.lease.place)
    trials = store.trials() if attempts else []
    wanted = _wanted(spec, trials)
    for attempt in attempts:
        trial = trials[attempt.trial]
        if trial.service != tenancy.lease.service and attempt.number == trial.attempts:
            continue
        log = store.folder / layout.log(attempt.trial_id, attempt.number, 0)
        if attempt.log_size is None or attempt.log_size > (log.stat().st_size if log.exists() else 0):
            follow_logs(tenancy, attempt)
        latest = attempt.number == trial.attempts and not trial.state.is_open
        missing = not tenancy.service.shared_root and not (store.folder / _stamp(attempt)).exists()
        if latest and missing and wanted(trial.params):
            tenancy.fetch(Fetcher.output, _stamp(attempt), layout.output(attempt.trial_id))


def _stamp(attempt: Attempt) -> str:
    """Tells that the output folder is this attempt's, and whole."""
    return f"{layout.attempt_folder(attempt.trial_id, attempt.number, 0)}/collected"


def _wanted(spec: Spec, trials: list[Trial]) -> Callable[[object], bool]:
    if spec.collect != "best":
        return lambda params: spec.collect == "all"
    front = pareto_front(spec, trials)
    best = [trial.params for trial in (front if len(spec.objective) > 1 else front[:1])]
    return best.__contains__
