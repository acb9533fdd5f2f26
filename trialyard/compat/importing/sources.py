"""Tells what kind of thing a source is, and lists the imports that it holds."""

import functools
import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from trialyard.compat.importing import nni, optuna_storage
from trialyard.compat.importing.experiment import import_study
from trialyard.compat.importing.optuna_studies import read_study
from trialyard.compat.importing.staging import Imported
from trialyard.compat.importing.study import Choices
from trialyard.compat.importing.tables.reading import read_csv
from trialyard.errors import InputError, did_you_mean, listed
from trialyard.store import database

Import = Callable[[], Imported]
_SQLITE_URL = re.compile(r"sqlite(\+\w+)?:///(file:)?(?P<path>[^?]+)(\?.*)?")
_SOURCES = "Name a CSV file, an Optuna storage, or a folder of NNI's."


def imports_in(source: str, experiment_id: str | None, study: str | None, choices: Choices) -> list[Import]:
    """A call for each experiment that the source holds."""
    if sqlite := _SQLITE_URL.fullmatch(source):
        source = sqlite["path"]
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path) or path.name == "nni.sqlite":
        if study or choices != Choices():
            raise InputError("An experiment of NNI's has all its settings. Leave out every option but --id.")
        return nni_imports(path, experiment_id)
    if opened := _storage(source, path):
        name = str(path.resolve()) if os.path.exists(path) else optuna_storage.shown(source)
        return _study_imports(opened, name, experiment_id, study, choices)
    if study:
        raise InputError(f"--study is for Optuna's storages, and {path} is none.")
    return [lambda: import_study(read_csv(path, choices), experiment_id, choices.like)]


def nni_imports(folder: Path, experiment_id: str | None) -> list[Import]:
    folders = nni.experiments_in(folder)
    if experiment_id is not None and len(folders) > 1:
        raise InputError(f"{folder} holds {len(folders)} experiments, and --id is for one. Name its folder.")
    return [functools.partial(nni.import_experiment, one, experiment_id) for one in folders]


def _storage(source: str, path: Path) -> AbstractContextManager[Any] | None:
    """None for a file that may be a table."""
    if not os.path.exists(path):
        if re.match(r"[\w+]+://", source) and not source.startswith(("http", "redis", "sqlite", "file")):
            return optuna_storage.from_server(source)
        raise InputError(f"There is no file or database {optuna_storage.shown(source)}. {_SOURCES}")
    try:
        with path.open("rb") as file:
            start = file.read(100) if path.is_file() else b""  # A pipe can be read only once.
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if path.name == database.FILE:
        raise InputError(f"{path} is Trialyard's own, and needs no import. Give its folder in place of an id.")
    if start.startswith(b"SQLite format 3\0"):
        return optuna_storage.from_sqlite(path)
    if re.match(rb'\{\s*"op_code"', start):
        return optuna_storage.from_journal(path)
    if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1", b"\x80", b"[", b"{")):
        raise InputError(f"{path} is neither CSV nor a storage of Optuna's. Save its table as CSV, and import that.")
    return None


def _study_imports(
    opened: AbstractContextManager[Any], source: str, experiment_id: str | None, study: str | None, choices: Choices
) -> list[Import]:
    if choices.params or choices.decimal:
        raise InputError("--params and --decimal are for CSV files. Optuna's storage tells both.")
    with opened as storage:
        studies = {found.study_name: found for found in storage.get_all_studies()}
        if not studies:
            raise InputError(f"{source} holds no study.")
        if study is not None and study not in studies:
            raise InputError(f"{source} has no study '{study}'.{did_you_mean(study, studies)}")
        names = list(studies) if study is None else [study]
        if experiment_id is not None and len(names) > 1:
            raise InputError(f"--id is for one study, and {source} holds these: {listed(names, 20)}. Add --study NAME.")
        trials = {name: storage.get_all_trials(storage.get_study_id_from_name(name), deepcopy=False) for name in names}
    default_name = Path(source).stem if len(studies) == 1 else None

    def import_one(name: str) -> Imported:
        read = read_study(studies[name], trials[name], source, default_name, choices)
        return import_study(read, experiment_id, choices.like)

    return [functools.partial(import_one, name) for name in names]
