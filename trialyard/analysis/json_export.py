"""Trials as JSON, in pieces. The store is opened anew for each, so a slow reader holds nothing."""

import json
from collections.abc import Iterator
from pathlib import Path

from trialyard.analysis import export, means
from trialyard.analysis.ranking import settings_by_trial
from trialyard.analysis.readings import with_curves
from trialyard.store.scanner import Scanner
from trialyard.store.specs import spec_of

BATCH = 1000  # trials
PIECE = 500_000  # characters


def as_json(folder: Path) -> Iterator[str]:
    """A list, with a trial on each line."""
    with Scanner(folder) as store:
        links, settings = store.links(), settings_by_trial(spec_of(store), store)
    yield "["
    last, start = -1, "\n"
    while True:
        lines, size = [], 0
        with Scanner(folder) as store:
            for trial in store.following(last, BATCH):
                row = export.record(with_curves(store, trial)) | ({"link": links.get(trial.sequence)} if links else {})
                if leader := settings.get(trial.sequence):
                    row |= {"repeat": trial.repeat, "mean": leader.value, **means.as_json(leader.repeats)}
                lines.append(json.dumps(row, allow_nan=False))
                last, size = trial.sequence, size + len(lines[-1])
                if size >= PIECE:
                    break
        if not lines:
            break
        yield start + ",\n".join(lines)
        start = ",\n"
    yield "\n]\n"
