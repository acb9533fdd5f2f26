"""A copy of an experiment's folder is an experiment of its own. The workers stay the original's."""

import contextlib
from dataclasses import replace
from pathlib import Path

from trialyard.errors import TrialyardError
from trialyard.spec.records import State
from trialyard.store import database
from trialyard.store.home import new_id
from trialyard.store.reader import Reader
from trialyard.store.writer import Writer


def claim(store: Writer) -> None:
    """To be called before a store's leases are touched. A folder that was only moved keeps them."""
    here, before, uid = store.folder.resolve(), Path(store.fact("folder")), store.fact("uid")
    if before.resolve() == here:
        return
    if _uid_at(before) == uid:
        store.set_facts(uid=f"{store.id}-{new_id(8)}", replayOf=store.fact("replayOf") or uid)
        for lease in store.leases() + store.leases(released=True):
            store.drop_lease(lease)
        for trial in store.trials(State.WAITING, State.RUNNING):
            reason = "the experiment was copied while it ran"
            for attempt in store.attempts(trial.sequence):
                if attempt.outcome is None:
                    store.save_attempt(replace(attempt, outcome=State.CANCELLED, reason=reason, progress={}))
            store.update_trial(replace(trial, state=State.CANCELLED, reason=reason))
    store.set_facts(folder=str(here))
    store.commit()


def _uid_at(folder: Path) -> str | None:
    if (folder / database.FILE).exists():
        with contextlib.suppress(TrialyardError), Reader(folder) as other:
            return str(other.fact("uid"))
    return None
