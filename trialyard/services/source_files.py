"""Tells the source in a code directory, which is programs and their settings, from data and results."""

import contextlib
import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trialyard.services.ignore_files import OWN_FILES, IgnoreRules
from trialyard.services.shell_writes import written_names
from trialyard.services.snapshot import MARKERS, is_kept_as_link

MAX_PROGRAM_BYTES = 32 << 20  # A compiled program can be this large.
MAX_SETTINGS_BYTES = 256 << 10
MAX_ENTRIES = 50_000  # The most that are looked at, nearest first. The code directory may be somebody's whole home.
DATA_ENTRIES = 200  # A folder that has more, and no program among them, holds data.

_PROGRAM = re.compile(
    r".+\.(py|pyx|sh|bash|zsh|r|jl|lua|pl|rb|[cm]?js|ts|m|sql|c|cc|cpp|cu|cuh|h|hpp|f90|go|rs|java|scala|stan|mk|jar"
    r"|so|dylib|slurm|sbatch)|makefile",
    re.IGNORECASE,
)
_STARTS_OF_PROGRAMS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe")  # Scripts, and binaries of Linux and macOS.
_SETTINGS = re.compile(r".+\.(ya?ml|toml|ini|cfg|conf|gin|jsonnet|prototxt)", re.IGNORECASE)
_SETTINGS_PATH = re.compile(r"(?<![a-z])(conf|configs?|configurations?|cfgs?|settings|h?params|recipes|options)\b")
_CREDENTIALS = re.compile(r"secret|credential|password", re.IGNORECASE)
_OUR_FILE = re.compile(
    rb"trial_?command|training_?service|\b_type\b|^(entries|superbench):", re.IGNORECASE | re.MULTILINE
)
# Package managers and experiment trackers fill these.
_TOOL_FOLDERS = ("__pycache__", "node_modules", "site-packages", "wandb", "mlruns", "lightning_logs", "multirun")


class SourceFile(NamedTuple):
    name: str  # Relative to the code directory.
    content: bytes
    is_program: bool


def source_files(root: Path, command: str) -> list[SourceFile]:
    """Experiment files are no source, nor is what cannot be read, or what `command` or a shell script writes."""
    found = list(_candidates(root, command))
    scripts = [file.content.decode(errors="replace") for file in found if file.name.endswith("sh")]
    written = written_names("\n".join([command, *scripts]))
    return [file for file in found if os.path.basename(file.name) not in written]


def _candidates(root: Path, command: str) -> Iterator[SourceFile]:
    # A file that git ignores may be local settings, which are source all the same.
    waiting = deque([(root, "", IgnoreRules(), IgnoreRules(OWN_FILES))])
    visited, looked_at = set(), 0
    while waiting and looked_at < MAX_ENTRIES:
        folder, prefix, rules, file_rules = waiting.popleft()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            rules, file_rules = rules.entering(folder, prefix), file_rules.entering(folder, prefix)
        except OSError:
            continue
        names = {entry.name for entry in entries}
        if (real := os.path.realpath(folder)) in visited or (prefix and names & {*MARKERS, "conda-meta"}):
            continue
        visited.add(real)
        looked_at += len(entries)
        has_program = not prefix or any(map(_PROGRAM.fullmatch, names))
        if not has_program and len(entries) > DATA_ENTRIES and not _SETTINGS_PATH.search(prefix.lower()):
            continue
        for entry in entries:
            name = prefix + entry.name
            with contextlib.suppress(OSError):
                if entry.name.startswith(".") or entry.name in _TOOL_FOLDERS:
                    continue
                if not entry.is_dir():
                    yield from () if file_rules.ignores(name) else _as_source(entry, name, has_program, command)
                elif f"{name}/" in command or not (rules.ignores(f"{name}/") or is_kept_as_link(Path(entry))):
                    waiting.append((Path(entry), f"{name}/", rules, file_rules))


def _as_source(entry: os.DirEntry[str], name: str, beside_program: bool, command: str) -> Iterator[SourceFile]:
    if not entry.is_file():
        return
    if _PROGRAM.fullmatch(entry.name) or (name.endswith(".ipynb") and name in command) or _is_executable(entry):
        if entry.stat().st_size <= MAX_PROGRAM_BYTES:
            yield SourceFile(name, Path(entry).read_bytes(), True)
    elif _holds_settings(name, beside_program) and entry.stat().st_size <= MAX_SETTINGS_BYTES:
        content = Path(entry).read_bytes()
        if not _OUR_FILE.search(content):
            yield SourceFile(name, content, False)


def _is_executable(entry: os.DirEntry[str]) -> bool:
    """Some file systems mark every file as executable, so its first bytes decide."""
    if "." in entry.name.removesuffix(".out") or not entry.stat().st_mode & 0o100:
        return False
    with open(entry, "rb") as file:
        return file.read(4).startswith(_STARTS_OF_PROGRAMS)


def _holds_settings(name: str, beside_program: bool) -> bool:
    """JSON is more often data or results than settings, and a saved model brings a config.json of its own."""
    if _CREDENTIALS.search(name):
        return False
    folder, _, file = name.lower().replace("_", " ").rpartition("/")
    if _SETTINGS_PATH.search(folder):
        return file.endswith(".json") or bool(_SETTINGS.fullmatch(file))
    if file.endswith(".json"):
        return beside_program and bool(_SETTINGS_PATH.search(file))
    return beside_program and bool(_SETTINGS.fullmatch(file))
