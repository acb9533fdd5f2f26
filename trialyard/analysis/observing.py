"""What a case measured: for each metric, one value per repeat."""

import statistics
from collections import defaultdict

from trialyard.analysis import direction, noise
from trialyard.analysis.cases import Case, workers_of
from trialyard.analysis.comparison import duration
from trialyard.analysis.merging import REDUCTIONS, RETURN_CODE, is_number
from trialyard.analysis.readings import Readings
from trialyard.spec.records import Trial
from trialyard.store.reader import Reader

SECONDS = "trial_seconds"
_RUNNERS_UP = 3


def observe(store: Reader, case: Case) -> dict[str, noise.Observed]:
    if case.searched:
        return _objective(case)
    values: dict[str, list[float]] = defaultdict(list)
    hints: dict[str, noise.Variance] = {}
    for trial in case.succeeded():
        for metric, (value, hint) in _measured(store, case, trial).items():
            values[metric].append(value)
            hints[metric] = hint
    return {metric: noise.Observed(values[metric], hints[metric]) for metric in values}


def way(case: Case, metric: str) -> direction.Better | None:
    """A trial's own duration includes starting it, so it is judged only where `better` names it."""
    return None if metric == SECONDS and SECONDS not in case.better else direction.better(metric, case.better)


def _objective(case: Case) -> dict[str, noise.Observed]:
    """Two searches end on different settings, so only their objective compares. Those that came next show how much
    the best owes to luck."""
    values = [[trial.value or 0.0 for trial in trials] for trials in case.settings()[:_RUNNERS_UP]]
    if not values or not case.objectives:
        return {}
    luck = noise.of_values([statistics.mean(repeats) for repeats in values])
    return {case.objectives[0].metric: noise.Observed(values[0], luck)}


def _measured(store: Reader, case: Case, trial: Trial) -> dict[str, tuple[float, noise.Variance]]:
    by_rank: dict[str, list[float]] = defaultdict(list)
    curves: dict[str, list[float]] = {}
    for worker in workers_of(store, trial).values():
        for _, readings in sorted(worker.readings.items()):
            for metric, value in readings.metrics().items():
                steps = _steps(readings, metric) if direction.is_speed(metric) else []
                if steps:
                    curves.setdefault(metric, steps)
                    value = value if metric in readings.finals else statistics.median(steps)
                if is_number(value) and metric != RETURN_CODE:
                    by_rank[metric].append(float(value))
    hints = {metric: noise.of_steps(steps) for metric, steps in curves.items()}
    # A throughput that was worked out from the step times is as noisy as they are.
    borrowed = next((hint for metric, hint in hints.items() if "step" in metric.lower()), noise.UNKNOWN)
    found = {}
    for metric, ranks in by_rank.items():
        worst = {"lower": "max", "higher": "min", None: "avg"}[way(case, metric)]
        reduced = REDUCTIONS[direction.by_glob(case.tag.get("reduce", {}), metric) or worst](ranks)
        if is_number(reduced):
            found[metric] = reduced, hints.get(metric, borrowed if direction.is_speed(metric) else noise.UNKNOWN)
    # The objective may be another report than the final one.
    for goal, number in zip(case.objectives, trial.values or (), strict=False):
        found[goal.metric] = number, hints.get(goal.metric, noise.UNKNOWN)
    if (not found or SECONDS in case.better) and (seconds := duration(trial)):
        found[SECONDS] = seconds, noise.UNKNOWN
    return found


def _steps(readings: Readings, metric: str) -> list[float]:
    return [float(row[metric]) for row in readings.intermediate() if is_number(row.get(metric))]
