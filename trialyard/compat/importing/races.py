"""Brings back the runs of `confirm` from an export, so that the confirmed winner is the best trial here too."""

from collections.abc import Sequence
from typing import Any

from trialyard.compat.importing.study import Record
from trialyard.search.confirming.plan import Plan
from trialyard.search.confirming.race import goal_of
from trialyard.spec.experiment import Spec


def last_race(spec: Spec, records: Sequence[Record]) -> Plan | None:
    """It is closed, and names no code that it ran on, so a later `confirm` starts a new one."""
    runs = {index: record for index, record in enumerate(records) if record.confirms is not None}
    if not runs:
        return None
    race = max(run.race for run in runs.values())
    runs = {index: run for index, run in runs.items() if run.race == race}
    return Plan(
        race=race,
        goal=goal_of(spec),
        conditions="",
        first_seed=min(run.repeat for run in runs.values()),
        candidates=list(dict.fromkeys(run.confirms or 0 for run in runs.values())),
        baseline=None,
        full_budget={},
        since=min(runs),
        limit=len(runs),
        margin=None,
        is_open=False,
    )


def tag_of(record: Record, plan: Plan | None) -> dict[str, Any]:
    if plan is None or record.confirms is None:
        return {"added": True}  # No tuner of ours proposed it.
    return {"confirms": record.confirms, "race": record.race, "goal": plan.goal, "since": plan.since}
