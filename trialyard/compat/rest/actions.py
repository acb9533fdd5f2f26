"""What NNI's clients may ask of an experiment."""

import contextlib
import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trialyard.compat.rest.replies import Replies
from trialyard.errors import InputError
from trialyard.manager.control import additions, client, detach
from trialyard.spec.records import Trial
from trialyard.store import lock
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of

UPDATE_TYPES = {
    "TRIAL_CONCURRENCY": "trialConcurrency",
    "MAX_EXEC_DURATION": "maxExperimentDuration",
    "MAX_TRIAL_NUM": "maxTrialNumber",
    "SEARCH_SPACE": "searchSpace",
}
KILL_S = 30


def update(folder: Path, key: str, value: Any, settings: Sequence[str] = ()) -> None:
    """`key` is one of UPDATE_TYPES' values. `settings` give a manager the secrets that are not stored."""
    client.change(folder, {key: value})
    if key != "trialConcurrency":
        _revive(folder, settings)


def add(folder: Path, params: Any, settings: Sequence[str] = ()) -> int:
    if not isinstance(params, dict):
        raise InputError('Expected the parameters of one trial, such as {"lr": 0.1}.')
    # The stock UI has asked about values outside the space, but it knows nothing of the constraints.
    with Reader(folder) as store:
        additions.check_constraints(spec_of(store), params)
    sequence = client.add(folder, params, anywhere=True)
    _revive(folder, settings)
    return sequence


def known_trial(replies: Replies, trial_id: str) -> Trial:
    if trial := replies.stored_trial(trial_id):
        return trial
    raise InputError(f"There is no trial '{trial_id}'.")


def kill(folder: Path, trial_id: str) -> None:
    """Returns when the trial has ended. One that had ended already keeps its result."""
    replies = Replies(folder)
    trial = known_trial(replies, trial_id)
    try:
        client.cancel(folder, [str(trial.sequence)])
    except InputError:
        if known_trial(replies, trial_id).state.is_open:
            raise
    deadline = time.monotonic() + KILL_S
    while known_trial(replies, trial_id).state.is_open and lock.is_held(folder) and time.monotonic() < deadline:
        time.sleep(0.05)


def import_data(folder: Path, rows: Any) -> str:
    """Also takes what /export-data gives, whose values are JSON in strings."""
    if not isinstance(rows, list):
        raise InputError('Expected a list, such as [{"parameter": {"lr": 0.1}, "value": 0.9}].')
    return client.import_results(folder, [_result(row, number) for number, row in enumerate(rows, 1)])


def _result(row: Any, number: int) -> tuple[dict[str, Any], Any]:
    if not (isinstance(row, dict) and isinstance(row.get("parameter"), dict) and "value" in row):
        raise InputError(f'Record {number} needs "parameter", a mapping of names to values, and "value".')
    with contextlib.suppress(ValueError, TypeError):
        return row["parameter"], json.loads(row["value"])
    return row["parameter"], row["value"]


def _revive(folder: Path, settings: Sequence[str]) -> None:
    """Resumes an experiment that was done and has a larger budget now, as NNI's manager would simply go on."""
    while True:
        with Reader(folder) as store:
            if store.state() != "done":
                return
            spec, has_open = spec_of(store), any(state.is_open for state in store.counts())
            is_full = store.count_searched() >= (spec.max_trial_number or math.inf) and not has_open
            if is_full or store.fact("activeSeconds", 0) >= (spec.max_experiment_duration or math.inf):
                return
        try:
            detach.resume(folder, settings=settings, from_server=True)
            return
        except InputError:
            if not lock.is_held(folder):
                raise
            time.sleep(0.1)  # Another request holds the lock, and may be starting a manager.
