"""The best trial of each version of the code, as results of different code may not be comparable."""

from collections import defaultdict
from typing import NamedTuple

from trialyard.analysis.ranking import best_of
from trialyard.analysis.readings import valued_attempt
from trialyard.spec.leases import CodeVersion
from trialyard.spec.records import Trial
from trialyard.spec.search import SearchSpec
from trialyard.store.reader import Reader


class VersionBest(NamedTuple):
    version: CodeVersion | None  # None for trials that ran before versions were stored
    trials: int  # that gave a result with it
    best: Trial


def best_of_each(spec: SearchSpec, store: Reader) -> list[VersionBest]:
    """Oldest first. Empty unless trials that rank ran different versions."""
    if store.count_code_versions() < 2:
        return []
    groups: dict[str | None, list[Trial]] = defaultdict(list)
    versions: dict[str | None, CodeVersion | None] = {}
    for trial in store.trials():
        if trial.attempts and (trial.values or spec.repeats > 1) and not trial.excluded:
            attempt = valued_attempt(store, trial)
            version = attempt.code if attempt else None
            versions.setdefault(name := version.hash if version else None, version)
            groups[name].append(trial)
    found = [
        VersionBest(versions[name], sum(bool(trial.values) for trial in trials), best)
        for name, trials in groups.items()
        if (best := best_of(spec, trials))
    ]
    return found if len(found) > 1 else []
