"""An export in pieces. The store is opened anew for each, so a slow reader holds nothing and memory stays small."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from trialyard.analysis.export import record, trials_csv
from trialyard.analysis.readings import with_curves
from trialyard.spec.records import Trial
from trialyard.spec.space import flatten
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
    """The header needs every column, so the trials that bring a new one are found first, and lead each batch."""
    leaders: list[Trial] = []
    columns: set[tuple[str, str]] = set()
    last = -1
    for trial in (trial for batch in _batches(folder) for trial in batch):
        own = {*(("params", name) for name in flatten(trial.params)), *(("metrics", name) for name in trial.metrics)}
        if not leaders or not own <= columns:
            leaders.append(trial)
            columns |= own
        last = trial.sequence
    lead = trials_csv(leaders)
    # Of two blocks of the same rows, the second has no header.
    yield lead[: 2 * len(lead) - len(trials_csv(leaders * 2))]
    for batch in _batches(folder):
        # A trial that has ended meanwhile may have a metric with no column.
        fitting = (
            replace(trial, metrics={name: x for name, x in trial.metrics.items() if ("metrics", name) in columns})
            for trial in batch
            if trial.sequence <= last
        )
        yield trials_csv([*leaders, *fitting])[len(lead) :]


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
