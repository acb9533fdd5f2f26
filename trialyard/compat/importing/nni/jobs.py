"""Replays NNI's events and its manager's log into jobs, which is NNI's word for trials."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trialyard.compat.importing.nni.database import Metric, Stored, damaged, decoded
from trialyard.compat.importing.nni.files import opened
from trialyard.spec.records import Params

ENDS = ("SUCCEEDED", "FAILED", "USER_CANCELED", "SYS_CANCELED", "EARLY_STOPPED")
_DELIVERY = re.compile(r"Trial parameter: (\S+) (\{.*)")
# Why the manager ended a trial. It quotes the id when it passes on the assessor's word.
_CAUSES = {
    "time": re.compile(r"Trial job (\S+) has been canceled because it is over max trial duration"),
    "assessor": re.compile(r'\) cancelTrialJob: "(\S+)"'),
    "shutdown": re.compile(r"\) cancelTrialJob: (\w+)"),
}


class Record(NamedTuple):
    """A set of parameters, as a tuner or the user gave it."""

    id: int | str | None  # None: the user added it
    params: Params
    time: float

    @property
    def key(self) -> str:
        """The same for 6 and 6.0, as JavaScript writes a resumed trial's record anew."""
        return json.dumps([str(self.id), json.loads(json.dumps(self.params), parse_int=float)], sort_keys=True)


@dataclass
class Start:
    """One run of a job. A resume makes another, under the same id."""

    since: float  # the resume's time
    started: float | None = None
    metrics: list[Metric] = field(default_factory=list)


@dataclass
class Job:
    id: str
    starts: list[Start]
    sequence: int | None = None
    status: str = "UNKNOWN"
    ended: float | None = None
    message: str | None = None
    by_user: bool = False  # Whether the user cancelled it.
    listed: Record | None = None  # the parameters that NNI shows for it
    delivered: list[Record] = field(default_factory=list)  # those that the log says it got
    cause: str | None = None  # Why it ended, if the log says.


def jobs_of(stored: Stored, folder: Path) -> list[Job]:
    """In the order of their numbers."""
    jobs: dict[str, Job] = {}
    resumed: dict[str, float] = {}
    for event in stored.events:
        if not event.trial or event.name == "ADD_HYPERPARAMETER":
            continue
        if not re.fullmatch(r"[\w-]{1,64}", event.trial, re.ASCII):
            raise damaged(folder, f"a trial has the id {event.trial!r:.40}")
        job = jobs.setdefault(event.trial, Job(event.trial, [Start(0)]))
        if event.name == "ADD_RESUMED":
            resumed[job.id] = event.time or 0
        elif job.id in resumed:
            job.starts.append(Start(resumed.pop(job.id)))
        if event.name == "RUNNING" or (event.name == "WAITING" and job.starts[-1].started is None):
            job.starts[-1].started = event.time  # 2.x has no RUNNING for a short trial
        if event.name in ("WAITING", "RUNNING", *ENDS):
            job.listed = job.listed or _record(event.data, event.time)
        if job.sequence is None and isinstance(event.sequence, int):
            job.sequence = event.sequence
        job.by_user |= event.name == "USER_TO_CANCEL"
        job.status = "USER_CANCELED" if event.name == "USER_TO_CANCEL" else event.name
        job.ended = event.time if job.status in ENDS else None
        job.message = str(event.message) if event.message else job.message
    for metric in stored.metrics:
        if metric.trial in jobs and metric.type in ("FINAL", "PERIODICAL"):
            starts = jobs[metric.trial].starts
            next(s for s in reversed(starts) if s.since <= (metric.time or 0)).metrics.append(metric)
    for job in jobs.values():
        if job.status == "SUCCEEDED" and len(job.starts) > 1 and not job.starts[-1].metrics:  # the clock went back
            job.starts[-1].metrics, job.starts[-2].metrics = job.starts[-2].metrics, []
    return _in_order(list(jobs.values()))


def read_log(folder: Path, jobs: list[Job]) -> list[str] | None:
    """Adds to the jobs what nnimanager.log knows of them. Gives the states that it went through, if it is there."""
    by_id, states = {job.id: job for job in jobs}, []
    if (file := opened(folder, "log/nnimanager.log")) is None:
        return None
    with file:
        for line in (raw.decode(errors="replace") for raw in file):
            if (found := _DELIVERY.search(line)) and found[1] in by_id and (record := _record(found[2], None)):
                by_id[found[1]].delivered.append(record)
                by_id[found[1]].cause = None
            elif found := re.search(r"NNIManager status from: \w+ to: (\w+)", line):
                states.append(found[1])
            for cause, pattern in _CAUSES.items() if "cancel" in line else ():
                if (found := pattern.search(line)) and found[1] in by_id:
                    by_id[found[1]].cause = (cause == "shutdown" and by_id[found[1]].cause) or cause
    return states


def parameter_id(written: Any) -> int | str | None:
    """One form for an id that is text in one table and JSON in the other. Hyperband's ids are not numbers."""
    if written is None or written in ("", "null", "None"):
        return None
    return int(str(written).removesuffix(".0")) if re.fullmatch(r"[0-9]{1,18}(\.0)?", str(written)) else str(written)


def as_params(given: Any) -> Params:
    """A mapping that strict JSON can hold. A custom tuner's may have been anything."""
    plain = json.loads(json.dumps(given), parse_constant=str)
    return plain if isinstance(plain, dict) else {"parameters": plain}


def _record(data: Any, time: float | None) -> Record | None:
    record = decoded(data)
    if not isinstance(record, dict) or "parameters" not in record:
        return None
    return Record(parameter_id(record.get("parameter_id")), as_params(record["parameters"]), time or 0)


def _in_order(jobs: list[Job]) -> list[Job]:
    """Sorts the jobs by their numbers. After a resume NNI may start counting again, and those jobs come later."""
    rounds: list[dict[int, list[Job]]] = [defaultdict(list)]
    for job in jobs:
        if job.sequence in rounds[-1]:
            rounds.append(defaultdict(list))
        rounds[-1][max(rounds[-1], default=0) if job.sequence is None else job.sequence].append(job)
    return [job for numbered in rounds for number in sorted(numbered) for job in numbered[number]]
