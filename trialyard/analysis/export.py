"""A trial as the plain record that exports and `--json` show."""

import functools
import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from trialyard.analysis import means
from trialyard.analysis.readings import label
from trialyard.spec.records import Trial

SUITE_TAGS = ("run", "entry", "channel", "quarantined")
RACE_TAGS = ("confirms", "race")
EXCLUDED = "excluded from the ranking"  # It stands in front of the reason, where `trialyard import` looks for it.


def record(trial: Trial) -> dict[str, Any]:
    return {
        "id": trial.id,
        "sequence": trial.sequence,
        "state": trial.state.value,
        "reason": reason_of(trial.reason, trial.excluded),
        "params": trial.params,
        "value": trial.value,
        **means.as_json(trial.repeats),
        "metrics": {name: label(value) for name, value in trial.metrics.items()},
        "intermediate": [{name: label(value) for name, value in row.items()} for row in trial.intermediate],
        "service": trial.service,
        "attempts": trial.attempts,
        "started": timestamp(trial.started),
        "ended": timestamp(trial.ended),
        **_of_suite(trial),
        **({} if trial.confirms is None else {"confirms": trial.confirms, "repeat": trial.repeat}),
    }


def reason_of(reason: str | None, excluded: bool) -> str | None:
    return "; ".join(filter(None, [EXCLUDED, reason])) if excluded else reason or None


def goal_cells(objectives: Iterable[tuple[str | None, str]], metric_constraints: Sequence[str]) -> dict[str, str]:
    """What each row of a table says of how the trials rank, so that an import finds the same winner.

    `objectives` has the mode and the metric of each.
    """
    cells = {
        "objective": ", ".join(f"{mode} {metric}" for mode, metric in objectives),
        "metricConstraints": json.dumps(metric_constraints) if metric_constraints else "",
    }
    return {name: text for name, text in cells.items() if text}


def _of_suite(trial: Trial) -> dict[str, Any]:
    if "entry" not in trial.tag:
        return {}
    return {key: trial.tag[key] for key in SUITE_TAGS} | {"repeat": trial.repeat}


def timestamp(seconds: float | None) -> str | None:
    """In ISO 8601, to the millisecond."""
    return None if seconds is None else timestamp_of_microseconds(int(seconds * 1e6 + 0.5))


def timestamp_of_microseconds(microseconds: int | None) -> str | None:
    """An export has many in each minute, and `datetime` is slow to write one."""
    if microseconds is None:
        return None
    minute, milliseconds = divmod(microseconds // 1000, 60_000)
    return _minute(minute) + _within_minute(milliseconds)


@functools.lru_cache(maxsize=1024)
def _minute(minute: int) -> str:
    return datetime.fromtimestamp(60 * minute, UTC).strftime("%Y-%m-%dT%H:%M:")


@functools.cache
def _within_minute(milliseconds: int) -> str:
    return f"{milliseconds // 1000:02}.{milliseconds % 1000:03}+00:00"
