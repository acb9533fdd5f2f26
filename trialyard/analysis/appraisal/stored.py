"""The appraisal of an experiment, and the settings with which it would go on in wider ranges."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from trialyard.analysis.appraisal.findings import Appraisal, Edge
from trialyard.analysis.ranking import ranking_of
from trialyard.analysis.sample import sampled
from trialyard.errors import InputError, dotted
from trialyard.search.ranking import Ranking
from trialyard.spec import overrides
from trialyard.spec.experiment import Spec
from trialyard.spec.node import Node
from trialyard.spec.records import Trial
from trialyard.spec.values import format_duration
from trialyard.store.reader import Reader

FEWEST_MORE = 10  # A finished search gets half as many settings again, and at least these.


def appraisal_of(spec: Spec, trials: Sequence[Trial]) -> Appraisal:
    """Of all of an experiment's trials, in their order. It has no command."""
    by_number = {trial.sequence: trial for trial in trials}

    def numbered(numbers: Iterable[int]) -> list[Trial]:
        return [by_number[number] for number in numbers if number in by_number]

    return _appraisal(spec, ranking_of(spec, trials), len(trials), numbered, None)


def appraisal_in(spec: Spec, store: Reader, ranking: Ranking, baseline: Trial | None = None) -> Appraisal:
    found = _appraisal(spec, ranking, store.counts().total(), store.numbered, baseline)
    if found.edges and _may_go_further(spec, store, ranking):
        return replace(found, widening=_widening(spec, store, found.edges))
    return replace(found, edges=())


def _appraisal(
    spec: Spec, ranking: Ranking, total: int, numbered: Callable[[Iterable[int]], list[Trial]], baseline: Trial | None
) -> Appraisal:
    """It is empty for a suite and for several objectives, which have no one best setting."""
    if len(spec.objective) != 1 or len(ranking.ranked) < 2:
        return Appraisal()
    from trialyard.analysis.appraisal.appraise import LEADERS, appraise  # It imports scipy, which takes long.

    leaders = ranking.trials(ranking.ranked[:LEADERS])
    best, sample = leaders[0], sampled(spec, total)
    wanted = {number for one in (*leaders, baseline) if one for number in one.sequences}
    wanted |= set() if best.confirms is None else {best.confirms}
    found = appraise(spec, numbered(sorted(wanted.union(sample))), best, baseline, is_sample=len(sample) < total)
    # A race has measured what the model can only estimate.
    return Appraisal(edges=found.edges) if ranking.race else found


def _may_go_further(spec: Spec, store: Reader, ranking: Ranking) -> bool:
    objective, value = spec.objective[0], ranking.means[0][ranking.ranked[0]]
    has_arrived = objective.target is not None and objective.sign * (value - objective.target) <= 0
    return not has_arrived and store.fact("replay") is None


def _widening(spec: Spec, store: Reader, edges: Sequence[Edge]) -> tuple[str, dict[str, str]]:
    settings = _wider_space(spec, edges)
    if store.state() == "running":
        return "update", settings
    count, active_s = store.count_searched(), store.fact("activeSeconds", 0)
    more = max(FEWEST_MORE, count // spec.repeats // 2)
    if spec.max_trial_number and count + FEWEST_MORE * spec.repeats > spec.max_trial_number:
        settings["maxTrialNumber"] = str(count + more * spec.repeats)
    if spec.max_experiment_duration and active_s >= spec.max_experiment_duration:
        settings["maxExperimentDuration"] = format_duration(math.ceil(1.5 * active_s))
    if spec.patience and store.state() == "done":  # It may be used up, and would end the run again at once.
        settings["patience"] = str(2 * spec.patience + spec.trial_concurrency)
    return "resume", settings


def _wider_space(spec: Spec, edges: Sequence[Edge]) -> dict[str, str]:
    """One for each parameter. If `--set` cannot name one, as with an = in its name, it gives the whole space."""
    whole = Node.of({"searchSpace": spec.search_space}).plain()
    for edge in edges:
        parameter = whole
        for part in edge.key:
            parameter = parameter[part]
        parameter[next(name for name in parameter if name.lower() == "_value")] = edge.value
    settings = {dotted((*edge.key, "_value")): json.dumps(edge.value) for edge in edges}
    try:
        root = Node.of({"searchSpace": spec.search_space})
        for key, value in settings.items():
            root = overrides.apply(root, overrides.parse(f"{key}={value}"))
        if root.plain() == whole:
            return settings
    except InputError:
        pass
    return {"searchSpace": json.dumps(whole["searchSpace"])}
