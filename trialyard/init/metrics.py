"""Lists the metrics that a script gave in its one run, and picks the one to optimise."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from trialyard.init import labelled_numbers, option_words
from trialyard.init.output_patterns import patterns
from trialyard.init.probe import Probe
from trialyard.init.ranges import has
from trialyard.runner.code.working_folder import PARENT
from trialyard.runner.metrics import direction
from trialyard.runner.metrics.finished import read_finished
from trialyard.runner.observer.option import spaced
from trialyard.spec.search import MODES, Mode

MAX_FILES = 20
MAX_FILE_BYTES = 20 << 20  # A larger table is data.

_KINDS = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_BOOKKEEPING = r"^(\w+ )?(epochs?|step|iter|iteration)$|hp metric|v num|^(\w+ )?lr$|learning rate|grad norm|seed|flos"


@dataclass(frozen=True)
class Metric:
    name: str
    values: list[float]
    source: dict[str, Any] | None  # An entry of `metrics:`. None if the script reports it to Trialyard itself.
    place: str  # Where it was found, for the user.
    step: str | None = None  # What its points are counted in, if that is known: "epoch" or "step".
    is_redrawn: bool = False  # It is in a progress bar, which is drawn again every so often.

    @property
    def mode(self) -> Mode | None:
        return MODES.get(direction.of_objective(self.name))

    @property
    def is_result(self) -> bool:
        """Whether it may tell how good the model is, as a speed or a size of memory does not."""
        return not direction.is_speed(self.name) and not has("memory|mem|vram", spaced(self.name))

    @property
    def is_held_out(self) -> bool:
        return self._split() < 2

    @property
    def is_loss(self) -> bool:
        return has("loss|losses|cost|objective", spaced(self.name))

    def preference(self) -> tuple[Any, ...]:
        """The lowest is the best objective. A score says more than a loss, unless it can no longer rise."""
        words = spaced(self.name)
        is_stuck = self.mode == "maximize" and self.values[-1] in (1, 100)
        is_flat = len(self.values) > 2 and len(set(self.values)) == 1
        return (
            not self.is_result,
            self.mode is None,
            self._split(),
            has(labelled_numbers.BEST, words),
            is_stuck or is_flat,
            self.is_loss,
            has("precision|recall|top ?5|acc ?5", words),  # Each of these tells only a part.
            len(self.values) == 1,
            self.mode == "minimize",
            self._precision(),
            len(words.split()),
        )

    def _split(self) -> int:
        splits = (labelled_numbers.VALIDATION, labelled_numbers.TEST, None, labelled_numbers.TRAINING)
        return next((at for at, split in enumerate(splits) if split and has(split, spaced(self.name))), 2)

    def _precision(self) -> int:
        """Files have all the digits that printed numbers lack. But a table with no steps may be one of predictions."""
        if self.source is None:
            return 0
        if "regex" in self.source or self.source.get("jsonl") == "-":
            return 4 if "regex" in self.source else 3
        return 2 if "tensorboard" in self.source else 1 if self.step or len(self.values) == 1 else 5


def found_in(probe: Probe) -> list[Metric]:
    """The best objective comes first."""
    own = list(_reported(probe))
    metrics = own or [*_in_files(probe), *_in_output(probe)]
    settings = {(spaced(option.name.rpartition(".")[2]), str(option.value)) for option in probe.options}
    settings |= {(option.words, str(option.value)) for option in probe.options}

    def is_measured(metric: Metric) -> bool:
        words, last = spaced(metric.name), metric.values[-1]
        is_echo = any((words, text) in settings for text in (str(last), f"{last:g}"))
        return not is_echo and not has(f"{_BOOKKEEPING}|{option_words.BATCH_SIZE}", words)

    # Libraries print many numbers with names. Those are of interest only if the script gives nothing better.
    metrics = list(filter(is_measured, metrics))
    known = [metric for metric in metrics if metric.mode and metric.is_result]
    return sorted(known or [metric for metric in metrics if not _are_counts(metric)], key=Metric.preference)


def _are_counts(metric: Metric) -> bool:
    return metric.source is not None and len(metric.values) == 1 and metric.values[0].is_integer()


def _reported(probe: Probe) -> Iterator[Metric]:
    for name, last in probe.trial.metrics.items():
        curve = [row[name] for row in probe.trial.intermediate if name in row]
        if values := [value for value in curve or [last] if isinstance(value, float)]:
            yield Metric(name, values, None, "the script's own reports")


def _in_output(probe: Probe) -> Iterator[Metric]:
    in_objects = _read_by_epoch({"jsonl": "-"}, probe, "the output")
    yield from in_objects
    for one in patterns(probe.printed):
        if not any(other.name == one.name for other in in_objects):
            source = {"name": one.name, "regex": one.regex}
            yield Metric(one.name, one.values, source, "the output", one.step, one.is_redrawn)


def _in_files(probe: Probe) -> Iterator[Metric]:
    paths = sorted(path for path in probe.folder.rglob("*") if path.is_file())
    names = [PurePosixPath(path.relative_to(probe.folder)) for path in paths]
    names = [name for name in names if name.parts[0] != PARENT]
    texts = [text for option in probe.options for text in option.choices if isinstance(text, str) and text]

    if events := [name.parent for name in names if "tfevents" in name.name]:
        folder = _common_folder(events, texts)
        for metric in _read_by_epoch({"tensorboard": folder}, probe, f"TensorBoard's files in {folder}"):
            yield replace(metric, step=metric.step or "step")
    tables = [name for name in names if name.suffix in _KINDS and (probe.folder / name).stat().st_size < MAX_FILE_BYTES]
    for name in sorted(tables, key=lambda name: len(name.parts))[:MAX_FILES]:
        pattern = _for_any_trial(name, texts)
        if sum(other.match(pattern) for other in tables) > 1:
            pattern = str(PurePosixPath(_for_any_trial(name.parent, texts), glob.escape(name.name)))
        step = _step_of_table(probe.folder / name)
        for metric in _read_by_epoch({_KINDS[name.suffix]: pattern}, probe, str(name)):
            yield replace(metric, step=metric.step or step)


def _read_by_epoch(source: dict[str, Any], probe: Probe, place: str) -> list[Metric]:
    """Epochs are the better steps where there are any, as they mean the same whatever the batch size."""
    metrics = _read(source, probe, place)
    epoch = next((one.name for one in metrics if one.name.rpartition("/")[2].lower() == "epoch"), None)
    if epoch is None:
        return metrics
    by_epoch = _read({**source, "step": epoch.rpartition("/")[2]}, probe, place)
    return [replace(metric, step="epoch") for metric in by_epoch]


def _read(source: dict[str, Any], probe: Probe, place: str) -> list[Metric]:
    curves: dict[str, dict[float | None, float]] = {}
    for event in read_finished({"step": "step", **source}, str(probe.folder), probe.printed.encode()):
        if event["type"] == "report":
            for name, value in event["values"].items():
                if isinstance(value, float):
                    curves.setdefault(name, {})[event["step"]] = value
    return [Metric(name, _values(points), source, place) for name, points in curves.items()]


def _values(points: dict[float | None, float]) -> list[float]:
    return [points[step] for step in sorted(step for step in points if step is not None)] or [points[None]]


def _step_of_table(path: Path) -> str | None:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first_line = spaced(file.readline(4096))
    return "epoch" if has("epoch", first_line) else "step" if has("step|iter|iteration", first_line) else None


def _common_folder(folders: Sequence[PurePosixPath], texts: Sequence[str]) -> str:
    """The deepest folder that holds them all, and has the same name in every trial."""
    parts = []
    for names in zip(*(folder.parts for folder in folders), strict=False):
        if len(set(names)) > 1 or _varies(names[0], texts):
            break
        parts.append(glob.escape(names[0]))
    return "/".join(parts) or "."


def _for_any_trial(path: PurePosixPath, texts: Sequence[str]) -> str:
    """A glob with a star for each name that holds a date, a count or a setting."""
    parts = ["*" if _varies(part, texts) else glob.escape(part) for part in path.parts]
    if parts and parts[-1] == "*" and path.suffix in _KINDS:
        parts[-1] += path.suffix
    return "/".join(parts)


def _varies(name: str, texts: Sequence[str]) -> bool:
    return bool(re.search(r"\d|True|False", name)) or any(text.lower() in name.lower() for text in texts)
