"""Builds an imported experiment out of sight, so that it appears whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trialyard import permissions
from trialyard.errors import InputError, TrialyardError
from trialyard.store import home, writer
from trialyard.store.lock import Busy, Lock
from trialyard.store.reader import Reader
from trialyard.store.writer import Writer


class NothingToImport(InputError):
    """The source has no trials, or is here already. Among many, that is no failure."""


@dataclass
class Imported:
    """What an import has done, for the user."""

    id: str
    folder: Path
    source: str
    trials: int = 0
    notes: list[str] = field(default_factory=list)
    before_resume: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        return [
            f"Imported {self.source} as {self.id}: {self.trials} trial{'s' * (self.trials != 1)}.",
            *(f"  {note}" for note in self.notes),
            *([f"  Before `trialyard resume {self.id}`:"] if self.before_resume else []),
            *(f"  - {note}" for note in self.before_resume),
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "folder": str(self.folder),
            "source": self.source,
            "trials": self.trials,
            "notes": self.notes,
            "beforeResume": self.before_resume,
        }


def folder_for(experiment_id: str, parent: Path | None = None) -> Path:
    home.check_id(experiment_id)
    return (parent or home.home()).resolve() / experiment_id


@contextlib.contextmanager
def new_store(imported: Imported, fact: str, origin: Mapping[str, Any]) -> Iterator[Writer]:
    """An empty store to fill. It becomes the experiment if no error is raised, and otherwise leaves nothing behind.

    `origin` tells this source from others. It is stored in that fact, to recognise a second import of the same.
    """
    _check_free(imported, fact, origin)
    with _staging(imported.folder) as stage:
        uid = f"{imported.id}-{home.new_id(8)}"
        writer.create(stage, {"id": imported.id, "uid": uid, "folder": str(imported.folder)})
        with Writer(stage) as store:
            yield store
            store.set_facts(**{fact: {**store.fact(fact, {}), **origin}})
            store.sync()
        _check_free(imported, fact, origin)
        _publish(stage, imported.folder)


def _check_free(imported: Imported, fact: str, origin: Mapping[str, Any]) -> None:
    for path in (home.home() / imported.id, imported.folder):
        if path.exists():
            known = {}
            with contextlib.suppress(TrialyardError), Reader(path) as store:
                known = store.fact(fact, {})
            if origin.items() <= known.items():
                raise NothingToImport(
                    f"{imported.source} has been imported already, as {imported.id}. To import it afresh, "
                    f"choose another --id, or run `trialyard delete {imported.id}` first."
                )
            raise InputError(f"{path} exists already. Choose another --id for {imported.source}.")


@contextlib.contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A locked folder to build in, one level below where `trialyard list` looks. It clears a killed import away."""
    outer = folder.with_name(f".importing-{folder.name}")
    try:
        permissions.make_folder(home.home())
        permissions.make_folder(outer)
        held = Lock(outer)
    except Busy:
        raise InputError(f"Another process is importing {folder.name}. Wait for it.") from None
    except OSError as error:
        raise InputError(f"Cannot create {error.filename}: {error.strerror}. Set TRIALYARD_HOME elsewhere.") from None
    with held:
        try:
            shutil.rmtree(stage := outer / "experiment", ignore_errors=True)
            permissions.make_folder(stage)
            yield stage
        finally:
            shutil.rmtree(outer, ignore_errors=True)


def _publish(stage: Path, folder: Path) -> None:
    link = home.home() / folder.name
    if link.is_symlink():  # it leads nowhere
        link.unlink()
    if folder.parent != home.home().resolve():
        link.symlink_to(folder)
    permissions.share_contents(stage)
    os.rename(stage, folder)
