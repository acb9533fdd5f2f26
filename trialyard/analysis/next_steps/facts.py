"""The next steps for one best trial, as plain data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialyard.analysis.appraisal.findings import Appraisal
from trialyard.analysis.appraisal.stored import appraisal_in
from trialyard.analysis.confirmation import confirmation_in
from trialyard.analysis.next_steps.checkpoints import checkpoints_in
from trialyard.analysis.next_steps.gain import Gain, confirmed_gain, gain_of
from trialyard.analysis.next_steps.rerun import Rerun, rerun_of
from trialyard.analysis.readings import valued_attempt
from trialyard.runner import layout
from trialyard.search.confirming.confirmation import Confirmation
from trialyard.search.confirming.race import latest_runs
from trialyard.search.ranking import Ranking
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Trial
from trialyard.store.reader import Reader


@dataclass(frozen=True)
class NextSteps:
    gain: Gain | None
    checkpoints: list[Path]  # the likeliest first
    rerun: Rerun | None
    confirmation: Confirmation | None
    appraisal: Appraisal

    def to_json(self, experiment: str) -> dict[str, Any]:
        """`experiment` is as a command takes it."""
        return {
            "gain": self.gain and self.gain.to_json(),
            "checkpoints": list(map(str, self.checkpoints)),
            "rerun": self.rerun and self.rerun.to_json(),
            "confirmation": self.confirmation and self.confirmation.to_json(),
            "luck": self.appraisal.luck and self.appraisal.luck.to_json(),
            "edges": [edge.to_json() for edge in self.appraisal.edges],
            "widen": self.appraisal.command_to_widen(experiment),
        }


def next_steps(store: Reader, spec: Spec, best: Trial, ranking: Ranking | None = None) -> NextSteps:
    """`best` is the winner of the experiment, or of one of a suite's tuned runs. With its ranking, it is appraised."""
    search, attempt = spec.search_of(best), valued_attempt(store, best)
    assert search
    own_trials = (trial for trial in store.each_trial() if not spec.is_suite or spec.search_of(trial) is search)
    top = store.folder.resolve()
    folders = [top / layout.output(best.id), top / layout.trials_written(best.id)]
    folders += [Path(saved)] if isinstance(saved := best.params.get("save_checkpoint_dir"), str) else []
    ran_here = any(section.name == best.service and section.platform == "local" for section in spec.services)
    confirmation = confirmation_in(search, store)
    if confirmation and best.confirms is not None:
        gain = confirmed_gain(search, confirmation, latest_runs(search, store.confirming_runs()))
    else:
        gain = gain_of(search, (trial for trial in own_trials if trial.confirms is None), best)
    appraisal = appraisal_in(spec, store, ranking, gain.baseline if gain else None) if ranking else Appraisal()
    return NextSteps(
        gain.without_luck(appraisal.gain) if gain and appraisal.gain else gain,
        checkpoints_in(folders, has_true_times=ran_here or folders[0].is_symlink()),
        rerun_of(store, spec, best, attempt) if attempt else None,
        confirmation,
        appraisal,
    )
