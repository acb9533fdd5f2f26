"""What a suite's run has come to: a table, the summary file, the verdict of --against, and JUnit XML."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trialyard.analysis import means, results
from trialyard.analysis.comparison import duration
from trialyard.analysis.ranking import best_of
from trialyard.cli import formats, text
from trialyard.manager.suite.run_states import RunStates, as_stored
from trialyard.runner.metrics import direction
from trialyard.search import settings
from trialyard.spec.records import State, Trial
from trialyard.spec.suite import Run, SuiteSpec
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of


def run_states_of(store: Reader) -> RunStates:
    spec = spec_of(store)
    assert isinstance(spec, SuiteSpec)
    return as_stored(spec, store.trials())


def show(folder: Path, against: str | None = None, junit: str | None = None, stopped: bool = False) -> int:
    """Returns 1 on a regression. `against` and `junit` default to what the run was started with."""
    with Reader(folder) as store:
        run_states, fact = run_states_of(store), store.fact("suite")
    for problem in results.write_summary(folder):
        text.say(problem)
    with contextlib.suppress(BrokenPipeError):  # the exit status still has to tell
        print(table(rows(run_states)))
    against, junit, verdict = against or fact["against"], junit or fact["junit"], None
    try:
        if against and not stopped:
            from trialyard.analysis import regression  # with scipy
            from trialyard.cli import comparing

            verdict = regression.against(folder, against)
            with contextlib.suppress(BrokenPipeError):
                print()
                comparing.show_verdict(verdict)
    finally:
        if junit:
            from trialyard.cli import results as result_commands

            formats.write(result_commands.junit(folder, verdict), junit, None, "")
    return int(bool(verdict and verdict.failed))


def rows(run_states: RunStates) -> list[dict[str, Any]]:
    found = []
    for run in run_states.spec.runs:
        standing, trials = run_states.standing(run.id), list(run_states.trials[run.id].values())
        times = [seconds for trial in trials if (seconds := duration(trial)) is not None]
        found.append(
            {
                "id": run.id,
                "state": str(standing.state),
                "quarantined": run.quarantined,
                "service": run.task.service,
                "seconds": round(sum(times), 3) if times else None,
                **(_best_setting if run.search else _means)(run, trials),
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
            f"trial {row['trial']}: {row['reason']}" if row["reason"] else _result(row),
        ]
        for row in found
    )
    return text.table(["run", "state", "service", "seconds", "result"], cells)


def headline(metrics: Iterable[str]) -> list[str]:
    """The few to show in a line: speeds first."""
    names = [name for name in metrics if not name.startswith("info/") and not direction.is_tail(name)]
    return sorted(names, key=lambda name: (not direction.is_speed(name), name.endswith("_p50")))[:3]


def _result(row: dict[str, Any]) -> str:
    parts = []
    for name, value in row["result"].items():
        if repeats := row["repeats"].get(name):
            basis = means.counted(repeats["count"], repeats["planned"])
            parts.append(f"{text.short(name)}={means.with_spread(value, repeats['spread'])} ({basis})")
        else:
            parts.append(text.assignments({name: value}))
    return " ".join(parts)


def _best_setting(run: Run, trials: list[Trial]) -> dict[str, Any]:
    """Of a tuned run. `repeats` says, for each mean in `result`, what it rests on."""
    assert run.search
    best, metric = best_of(run.search, trials), run.search.objective[0].metric
    if best is None:
        return {"result": {}, "repeats": {}}
    chosen = {name: value for name, value in best.params.items() if name not in run.params}
    repeats = {metric: means.as_json(best.repeats)["repeats"]} if best.repeats else {}
    return {"result": {metric: best.value, **chosen}, "repeats": repeats}


def _means(run: Run, trials: list[Trial]) -> dict[str, Any]:
    """The same for a plain run. A repeat without a finite number is missing from a metric's count."""
    numbers: dict[str, list[float]] = {}
    for trial in trials:
        for name, value in trial.metrics.items() if trial.state is State.SUCCEEDED and not trial.excluded else ():
            if isinstance(value, int | float) and abs(value) < 1e300:
                numbers.setdefault(name, []).append(value)
    shown = {name: numbers[name] for name in headline(numbers)}
    repeats = {
        name: {"count": len(values), "planned": len(trials), "spread": settings.spread(values)}
        for name, values in shown.items()
        if len(trials) > 1
    }
    return {"result": {name: settings.mean(values) for name, values in shown.items()}, "repeats": repeats}
