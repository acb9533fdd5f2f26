"""Finds the parameters that each job really ran with.

NNI 3.0 gives parameters to whichever trial asks first, but lists them in the order of submission. A trial's
reports carry the id of those that it got, and the manager's log has a line for each delivery.
"""

from collections import Counter, defaultdict
from typing import Literal, NamedTuple

from trialyard.compat.importing.nni.jobs import Job, Record, parameter_id


class Pair(NamedTuple):
    record: Record | None
    # Proven by its reports or the log, guessed among several, or lost if NNI stored its parameters nowhere.
    evidence: Literal["proven", "guessed", "lost"]


def pair(jobs: list[Job], may_be_mixed: bool) -> dict[str, Pair]:
    """The parameters of each job's last start, by job id. A job that NNI resumed got the listed ones that time."""
    by_id: dict[object, list[Record]] = defaultdict(list)
    for job in jobs:
        if job.listed:
            by_id[job.listed.id].append(job.listed)
    pairs: dict[str, Pair] = {}
    for job in jobs:
        if job.starts[-1].metrics:
            pairs[job.id] = _by_reports(job, by_id, may_be_mixed)
        elif job.listed and (len(job.starts) > 1 or not (may_be_mixed or job.delivered)):
            pairs[job.id] = Pair(job.listed, "proven")
        elif job.delivered:
            pairs[job.id] = Pair(job.delivered[-1], "proven")
    return pairs | _by_elimination([job for job in jobs if job.id not in pairs], jobs, pairs)


def reported_id(job: Job) -> int | str | None:
    metrics = job.starts[-1].metrics
    return parameter_id(next((m for m in metrics if m.type == "FINAL"), metrics[-1]).parameter_id)


def _by_reports(job: Job, by_id: dict[object, list[Record]], may_be_mixed: bool) -> Pair:
    wanted = reported_id(job)
    if delivered := [record for record in job.delivered if record.id == wanted]:
        return Pair(delivered[-1], "proven")
    records = by_id.get(wanted, [])
    if job.listed and not may_be_mixed and not records:
        return Pair(job.listed, "proven")
    if not records:
        return Pair(job.listed, "lost")
    # Ids repeat only across a resume. Trials that the user added have no id, so their reports cannot tell them apart.
    alike = may_be_mixed and wanted is None and len({record.key for record in records}) > 1
    own = job.listed if job.listed and job.listed.id == wanted else None
    return Pair(own or _nearest(job, records), "guessed" if alike else "proven")


def _by_elimination(silent: list[Job], jobs: list[Job], pairs: dict[str, Pair]) -> dict[str, Pair]:
    """Jobs that left no trace share out the parameters that no other has had."""
    if not silent:
        return {}
    taken = Counter(pair.record.key for pair in pairs.values() if pair.record and pair.evidence != "lost")
    free: dict[str, Record] = {}  # by the job that it is listed for
    for job in sorted(jobs, key=lambda job: job.id not in pairs):
        if job.listed and taken[job.listed.key] > 0:
            taken[job.listed.key] -= 1
        elif job.listed:
            free[job.id] = job.listed
    certain = len(silent) == len(free) == 1
    found: dict[str, Record | None] = {job.id: free.pop(job.id) for job in silent if job.id in free}
    for job in silent:
        if job.id not in found and free:
            found[job.id] = nearest = _nearest(job, list(free.values()))
            free = {name: record for name, record in free.items() if record is not nearest}
    records = {job.id: found.get(job.id, job.listed) for job in silent}
    return {name: Pair(r, "lost" if not r else "proven" if certain else "guessed") for name, r in records.items()}


def _nearest(job: Job, records: list[Record]) -> Record:
    time = job.starts[-1].started or job.ended or 0
    return min(records, key=lambda record: abs(record.time - time))
