"""What a script needs beside its code, as its one run has shown: libraries, packages and data."""

import os
import re
import tomllib
from pathlib import Path

from trialyard.init.probe import Probe
from trialyard.runner.code.survey import Survey, is_within
from trialyard.runner.code.working_folder import PARENT
from trialyard.runner.protocol import Isolate
from trialyard.services.ignore_files import IgnoreRules

LEAST_IMPORT_S = 0.25  # Nobody would care about imports that take less.
LARGE_BYTES = 20 << 20
FEW_FILES = 20  # A folder in which the script reads more is one of data, whatever else is in it.

_DATA = re.compile(r"(?i)(^|[_-])data(sets?)?($|[_-])")
_INPUT = re.compile(r"(?i)pre-?train|teacher|backbone|(?<![a-z])init(?![a-z])")


def slow_imports(probe: Probe) -> list[str]:
    seconds = probe.observed.import_seconds
    if sum(seconds.values()) < LEAST_IMPORT_S:
        return []
    return list(seconds)


def requirements(folder: Path) -> Path | None:
    if (folder / "requirements.txt").is_file():
        return folder / "requirements.txt"
    try:
        with (folder / "pyproject.toml").open("rb") as file:
            return folder / "pyproject.toml" if tomllib.load(file).get("project", {}).get("dependencies") else None
    except (OSError, ValueError):
        return None


def data(probe: Probe) -> list[str]:
    """What the script reads, and would not be sent with its code: it is ignored by git, large, or in another folder."""
    folder = probe.script.folder
    # Libraries in C open files unseen, so the paths in its options count too.
    named = [one.value for one in probe.observed.options if isinstance(one.value, str) and not one.names_output]
    paths = {os.path.normpath(path) for path in [*probe.observed.read, *named] if path and "\0" not in path}
    paths = {path for path in paths if not os.path.isabs(path) and os.path.exists(folder / path)}
    results = _earlier_results(probe)
    read_in: dict[str, list[str]] = {}
    for path in paths:
        if whole := _left_behind(folder, path):
            read_in.setdefault(whole, []).append(path)

    def is_output(path: str) -> bool:
        return (probe.folder / path).exists() and not _DATA.search(path)

    # Isolated trials get whatever `data` lists, so it must not hold a checkpoint that the script may resume from.
    found = set(probe.inputs)
    for whole, read in read_in.items():
        if not is_output(whole) and (len(read) > FEW_FILES or not _overlaps(whole, results)):
            found.add(whole)
        else:
            found.update(path for path in read if not is_output(path) and not _overlaps(path, results))
    given = [one.value for one in probe.observed.options if isinstance(one.value, str) and _INPUT.search(one.name)]
    kept = sorted(found.union(path for path in map(os.path.normpath, given) if path in results))
    return [path for path in kept if not any(path.startswith(f"{other}/") for other in kept)]


def _earlier_results(probe: Probe) -> list[str]:
    """What isolated trials start without."""
    settings: Isolate = {"data": probe.inputs, "above": [], "private": [], "searchesFolders": False, "run": 0}
    survey = Survey(os.path.realpath(probe.script.folder), settings, str(probe.folder))
    return [survey.name(path) for path in survey.left_out]


def _overlaps(path: str, others: list[str]) -> bool:
    return any(is_within(path, other) or is_within(other, path) for other in others)


def _left_behind(folder: Path, path: str) -> str | None:
    """The path, or the folder above it, that would not be sent with the code."""
    parts = path.split("/")
    if any(part.startswith((".", "__pycache__")) and part != ".." for part in parts) or parts[-1] == "..":
        return None
    if parts[0] == "..":
        return path
    rules, prefix = IgnoreRules().entering(folder, ""), ""
    for part in parts:
        name, is_folder = prefix + part, (folder / prefix / part).is_dir()
        if is_folder and (folder / name / "pyvenv.cfg").exists():
            return None
        if rules.ignores(name + "/" * is_folder):
            return name
        if is_folder:
            prefix = f"{name}/"
            rules = rules.entering(folder / name, prefix)
    return path if (folder / path).stat().st_size > LARGE_BYTES else None


def fetched_data(probe: Probe) -> list[str]:
    """The data folders that it has filled, as by a download."""
    places = {"": probe.folder, "../": probe.folder / PARENT}
    return [
        f"{prefix}{path.name}"
        for prefix, place in places.items()
        for path in sorted(place.glob("*/"))
        if _DATA.search(path.name) and sum(file.lstat().st_size for file in path.rglob("*")) > 1 << 20
    ]
