"""What an experiment and its trials look like as MLflow's runs, within the names and sizes that MLflow accepts."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trialyard.analysis.confirmation import confirmation_in
from trialyard.analysis.ranking import top_ranking
from trialyard.analysis.readings import Readings, counted_attempt, valued_attempt
from trialyard.spec.experiment import Spec
from trialyard.spec.literals import as_text
from trialyard.spec.records import State, Trial
from trialyard.spec.space import flatten
from trialyard.spec.suite import run_id
from trialyard.store.reader import Reader

OWN_TAGS = ("trialyard.", "best.")
UID_TAG = "trialyard.uid"
TRIAL_TAG = "trialyard.trial"
ATTEMPT_TAG = "trialyard.attempt"
STATE_TAG = "trialyard.state"
PARENT_TAG = "mlflow.parentRunId"
COMMIT_TAG = "mlflow.source.git.commit"
RUNNING = "RUNNING"

LONGEST_NAME = 250
LONGEST_TEXT = 5000  # MLflow's releases and servers differ, and all since 2.8 take this much.
_TRIAL_STATUS = {State.SUCCEEDED: "FINISHED", State.EARLY_STOPPED: "FINISHED", State.FAILED: "FAILED"}
_EXPERIMENT_STATUS = {"running": RUNNING, "done": "FINISHED", "failed": "FAILED"}


class Point(NamedTuple):
    name: str
    value: float
    time_ms: int
    step: int


@dataclass
class Content:
    """All that one run is to hold."""

    name: str
    status: str
    started_ms: int
    ended_ms: int | None
    tags: dict[str, str]
    params: dict[str, str] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)


def of_trial(store: Reader, trial: Trial) -> Content:
    """Without its parameters and points, which `with_results` adds where they have to be sent."""
    attempt = valued_attempt(store, trial)
    ended = trial.ended or trial.started or store.fact("created")
    tags = {
        TRIAL_TAG: trial.id,
        ATTEMPT_TAG: counted_attempt(store, trial),
        STATE_TAG: trial.state.value,
        "trialyard.reason": trial.reason,
        "trialyard.excluded": trial.excluded,
        "trialyard.number": trial.sequence,
        "trialyard.repeat": trial.repeat,
        "trialyard.confirms": trial.confirms,
        "trialyard.service": trial.service,
        "trialyard.code": attempt.code.hash if attempt and attempt.code else None,
        COMMIT_TAG: attempt.code.commit if attempt and attempt.code else None,
    }
    name = f"trial {trial.sequence}"
    if "entry" in trial.tag:
        tags["trialyard.run"] = run_id(trial.tag["run"], trial.tag["channel"])
        name = f"{tags['trialyard.run']} ({name})"
    status = _TRIAL_STATUS.get(trial.state, "KILLED")
    return Content(name[:LONGEST_NAME], status, _ms(trial.started or ended), _ms(ended), _texts(tags))


def with_results(content: Content, store: Reader, spec: Spec, trial: Trial) -> Content:
    attempt = counted_attempt(store, trial)
    readings = Readings(store.measurements(trial.sequence, attempt))
    times = store.step_times(trial.sequence, attempt)
    points = _curves(readings, times)
    finals = dict(readings.finals)
    for objective, value in zip(spec.objectives_of(trial), trial.values or (), strict=False):
        if objective.use != "final":  # Then the metric's latest value need not be the one that the trial ranks by.
            finals[f"{objective.metric}_{objective.use}"] = value
    # MLflow shows the value with the highest step, and among those the latest. That has to be the final one.
    last = {point.name: point for point in points}
    ended_ms = max([content.ended_ms or 0, *(point.time_ms + 1 for point in points)])
    for name, final in finals.items():
        if not isinstance(final, str) and (name not in last or last[name].value != final):
            points.append(Point(name, final, ended_ms, last[name].step if name in last else 0))
    names = accepted_names(point.name for point in points)
    content.points = [point._replace(name=names[point.name]) for point in points]
    content.params = _texts({name: as_text(value) for name, value in flatten(trial.params).items()})
    reported_texts = {name: value for name, value in readings.metrics().items() if isinstance(value, str)}
    content.tags |= _texts({f"reported.{name}": text for name, text in reported_texts.items()})
    return content


def _curves(readings: Readings, times: Mapping[float, float]) -> list[Point]:
    """MLflow's steps are whole numbers. Where ours are not, the reports are counted, and `step` becomes a metric."""
    rows = readings.intermediate()
    steps = [float(row["step"]) for row in rows]
    are_whole = all(step.is_integer() and abs(step) < 2**53 for step in steps)
    return [
        Point(name, float(value), _ms(times.get(step, 0)), int(step) if are_whole else index)
        for index, (step, row) in enumerate(zip(steps, rows, strict=True))
        for name, value in row.items()
        if not isinstance(value, str) and (name != "step" or not are_whole)
    ]


def of_experiment(store: Reader, spec: Spec, now: float) -> Content:
    """The best setting is in tags, since MLflow lets no parameter change."""
    state, counts = store.state(), store.counts()
    tags: dict[str, Any] = {
        UID_TAG: store.fact("uid"),
        STATE_TAG: state,
        "trialyard.id": store.id,
        "trialyard.reason": (store.fact("reason") or "").partition("\n")[0] or None,
        "trialyard.trials": {name.value: count for name, count in sorted(counts.items()) if not name.is_open},
        "trialyard.code": store.fact("code", {}).get("version"),
    }
    points = []
    if not spec.is_suite:
        ranking = top_ranking(spec, store)
        best = ranking.best()
        tags |= {
            "trialyard.tuner": spec.tuner.name,
            "trialyard.objective": ", ".join(f"{goal.mode} {goal.metric}" for goal in spec.objective),
            "trialyard.searchSpace": json.dumps(spec.search_space),
            "trialyard.best": best and best.sequence,
            "trialyard.bestValues": best and best.values,
        }
        if confirmation := confirmation_in(spec, store):
            tags["trialyard.confirmation"] = confirmation.text
        if len(spec.objective) > 1:
            tags["trialyard.front"] = [trial.sequence for trial in ranking.winners()]
        tags |= {f"best.{name}": as_text(value) for name, value in flatten(best.params if best else {}).items()}
        names = accepted_names(f"best_{goal.metric}" for goal in spec.objective).values()
        values = best.values if best and best.values else [math.nan] * len(names)
        # MLflow shows the value at the highest step. So that must never fall, and a best that is excluded needs a NaN.
        if best or counts[State.SUCCEEDED]:
            points = [Point(name, value, _ms(now), counts.total()) for name, value in zip(names, values, strict=True)]
    status = _EXPERIMENT_STATUS.get(state, "KILLED")
    ended_ms = None if status == RUNNING else _ms(store.fact("ended") or now)
    return Content(store.id, status, _ms(store.fact("created")), ended_ms, _texts(tags), points=points)


def accepted_names(names: Iterable[str]) -> dict[str, str]:
    """For each name the one that it has in MLflow. Names that differ stay apart."""
    accepted = {name: _accepted(name) for name in names}
    uses = Counter(accepted.values())
    for name, new in accepted.items():
        if len(new) > LONGEST_NAME or (new != name and uses[new] > 1):
            digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
            accepted[name] = f"{new[: LONGEST_NAME - 9]}_{digest}"
    return accepted


def _accepted(name: str) -> str:
    """MLflow reads a name as a relative path, made of letters, digits, spaces and a few signs."""
    plain = re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))
    parts = [re.sub(r"^\.\.|^\.$", "_", part) or "_" for part in plain.split("/")]
    return "/".join(parts)


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Leaves out those that are None."""
    names = accepted_names(values)
    return {
        names[name]: as_text(value).replace("\0", " ").encode(errors="replace").decode()[:LONGEST_TEXT]
        for name, value in values.items()
        if value is not None
    }


def _ms(seconds: float) -> int:
    return max(0, round(seconds * 1000))
