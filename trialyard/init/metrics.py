"""Lists the metrics that a script gave in its one run: in its own reports, in its files and in its output."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from trialyard.init import option_words, printed_metrics
from trialyard.init.metric import OUTPUT, Metric
from trialyard.init.option_words import has
from trialyard.init.probe import Probe
from trialyard.runner.code.working_folder import PARENT
from trialyard.runner.metrics.finished import read_finished
from trialyard.runner.observer.option import Option, spaced

MAX_FILES = 20
MAX_FILE_BYTES = 20 << 20  # A larger table is data.
MAX_JSON_BYTES = 256 << 10  # A larger JSON file is data too, such as a tokenizer's vocabulary.

_KINDS = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_TEXT_SUFFIXES = (".txt", ".log")
_BOOKKEEPING = r"^(\w+ )?(epochs?|step|iter|iteration)$|hp metric|v num|^(\w+ )?lr$|learning rate|grad norm|seed|flos"


def found_in(probe: Probe) -> list[Metric]:
    metrics = list(_reported(probe)) or [*_in_files(probe), *_in_output(probe)]
    return [metric for metric in metrics if not _is_setting(metric, probe.observed.options)]


def _is_setting(metric: Metric, options: Sequence[Option]) -> bool:
    """Scripts also print their options and count their steps, with names and numbers as for metrics."""
    if has(f"{_BOOKKEEPING}|{option_words.BATCH_SIZE}", metric.words):
        return True
    last = metric.values[-1]
    return any(
        metric.words in (option.words, spaced(option.name.rpartition(".")[2]))
        for option in options
        if str(option.value) in (str(last), f"{last:g}")
    )


def _reported(probe: Probe) -> Iterator[Metric]:
    for name, last in probe.trial.metrics.items():
        curve = [row[name] for row in probe.trial.intermediate if name in row]
        if values := [value for value in curve or [last] if isinstance(value, float)]:
            yield Metric(name, values, None, "the script's own reports")


def _in_output(probe: Probe) -> list[Metric]:
    in_objects = _read_by_epoch({"jsonl": "-"}, probe, OUTPUT)
    names = {metric.name for metric in in_objects}
    return [*in_objects, *(one for one in printed_metrics.metrics_in(probe.printed) if one.name not in names)]


def _in_files(probe: Probe) -> Iterator[Metric]:
    names = [name for name in probe.written if name.parts[0] != PARENT]
    choices = [text for option in probe.observed.options for text in option.choices if isinstance(text, str) and text]

    if events := [name.parent for name in names if "tfevents" in name.name]:
        folder = _common_folder(events, choices)
        for metric in _read_by_epoch({"tensorboard": folder}, probe, f"TensorBoard's files in {folder}"):
            yield replace(metric, step=metric.step or "step")
    tables = {name: kind for name in names if (kind := _kind_of_table(probe.folder / name))}
    for name in sorted(tables, key=lambda name: len(name.parts))[:MAX_FILES]:
        pattern = _for_any_trial(name, choices)
        if sum(other.match(pattern) for other in names) > 1:
            pattern = str(PurePosixPath(_for_any_trial(name.parent, choices), glob.escape(name.name)))
        step = _step_of_table(probe.folder / name)
        for metric in _read_by_epoch({tables[name]: pattern}, probe, str(name)):
            yield replace(metric, step=metric.step or step)


def _kind_of_table(path: Path) -> str | None:
    """The kind of source that reads the file, if any does."""
    if path.stat().st_size > (MAX_JSON_BYTES if path.suffix == ".json" else MAX_FILE_BYTES):
        return None
    if path.suffix in _TEXT_SUFFIXES:
        return "jsonl" if _first_line(path).startswith("{") else None
    return _KINDS.get(path.suffix)


def _step_of_table(path: Path) -> str | None:
    header = spaced(_first_line(path))
    return "epoch" if has("epoch", header) else "step" if has("step|iter|iteration", header) else None


def _first_line(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(4096)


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
    """The curve, or without one the final value, which has no step."""
    return [points[step] for step in sorted(step for step in points if step is not None)] or [points[None]]


def _common_folder(folders: Sequence[PurePosixPath], choices: Sequence[str]) -> str:
    """The deepest folder that holds them all, and has the same name in every trial."""
    parts = []
    for names in zip(*(folder.parts for folder in folders), strict=False):
        if len(set(names)) > 1 or _varies(names[0], choices):
            break
        parts.append(glob.escape(names[0]))
    return "/".join(parts) or "."


def _for_any_trial(path: PurePosixPath, choices: Sequence[str]) -> str:
    """A glob with a star for each name that holds a date, a count or a setting."""
    parts = ["*" if _varies(part, choices) else glob.escape(part) for part in path.parts]
    if parts and parts[-1] == "*" and path.suffix in (*_KINDS, *_TEXT_SUFFIXES):
        parts[-1] += path.suffix
    return "/".join(parts)


def _varies(name: str, choices: Sequence[str]) -> bool:
    """`choices` are the texts that the script's options can take."""
    return bool(re.search(r"\d|True|False", name)) or any(choice.lower() in name.lower() for choice in choices)
