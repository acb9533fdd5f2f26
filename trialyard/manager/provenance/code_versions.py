"""Records which code a run begins with, keeps a copy for local trials, and names what has changed since."""

import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialyard import wording
from trialyard.errors import TrialyardError, listed
from trialyard.manager.provenance import config_files, isolation, mentions
from trialyard.runner import layout
from trialyard.runner.code.kept_code import own_files
from trialyard.services.base import Service
from trialyard.services.snapshot import holds_secret, secret_values
from trialyard.services.source_files import SourceFile, source_files
from trialyard.spec.experiment import Spec
from trialyard.store.reader import Reader
from trialyard.store.writer import Writer

FACT = "code"
FUNCTION_FACT = "function"  # It has the fingerprint of the function that `tune` was given.
_FILES_FACT = "codeFiles"


@dataclass(frozen=True)
class Code:
    """The source as it is now."""

    directories: Mapping[str, list[SourceFile]]  # the first is that of the first service
    configs: Mapping[str, bytes]  # the files that `{{config:FILE}}` names, by their paths

    @classmethod
    def read(cls, spec: Spec) -> "Code":
        commands = [command for section in spec.services for command in spec.commands_on(section) if command]
        folders = dict.fromkeys(section.trial_code_directory or "." for section in spec.services)
        directories = {folder: list(source_files(Path(folder), "\n".join(commands))) for folder in folders}
        return cls(directories, config_files.read_all(spec))

    def by_name(self) -> dict[str, SourceFile]:
        """Names are relative to the first directory, so that they stay the same if the project is moved."""
        first = next(iter(self.directories), ".")
        configs = {os.path.relpath(path, first): content for path, content in self.configs.items()}
        return {name: SourceFile(name, content, False) for name, content in configs.items()} | {
            os.path.normpath(os.path.join(os.path.relpath(folder, first), file.name)): file
            for folder, files in self.directories.items()
            for file in files
        }


def changes(store: Reader, code: Code) -> str | None:
    """A line for the user, if the source differs from that of the experiment's latest version."""
    before: dict[str, str] | None = store.fact(_FILES_FACT)
    if before is None:
        return None
    now, rewritten = code.by_name(), own_files(str(store.folder / layout.CODE))
    found = {name: "removed" for name in before if name not in now}
    for name, file in now.items():
        # Trials often save their settings beside their results, so a new file counts only if it is a program.
        if name not in before and file.is_program:
            found[name] = "new"
        elif name in before and before[name] != _digest(file.content):
            found[name] = "edited"
    changed = [f"{name} ({how})" for name, how in sorted(found.items()) if name not in rewritten]
    return f"The code has changed: {listed(changed)}. Trials that start now run the new code." if changed else None


def record(store: Writer, spec: Spec, code: Code, services: Collection[Service]) -> str | None:
    """Records `code` as the version that later attempts run. Gives a line for the user if it has changed."""
    in_place = {service.section.trial_code_directory or "." for service in services if service.in_place}
    changed, before = changes(store, code), store.fact(FACT)
    digests = {name: _digest(file.content) for name, file in code.by_name().items()}
    version = before["version"] if before and not changed else _digest(json.dumps(digests, sort_keys=True).encode())
    secrets = secret_values(spec)
    copies = {folder: _keep(store.folder, Path(folder), code.directories[folder], secrets) for folder in in_place}
    fact: dict[str, Any] = {"version": version, "commit": _commit(next(iter(code.directories), ".")), "copies": copies}
    if spec.isolate:
        fact["isolate"] = {}
        for service in services:
            folder = service.section.trial_code_directory or "."
            kept = store.folder / copies[folder] if service.in_place else None
            fact["isolate"][service.name] = isolation.settings_for(service, spec, code.directories[folder], kept)
    fact["configs"] = config_files.keep(store.folder, code.configs)
    fact["mentions"] = mentions.in_code(spec, code.directories)
    store.set_facts(**{FACT: fact, _FILES_FACT: digests})
    return changed


def _keep(experiment: Path, directory: Path, files: Iterable[SourceFile], secrets: list[str]) -> str:
    """Gives the copy's place below the experiment's folder. It is named after its content, and never changes."""
    kept = [file for file in files if not holds_secret(directory / file.name, file.content, secrets)]
    digests = {file.name: _digest(file.content) for file in kept}
    place = layout.kept_code(_digest(json.dumps(digests, sort_keys=True).encode()))
    if (experiment / place).exists():
        return place
    try:
        scratch = experiment / f"{place}.partial"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        for file in kept:
            (scratch / file.name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / file.name).write_bytes(file.content)
            shutil.copymode(directory / file.name, scratch / file.name)
        scratch.rename(experiment / place)
    except OSError as error:
        raise TrialyardError(
            f"Cannot keep a copy of the code in {experiment}: {error.strerror}. Once that is put right: "
            f"{wording.current().command('resume', experiment.name)}"
        ) from None
    return place


def _commit(directory: str) -> str | None:
    try:
        done = subprocess.run(["git", "-C", directory, "rev-parse", "HEAD"], capture_output=True, text=True)
    except OSError:
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]
