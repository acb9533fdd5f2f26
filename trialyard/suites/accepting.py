"""Accepts a change that is meant: a night's results become the reference of the nights after it."""

from collections.abc import Sequence
from pathlib import Path

from trialyard.analysis import verdict as verdicts
from trialyard.analysis.verdict import ACCEPTABLE, Verdict, some
from trialyard.errors import InputError
from trialyard.manager.suite.run_states import as_stored
from trialyard.spec.suite import Run, SuiteSpec
from trialyard.store.lock import Lock
from trialyard.store.specs import spec_of
from trialyard.store.writer import Writer
from trialyard.suites.edges import matches, no_match

DEFAULT_REFERENCE = "last:5"  # For a night that was run without --against.


def accept(folder: Path, patterns: Sequence[str] = ()) -> str:
    """Without a pattern, it takes the runs that have changed for the worse. Returns what to tell the user."""
    with Lock(folder), Writer(folder) as store:
        spec, stored = spec_of(store), Verdict.stored(store)
        if not isinstance(spec, SuiteSpec):
            raise InputError(f"{store.id} is no suite's run. Only those have a verdict to accept.")
        verdict = stored or _judged_now(folder, store.fact("suite")["against"] or DEFAULT_REFERENCE)
        changed = [change.run_id for change in verdict.changes if change.status in ACCEPTABLE]
        run_ids = _matching(spec.runs, patterns) if patterns else list(dict.fromkeys(changed))
        if not run_ids:
            raise InputError(f"No result of {store.id} is to be accepted. To make it a run's reference, name the run.")
        states = as_stored(spec, store.trials())
        for run_id in run_ids if patterns else ():
            if (standing := states.standing(run_id)).is_bad or standing.is_open:
                raise InputError(f"{run_id} {standing.in_words}, so it has no result to accept. Retry it first.")
        accepted = sorted({*store.fact(verdicts.ACCEPTED_FACT, []), *run_ids})
        store.set_facts(**{verdicts.ACCEPTED_FACT: accepted})
        if stored:
            verdict = stored.accepting(set(accepted))
            store.set_facts(**{verdicts.FACT: verdict.to_store()})
            if store.fact("state") == "failed" and store.fact(verdicts.DECISIVE_FACT):
                failure = verdict.failure()
                store.set_facts(state="failed" if failure else "done", reason=failure or "its changes were accepted")
        store.sync()
        return f"Accepted {some(run_ids)}. From now on, last:N judges by {store.id} and the nights after it."


def _judged_now(folder: Path, reference: str) -> Verdict:
    from trialyard.analysis import regression  # It imports scipy.

    return regression.against(folder, reference)


def _matching(runs: Sequence[Run], patterns: Sequence[str]) -> list[str]:
    found: list[str] = []
    by_id = {run.id for run in runs}
    for pattern in patterns:
        # An id may hold characters that a pattern gives a meaning to.
        ids = [pattern] if pattern in by_id else [run.id for run in runs if matches(pattern, run)]
        if not ids:
            raise InputError(no_match(pattern, runs))
        found += ids
    return list(dict.fromkeys(found))
