"""Sets experiments, and the services within them, side by side."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from trialyard.analysis import means
from trialyard.analysis.ranking import ranking_of
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Params, State, Trial
from trialyard.spec.space import flatten
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of


@dataclass(frozen=True)
class Compared:
    id: str
    spec: Spec
    trials: list[Trial]  # in sequence order, from the first
    family: str  # the same for an experiment and its replays

    @classmethod
    def of(cls, store: Reader) -> Self:
        return cls(store.id, spec_of(store), store.trials(), store.fact("replayOf") or store.fact("uid"))


def compare(runs: Sequence[Compared]) -> dict[str, Any]:
    """`experiments` and `services` are summaries. `parameters` are those whose best values differ, by experiment.
    `pairs` sets each trial of an experiment beside its replays."""
    experiments, services = [], []
    for run in runs:
        ranking = ranking_of(run.spec, run.trials)
        experiments.append(_summary(run, run.trials, ranking.best()))
        for service in _services(run.trials):
            there = [row for row in ranking.ranked if run.trials[row].service == service]
            best = next(iter(ranking.trials(there[:1])), None)
            services.append(_summary(run, [trial for trial in run.trials if trial.service == service], best))
    winners = {row["experiment"]: flatten(row["params"]) for row in experiments if row["params"] is not None}
    return {"experiments": experiments, "services": services, "parameters": differing(winners), "pairs": _pairs(runs)}


def _summary(run: Compared, trials: Sequence[Trial], best: Trial | None) -> dict[str, Any]:
    # A mean is known only once the last of its repeats has ended.
    found = max(run.trials[sequence].ended or 0 for sequence in best.sequences) if best else None
    durations = [seconds for trial in trials if trial.state is State.SUCCEEDED and (seconds := duration(trial))]
    objective = next(iter(run.spec.objective), None)
    return {
        "experiment": run.id,
        "service": "+".join(_services(trials)),
        "metric": objective and objective.metric,
        "mode": objective and objective.mode,
        "trials": len(trials),
        "failures": sum(trial.state in (State.FAILED, State.TIMED_OUT) for trial in trials),
        "best": best.value if best else None,
        **means.as_json(best.repeats if best else None),
        "bestTrial": best.sequence if best else None,
        "secondsToBest": _busy_s(run.trials, found) if found else None,
        "medianTrialSeconds": round(statistics.median(durations), 3) if durations else None,
        "params": best.params if best else None,
    }


def _busy_s(trials: Sequence[Trial], until: float) -> float:
    """The time in which some trial ran. The hours in which an experiment lay stopped say nothing about it."""
    total = covered = 0.0
    for started, ended in sorted((trial.started, trial.ended or until) for trial in trials if trial.started):
        total += max(0.0, min(ended, until) - max(started, covered))
        covered = max(covered, ended)
    return round(total, 3)


def duration(trial: Trial) -> float | None:
    return round(trial.ended - trial.started, 3) if trial.started and trial.ended else None


def _services(trials: Sequence[Trial]) -> list[str]:
    return sorted({trial.service for trial in trials if trial.service})


def differing(best: Mapping[str, Params]) -> dict[str, dict[str, Any]]:
    """Of each experiment's flat parameters, those that are not the same in all."""
    names = dict.fromkeys(name for params in best.values() for name in params)
    by_name = {name: {run: params.get(name) for run, params in best.items()} for name in names}
    return {name: values for name, values in by_name.items() if len(set(map(json.dumps, values.values()))) > 1}


def _pairs(runs: Sequence[Compared]) -> list[dict[str, Any]]:
    pairs = []
    for family in dict.fromkeys(run.family for run in runs):
        members = [run for run in runs if run.family == family]
        searched = ([trial for trial in run.trials if trial.confirms is None] for run in members)
        for trials in zip(*searched, strict=False) if len(members) > 1 else ():
            results = {
                run.id: {
                    "state": t.state.value,
                    "value": t.value,
                    "seconds": duration(t),
                    "service": t.service,
                }
                for run, t in zip(members, trials, strict=True)
            }
            pairs.append({"sequence": trials[0].sequence, "params": trials[0].params, "results": results})
    return pairs
