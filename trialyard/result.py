"""What the Python API gives back for an experiment."""

from dataclasses import dataclass, field
from pathlib import Path

from trialyard.analysis.ranking import ranking_of
from trialyard.analysis.readings import with_curves
from trialyard.spec.records import Trial
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of


@dataclass(frozen=True)
class Result:
    id: str
    folder: Path
    state: str  # running, done, stopped, failed or interrupted
    reason: str | None
    best: Trial | None  # with repeats its values are means, and its `repeats` has their count and spread
    front: list[Trial] = field(repr=False)  # with several objectives, the trials that no other beats in all
    trials: list[Trial] = field(repr=False)


def read_result(folder: Path) -> Result:
    with Reader(folder) as store:
        spec = spec_of(store)
        trials = [with_curves(store, trial) for trial in store.trials()]
        ranking = ranking_of(spec, trials)
        return Result(
            store.id,
            store.folder,
            store.state(),
            store.fact("reason"),
            ranking.best(),
            ranking.trials(ranking.front()),
            trials,
        )
