"""What differs in a run that goes on with imported trials, or learns from them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from trialyard import wording
from trialyard.errors import InputError
from trialyard.search.fitting import fitted
from trialyard.spec.command import NO_COMMAND
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Trial
from trialyard.store.reader import Reader

FACT = "import"


def check_command(spec: Spec, store: Reader) -> None:
    if any(section.trial_command == NO_COMMAND for section in spec.services):
        budget = store.counts().total() + 20
        settings = {"trialCommand": "python train.py", "trialCodeDirectory": ".", "maxTrialNumber": str(budget)}
        raise InputError(
            f"{store.id} was imported, and has no command. To go on with it, give one, its folder and a budget:\n"
            f"  {wording.current().command('resume', store.id, settings)}\n"
            f"Or let a new experiment learn from it, with `warmStart: {store.id}` in its file."
        )


def in_space(spec: Spec, store: Reader, trials: Iterable[Trial]) -> Iterator[Trial]:
    """These trials of `store`. If it was imported, each has its parameters as this space has them, where they fit."""
    fact = store.fact(FACT)
    for trial in trials:
        params = fitted(spec.space, trial.params, fact["conditional"]) if fact else None
        yield replace(trial, params=params) if params else trial


def reshaped_results(spec: Spec, store: Reader) -> list[Trial]:
    """Copies, for its own tuner, of the imported results that lie in the experiment's space only once reshaped."""
    if store.fact(FACT) is None:
        return []
    outside = [t for t in store.each_trial() if t.values and not t.excluded and spec.space.point(t.params) is None]
    return [trial for trial in in_space(spec, store, outside) if spec.space.point(trial.params) is not None]
