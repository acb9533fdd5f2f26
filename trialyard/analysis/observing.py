"""What a case measured: for each metric, one value per repeat."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from trialyard.analysis.cases import Case, workers_of
from trialyard.analysis.merging import REDUCTIONS, RETURN_CODE, is_number
from trialyard.runner.metrics import direction
from trialyard.search.settings import Outcome, mean, outcome_of, results_among
from trialyard.spec.records import State, Trial
from trialyard.store.reader import Reader

SECONDS = "trial_seconds"
_RUNNERS_UP = 3
_STRETCHES = 5


@dataclass(frozen=True)
class Observed:
    """One metric of one case."""

    values: Sequence[float]  # There is one for each repeat that gave a finite number, so there may be none.
    # A hint at the noise of a lone value, as a fraction: how far its curve or a search's runners-up lie from it.
    scatter: float = 0.0
    failed: int = 0  # The repeats that failed, or reported NaN or infinity for it.
    silent: int = 0  # The repeats that succeeded without reporting it.


def observe(store: Reader, case: Case) -> dict[str, Observed]:
    if case.searched:
        return _objective(case)
    values: dict[str, list[float]] = defaultdict(list)
    scatter: dict[str, float] = {}
    diverged = Counter[str]()
    succeeded = case.succeeded()
    for trial in succeeded:
        measured, not_finite = _measured(store, case, trial)
        diverged.update(not_finite)
        for metric, one in measured.items():
            values[metric] += one.values
            scatter[metric] = one.scatter
    failed = sum(outcome_of(t) is Outcome.FAILURE and t.state is not State.SUCCEEDED for t in case.trials)
    return {
        metric: Observed(
            values[metric],
            scatter.get(metric, 0.0),
            failed=failed + diverged[metric],
            silent=len(succeeded) - len(values[metric]) - diverged[metric],
        )
        for metric in dict.fromkeys([*values, *diverged])
    }


def way(case: Case, metric: str) -> direction.Better | None:
    return None if is_ignored(case, metric) else direction.better(metric, case.better)


def is_ignored(case: Case, metric: str) -> bool:
    """A trial's own duration includes starting it, so it is judged only where `better` names it."""
    if metric == SECONDS:
        return case.better.get(SECONDS, "ignore") == "ignore"
    said = direction.by_glob(case.better, metric)
    return said == "ignore" if said else metric.startswith("info/")


def _objective(case: Case) -> dict[str, Observed]:
    """Two searches end on different settings, so only their objective compares. Those that came next show how much
    the best owes to luck."""
    settings = case.settings(_RUNNERS_UP)
    values = [[trial.value or 0.0 for trial in results_among(trials)] for trials in settings]
    if not values or not case.objectives:
        return {}
    failed = sum(outcome_of(trial) is Outcome.FAILURE for trial in settings[0])
    return {case.objectives[0].metric: Observed(values[0], _scatter(list(map(mean, values))), failed)}


def _measured(store: Reader, case: Case, trial: Trial) -> tuple[dict[str, Observed], list[str]]:
    """Also returns the metrics for which some rank reported NaN or infinity. These have no value in this repeat."""
    not_finite: set[str] = set()
    by_rank: dict[str, list[float]] = defaultdict(list)
    scatter: dict[str, float] = {}
    for worker in workers_of(store, trial).values():
        for _, readings in sorted(worker.readings.items()):
            for metric, value in readings.metrics().items():
                if steps := [float(row[metric]) for row in readings.intermediate() if is_number(row.get(metric))]:
                    scatter.setdefault(metric, _scatter_of_curve(metric, steps))
                    if direction.is_speed(metric) and metric not in readings.finals:
                        value = statistics.median(steps)
                if is_number(value) and metric != RETURN_CODE:
                    by_rank[metric].append(float(value))
                elif isinstance(value, float) and metric != RETURN_CODE:
                    not_finite.add(metric)
    # A throughput that was worked out from the step times is as noisy as they are.
    of_steps = next((x for metric, x in scatter.items() if direction.is_speed(metric) and "step" in metric.lower()), 0)
    found = {}
    for metric, ranks in by_rank.items():
        worst = {"lower": "max", "higher": "min", None: "avg"}[way(case, metric)]
        reduced = REDUCTIONS[direction.by_glob(case.tag.get("reduce", {}), metric) or worst](ranks)
        if is_number(reduced) and metric not in not_finite:
            found[metric] = Observed([reduced], scatter.get(metric, of_steps if direction.is_speed(metric) else 0))
    # The objective may be another report than the final one.
    for goal, number in zip(case.objectives, trial.values or (), strict=False):
        found[goal.metric] = Observed([number])
    if (not (found or not_finite) or SECONDS in case.better) and trial.started and trial.ended:
        found[SECONDS] = Observed([trial.ended - trial.started])
    return found, sorted(not_finite - found.keys())


def _scatter_of_curve(metric: str, steps: Sequence[float]) -> float:
    """A loss is no surer than its last few points are alike. A speed's jitter averages out, so whole stretches of
    the run are compared."""
    if len(steps) < _STRETCHES:
        return 0.0
    if not direction.is_speed(metric):
        return _scatter(steps[-_STRETCHES:])
    edges = [len(steps) * n // _STRETCHES for n in range(_STRETCHES + 1)]
    stretches = [statistics.median(steps[start:end]) for start, end in pairwise(edges)]
    # The first stretch holds the warm-up.
    return _scatter(stretches[1:])


def _scatter(values: Sequence[float]) -> float:
    size = max(map(abs, values))
    return statistics.stdev(value / size for value in values) if size and len(values) > 1 else 0.0
