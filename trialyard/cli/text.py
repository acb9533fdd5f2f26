"""How things read in a terminal."""

import contextlib
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from trialyard.analysis import means
from trialyard.analysis.phrases import assignments as assignments
from trialyard.analysis.phrases import inert as inert
from trialyard.analysis.phrases import parameters as parameters
from trialyard.analysis.phrases import score as score
from trialyard.analysis.phrases import short as short
from trialyard.analysis.phrases import tally as tally
from trialyard.analysis.versions import VersionBest
from trialyard.manager.progress import Watcher
from trialyard.spec.command import as_typed
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Trial
from trialyard.spec.search import SearchSpec
from trialyard.spec.space import flatten


def say(text: str) -> None:
    """Progress and notices go to stderr. A reader that has gone away must not end the run."""
    with contextlib.suppress(OSError):
        sys.stderr.write(f"{inert(text)}\n")


class Notices(Watcher):
    def notice(self, text: str) -> None:
        say(text)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def goal(spec: Spec) -> str:
    return ", ".join(f"{o.mode} '{o.metric}'" + ("" if o.use == "final" else f" ({o.use})") for o in spec.objective)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [[short(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def best_trial(spec: SearchSpec, trial: Trial) -> str:
    """With its parameters in full, to be copied."""
    lines = [f"Best: trial {trial.sequence} ({trial.id}), {score(spec, trial)}"]
    return inert("\n".join(lines + [f"  {name}: {as_typed(value)}" for name, value in flatten(trial.params).items()]))


def front_table(spec: Spec, front: Sequence[Trial]) -> str:
    repeated = any(trial.repeats for trial in front)
    header = ["trial", "id", *(objective.metric for objective in spec.objective), *["mean of"] * repeated, "parameters"]
    rows = (
        [t.sequence, t.id, *means.values(t), *[t.repeats and means.basis(t.repeats)] * repeated, parameters(t.params)]
        for t in front
    )
    return f"Pareto front:\n{table(header, rows)}"


def versions_table(spec: SearchSpec, versions: Sequence[VersionBest]) -> str:
    rows = [
        [
            version.hash if version else "unknown",
            version.commit[:10] if version and version.commit else None,
            trials,
            best.sequence,
            score(spec, best),
            assignments(best.params),
        ]
        for version, trials, best in versions
    ]
    shown = table(["code", "commit", "results", "best trial", "value", "parameters"], rows)
    ran = "ran" if all(one.version for one in versions) else "may have run"
    return f"\nThe trials {ran} different versions of the code. The best of each, oldest first:\n{shown}"
