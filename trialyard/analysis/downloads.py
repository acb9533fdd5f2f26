"""An export in pieces. The store is opened anew for each, so a slow reader holds nothing and memory stays small."""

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
HELD = 32_000_000  # characters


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


def as_csv(folder: Path) -> Iterator[str]:
    """The header needs the names of all trials. So that they are read only once, their lines are held until then."""
    with Scanner(folder) as store:
        spans = list(store.spans())
    names, room = export.csv_names([]), HELD
    held: dict[tuple[int, int], str] = {}
    for span in spans:
        columns = _columns(folder, span)
        if not columns.keys() <= set(names):  # The lines so far lack a cell, so they will be made again.
            names, held, room = export.csv_names([*names, *columns]), {}, HELD
        if room > 0:
            held[span] = export.csv_lines(names, columns)
            room -= len(held[span])
    yield export.to_csv(names, [])
    for span in spans:
        yield held.pop(span, "") or export.csv_lines(names, _columns(folder, span))


def _columns(folder: Path, span: tuple[int, int]) -> export.Columns:
    with Scanner(folder) as store:
        return export.csv_columns(store.fields(export.CSV_FIELDS, *span))
