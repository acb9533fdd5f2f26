"""An export in pieces. The store is opened anew for each, so a slow reader holds nothing and memory stays small."""

import json
from collections.abc import Iterator
from pathlib import Path

from trialyard.analysis.export import csv_columns, csv_row, record, to_csv
from trialyard.analysis.readings import with_curves
from trialyard.spec.records import Trial
from trialyard.store.scanner import Scanner

BATCH = 1000
PIECE = 500_000


def as_json(folder: Path) -> Iterator[str]:
    """As `trialyard export` writes it."""
    with Scanner(folder) as store:
        linked = store.has_links()
    yield "["
    start = "\n"
    for batch in _batches(folder):
        while batch:
            lines: list[str] = []
            size = 0
            with Scanner(folder) as store:
                while batch and size < PIECE:
                    trial = batch.pop(0)
                    link = {"link": _link(store, trial)} if linked else {}
                    lines.append(json.dumps(record(with_curves(store, trial)) | link, allow_nan=False))
                    size += len(lines[-1])
            yield start + ",\n".join(lines)
            start = ",\n"
    yield "\n]\n"


def as_csv(folder: Path) -> Iterator[str]:
    columns = csv_columns(trial for batch in _batches(folder) for trial in batch)
    yield to_csv(columns, [])
    for batch in _batches(folder):
        yield to_csv(columns, map(csv_row, batch), header=False)


def _batches(folder: Path) -> Iterator[list[Trial]]:
    last = -1
    while True:
        with Scanner(folder) as store:
            batch = store.following(last, BATCH)
        if not batch:
            return
        last = batch[-1].sequence
        yield batch


def _link(store: Scanner, trial: Trial) -> str | None:
    return next((store.link(attempt.lease) for attempt in store.attempts(trial.sequence)[-1:]), None)
