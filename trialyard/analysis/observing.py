"""What a case measured: for each metric, one value per repeat."""

import statistics
from collections import Counter, defaultdict

from trialyard.analysis import noise
from trialyard.analysis.cases import Case, workers_of
from trialyard.analysis.comparison import duration
from trialyard.analysis.merging import REDUCTIONS, RETURN_CODE, is_number
from trialyard.analysis.readings import Readings
from trialyard.search.settings import Outcome, mean, outcome_of, results_among
from trialyard.spec import direction
from trialyard.spec.records import State, Trial
from trialyard.store.reader import Reader

SECONDS = "trial_seconds"
_RUNNERS_UP = 3


def observe(store: Reader, case: Case) -> dict[str, noise.Observed]:
    if case.searched:
        return _objective(case)
    values: dict[str, list[float]] = defaultdict(list)
    swings: dict[str, noise.Swing] = {}
    diverged = Counter[str]()
    succeeded = case.succeeded()
    for trial in succeeded:
        measured, not_finite = _measured(store, case, trial)
        diverged.update(not_finite)
        for metric, (value, swing) in measured.items():
            values[metric].append(value)
            swings[metric] = swing
    failed = sum(outcome_of(t) is Outcome.FAILURE and t.state is not State.SUCCEEDED for t in case.trials)
    return {
        metric: noise.Observed(
            values[metric],
            swings[metric],
            failed=failed + diverged[metric],
            silent=len(succeeded) - len(values[metric]) - diverged[metric],
        )
        for metric in values
    }


def way(case: Case, metric: str) -> direction.Better | None:
    """A trial's own duration includes starting it, so it is judged only where `better` names it."""
    return None if metric == SECONDS and SECONDS not in case.better else direction.better(metric, case.better)


def _objective(case: Case) -> dict[str, noise.Observed]:
    """Two searches end on different settings, so only their objective compares. Those that came next show how much
    the best owes to luck."""
    settings = case.settings(_RUNNERS_UP)
    values = [[trial.value or 0.0 for trial in results_among(trials)] for trials in settings]
    if not values or not case.objectives:
        return {}
    luck = noise.of_values(list(map(mean, values)))
    failed = sum(outcome_of(trial) is Outcome.FAILURE for trial in settings[0])
    return {case.objectives[0].metric: noise.Observed(values[0], luck=luck, failed=failed)}


def _measured(store: Reader, case: Case, trial: Trial) -> tuple[dict[str, tuple[float, noise.Swing]], set[str]]:
    """Also returns the metrics for which some rank reported NaN or infinity. These have no value in this repeat."""
    not_finite: set[str] = set()
    by_rank: dict[str, list[float]] = defaultdict(list)
    curves: dict[str, list[float]] = {}
    for worker in workers_of(store, trial).values():
        for _, readings in sorted(worker.readings.items()):
            for metric, value in readings.metrics().items():
                if steps := _steps(readings, metric):
                    curves.setdefault(metric, steps)
                    if direction.is_speed(metric) and metric not in readings.finals:
                        value = statistics.median(steps)
                if is_number(value) and metric != RETURN_CODE:
                    by_rank[metric].append(float(value))
                elif isinstance(value, float) and metric != RETURN_CODE:
                    not_finite.add(metric)
    speeds = {metric: noise.of_steps(steps) for metric, steps in curves.items() if direction.is_speed(metric)}
    # A throughput that was worked out from the step times is as noisy as they are.
    borrowed = next((swing for metric, swing in speeds.items() if "step" in metric.lower()), noise.STILL)
    found = {}
    for metric, ranks in by_rank.items():
        worst = {"lower": "max", "higher": "min", None: "avg"}[way(case, metric)]
        reduced = REDUCTIONS[direction.by_glob(case.tag.get("reduce", {}), metric) or worst](ranks)
        if is_number(reduced) and metric not in not_finite:
            swing = borrowed if direction.is_speed(metric) else noise.of_curve(curves.get(metric, ()))
            found[metric] = reduced, speeds.get(metric, swing)
    # The objective may be another report than the final one.
    for goal, number in zip(case.objectives, trial.values or (), strict=False):
        found[goal.metric] = number, speeds.get(goal.metric, noise.STILL)
    if (not (found or not_finite) or SECONDS in case.better) and (seconds := duration(trial)):
        found[SECONDS] = seconds, noise.STILL
    return found, not_finite - found.keys()


def _steps(readings: Readings, metric: str) -> list[float]:
    return [float(row[metric]) for row in readings.intermediate() if is_number(row.get(metric))]
