"""One trial and its reports, in NNI's shapes."""

import json
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from trialyard.analysis.readings import MONITOR, NODE, Readings
from trialyard.compat.rest.wire import Json, dumps, milliseconds, plain
from trialyard.runner import layout
from trialyard.spec.records import State, Trial, Value

STATUSES = {
    State.WAITING: "WAITING",
    State.RUNNING: "RUNNING",
    State.SUCCEEDED: "SUCCEEDED",
    State.FAILED: "FAILED",
    State.EARLY_STOPPED: "EARLY_STOPPED",
    State.TIMED_OUT: "EARLY_STOPPED",
    State.CANCELLED: "USER_CANCELED",
    State.SKIPPED: "SYS_CANCELED",
}
Timed = tuple[int, int, float | None, str, Value, float]  # node, rank, step, name, value, time


class Report(NamedTuple):
    kind: str  # PERIODICAL or FINAL
    number: int
    timestamp: int
    value: str  # JSON, in which NaN and Infinity are bare words


def reports(trial: Trial, objective: str, measurements: Iterable[Timed]) -> tuple[list[Report], Report | None]:
    """The intermediate ones in step order, and the final one. NNI knows one objective, and calls it `default`."""
    readings, times = Readings(), dict[float | None, int]()
    for node, rank, step, name, value, at in measurements:
        readings.add(node, rank, step, name, value)
        if step not in times and not node and not name.startswith((MONITOR, NODE)):
            times[step] = milliseconds(at)
    steps = sorted(step for step in times if step is not None)
    intermediate = [
        Report("PERIODICAL", number, times[step], _value({k: v for k, v in row.items() if k != "step"}, objective))
        for number, (step, row) in enumerate(zip(steps, readings.intermediate(), strict=True))
    ]
    finals = readings.finals
    if trial.state is State.SUCCEEDED and trial.value is not None:
        finals = finals | {objective: trial.value}  # with `use`, or with no final report, it is a step's value
    at = times.get(None) or milliseconds(trial.ended or 0)
    return intermediate, Report("FINAL", 0, at, _value(finals, objective)) if finals else None


def _value(values: Mapping[str, Value], objective: str) -> str:
    if objective not in values:
        return json.dumps(values)
    if values.keys() == {"default"}:
        return json.dumps(values["default"])
    return json.dumps({"default": None, **values} | {"default": values[objective]})


def metric(trial: Trial, report: Report) -> Json:
    return {
        "timestamp": report.timestamp,
        "trialJobId": trial.id,
        "parameterId": str(trial.sequence),
        "type": report.kind,
        "sequence": report.number,
        "data": dumps(report.value),  # encoded twice, or the stock UI shows nothing
    }


def job(folder: Path, trial: Trial, final: Report | None) -> Json:
    added = bool(trial.tag.get("added"))
    record = {
        "parameter_id": None if added else trial.sequence,
        "parameter_source": "customized" if added else "algorithm",
        "parameters": plain(trial.params),
        "parameter_index": 0,
    }
    row: Json = {
        "trialJobId": trial.id,
        "status": STATUSES[trial.state],
        "hyperParameters": [dumps(record)],
        # NNI's client needs a start, also of a trial that has had none.
        "startTime": milliseconds(trial.started or trial.ended or time.time()),
        "logPath": f"{folder}/trials/{trial.id}",
        "sequenceId": trial.sequence,
        "envId": f"{trial.service or 'no'}-env",
    }
    if trial.ended is not None and not trial.state.is_open:
        row["endTime"] = milliseconds(trial.ended)
    if message := "; ".join(filter(None, ["excluded from the ranking" if trial.excluded else "", trial.reason])):
        row["message"] = message
    if final and trial.state is State.SUCCEEDED:
        row["finalMetricData"] = [metric(trial, final)]
    if trial.state is State.FAILED:
        row["stderrPath"] = f"{folder}/{layout.log(trial.id, trial.attempts, 0)}"
    return row
