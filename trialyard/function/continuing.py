"""Decides what `tune` does with an `id` that exists: a notebook's cell has been run again, perhaps after an edit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialyard import wording
from trialyard.analysis.readings import readings_of
from trialyard.errors import InputError, listed
from trialyard.function import fingerprint
from trialyard.manager.provenance.code_versions import FUNCTION_FACT
from trialyard.runner.function.needs import UNFIT_WORKER
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Cause, Trial
from trialyard.store import home
from trialyard.store.lock import Lock
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of


@dataclass(frozen=True)
class Earlier:
    """How the stored experiment stands to the present call."""

    is_empty: bool = False  # It has no results, and is to be replaced.
    is_finished: bool = False  # It is done, and nothing is asked that it has not done.
    changed: tuple[str, ...] = ()  # The arguments that differ.
    to_retry: tuple[str, ...] = ()  # The trials that failed only for what their worker lacked.
    count: int = 0


def seed_of(folder: Path) -> int | None:
    with Reader(folder) as store:
        return spec_of(store).seed


def compared(folder: Path, spec: Spec, digests: dict[str, str]) -> Earlier:
    """`spec` has been resolved. Raises InputError if the earlier results would not belong with the new ones."""
    with Reader(folder) as store:
        stored, trials, before = spec_of(store), store.trials(), store.fact(FUNCTION_FACT)
        budget = {"maxTrialNumber": str(spec.max_trial_number)} if spec.max_trial_number else None
        resume = wording.current().command("resume", store.id, budget)
        if before is None:
            raise InputError(
                f"'{store.id}' is taken by another experiment. Choose another, or go on with: {resume}", ("id",)
            )
        edited = fingerprint.differences(before, digests)
        other_space = _differing(stored.search_space, spec.search_space)
        if (edited or other_space or store.fact("state") == "failed") and _has_nothing(store, trials):
            return Earlier(is_empty=True)
        if edited:
            raise InputError(
                f"the function is not the one that gave the results of '{store.id}'. This has changed: "
                f"{listed(edited)}. Choose another id. To go on with the stored function: {resume}",
                ("id",),
            )
        if other_space:
            raise InputError(
                f"'{store.id}' has another space, which differs in {listed(other_space)}. Choose another id, and "
                f'pass warm_start="{store.id}" to learn from its results.',
                ("id",),
            )
        _check_objectives(store, spec, [trial for trial in trials if trial.values])
        changed = _differing(store.fact("spec"), spec.to_store())
        to_retry = tuple(trial.id for trial in trials[: spec.max_trial_number] if trial.cause is Cause.UNFIT_WORKER)
        is_finished = store.fact("state") == "done" and not (changed or store.leases())
        return Earlier(False, is_finished, tuple(map(wording.current().key, changed)), to_retry, len(trials))


def set_aside(folder: Path) -> Path:
    """Frees an experiment's id. Its logs may still be wanted, so it is renamed and not deleted."""
    with Lock(folder):
        return folder.rename(folder.with_name(f"{folder.name}.replaced-{home.new_id(4)}"))


def _differing(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [key for key in now | before if repr(before.get(key)) != repr(now.get(key))]


def _has_nothing(store: Reader, trials: list[Trial]) -> bool:
    """Whether no trial runs, or has reported anything, as when the function had a mistake in it."""
    return not store.leases() and not any(
        readings_of(store, trial).metrics().keys() - {UNFIT_WORKER} for trial in trials
    )


def _check_objectives(store: Reader, spec: Spec, successes: list[Trial]) -> None:
    """Earlier trials are ranked anew by another objective, but only if they have reported it."""
    for objective in spec.objective:
        if successes and not any(objective.metric in trial.metrics for trial in successes):
            raise InputError(
                f"the trials of '{store.id}' have no metric '{objective.metric}', only "
                f"{listed(sorted(successes[0].metrics))}. Choose one of those, or another id.",
                ("objective", 0, "metric"),
            )
