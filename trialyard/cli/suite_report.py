"""What a suite's run has come to: a table, the summary file, the verdict of --against, and JUnit XML."""

import contextlib
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trialyard.analysis import direction, reports, results
from trialyard.analysis.comparison import duration
from trialyard.analysis.ranking import best_of
from trialyard.cli import formats, text
from trialyard.errors import TrialyardError
from trialyard.manager.agenda import MISSED, Agenda, as_stored
from trialyard.spec.records import State, Trial
from trialyard.spec.suite import Run, SuiteSpec
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of


def agenda_of(store: Reader) -> Agenda:
    spec = spec_of(store)
    assert isinstance(spec, SuiteSpec)
    return as_stored(spec, store.trials())


def show(folder: Path, against: str | None = None, junit: str | None = None, stopped: bool = False) -> int:
    """Returns 1 on a regression. `against` and `junit` default to what the run was started with."""
    with Reader(folder) as store:
        agenda, fact = agenda_of(store), store.fact("suite")
    for problem in results.write_summary(folder):
        text.say(problem)
    found = rows(agenda)
    checks, code = [_check(fact["name"], row) for row in found], 0
    with contextlib.suppress(BrokenPipeError):  # the exit status still has to tell
        print(table(found))
    if (against := against or fact.get("against")) and not stopped:
        code = _judge(folder, against, checks)
    if junit := junit or fact.get("junit"):
        formats.write(reports.junit(fact["name"], checks), junit, None, "")
    return code


def nothing(name: str, junit: str | None) -> int:
    if junit:
        formats.write(reports.junit(name, []), junit, None, "")
    return 0


def rows(agenda: Agenda) -> list[dict[str, Any]]:
    found = []
    for run in agenda.spec.runs:
        standing, trials = agenda.standing(run.id), list(agenda.trials[run.id].values())
        times = [seconds for trial in trials if (seconds := duration(trial)) is not None]
        found.append(
            {
                "id": run.id,
                "state": str(standing.state),
                "quarantined": run.quarantined,
                "service": run.task.service,
                "seconds": round(sum(times), 3) if times else None,
                "result": _result(run, trials),
                "reason": standing.trial and standing.trial.reason,
                "trial": standing.trial and standing.trial.sequence,
            }
        )
    return found


def table(found: Iterable[dict[str, Any]]) -> str:
    cells = (
        [
            row["id"],
            row["state"] + " (quarantined)" * row["quarantined"],
            row["service"],
            row["seconds"] and round(row["seconds"], 1),
            f"trial {row['trial']}: {row['reason']}" if row["reason"] else text.assignments(row["result"]),
        ]
        for row in found
    )
    return text.table(["run", "state", "service", "seconds", "result"], cells)


def headline(metrics: Iterable[str]) -> list[str]:
    """The few to show in a line: speeds first."""
    names = [name for name in metrics if not name.startswith("info/") and not direction.is_tail(name)]
    return sorted(names, key=lambda name: (not direction.is_speed(name), name.endswith("_p50")))[:3]


def _result(run: Run, trials: list[Trial]) -> dict[str, Any]:
    """A tuned run's best setting, or else means over the repeats."""
    if run.search:
        best = best_of(run.search, trials)
        chosen = {name: value for name, value in best.params.items() if name not in run.params} if best else {}
        return {run.search.objective[0].metric: best.value, **chosen} if best else {}
    numbers: dict[str, list[float]] = {}
    for trial in trials:
        for name, value in trial.metrics.items() if trial.state is State.SUCCEEDED and not trial.excluded else ():
            if isinstance(value, int | float) and abs(value) < 1e300:
                numbers.setdefault(name, []).append(value)
    return {name: statistics.fmean(numbers[name]) for name in headline(numbers)}


def _check(suite: str, row: dict[str, Any]) -> reports.Check:
    outcomes = {State.SUCCEEDED: None, State.FAILED: "failure", State.TIMED_OUT: "failure", MISSED: "error"}
    outcome = outcomes.get(row["state"], "skipped")
    group, outcome = ("Quarantine", outcome and "skipped") if row["quarantined"] else (suite, outcome)
    reason = row["reason"] or ""
    message = reason if reason.startswith(row["state"]) else f"{row['state']}: {reason}"
    return reports.Check(group, row["id"], outcome, message, text.assignments(row["result"]), row["seconds"])


def _judge(folder: Path, against: str, checks: list[reports.Check]) -> int:
    from trialyard.analysis import regression
    from trialyard.cli import changes, comparing

    try:
        verdict = regression.against(folder, against)
    except TrialyardError as error:  # the runs' own outcomes are still to be written
        text.say(f"error: {error}")
        checks.append(reports.Check("against", against, "error", str(error)))
        return 1
    checks += changes.checks([change for change in verdict.changes if change.metric], True)
    with contextlib.suppress(BrokenPipeError):
        print()
        comparing.show_verdict(verdict)
    return int(verdict.failed)
