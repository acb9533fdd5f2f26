"""Imports one experiment. It is built out of sight, and appears whole or not at all."""

import contextlib
import math
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trialyard import permissions
from trialyard.compat.algorithms.hosted_tuner import ID, OUTSIDE
from trialyard.compat.importing import database
from trialyard.compat.importing.database import NothingToImport, Stored, decoded
from trialyard.compat.importing.files import Files
from trialyard.compat.importing.jobs import as_params, jobs_of, read_log
from trialyard.compat.importing.pairing import pair
from trialyard.compat.importing.secrets import Secrets
from trialyard.compat.importing.settings import Settings
from trialyard.compat.importing.trials import Trials, named
from trialyard.errors import InputError, TrialyardError
from trialyard.spec.records import State, Trial
from trialyard.store import home, writer
from trialyard.store.lock import Busy, Lock
from trialyard.store.reader import Reader
from trialyard.store.writer import Writer


@dataclass
class Imported:
    id: str
    folder: Path
    source: Path
    trials: int = 0
    repaired: int = 0  # trials that NNI lists with another's parameters
    unverified: list[str] = field(default_factory=list)  # trials whose parameters are a guess
    notes: list[str] = field(default_factory=list)
    before_resume: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        repair = f"Repaired {self.repaired} that NNI had paired with the wrong parameters."
        return [
            f"Imported {self.source} as {self.id}: {self.trials} trial{'s' * (self.trials != 1)}.",
            f"  {repair if self.repaired else 'Repaired 0: none was found paired with the wrong parameters.'}",
            *(f"  {note}" for note in self.notes),
            *([f"  Before `trialyard resume {self.id}`:"] if self.before_resume else []),
            *(f"  - {note}" for note in self.before_resume),
        ]


def import_experiment(
    folder: Path, experiment_id: str | None = None, *, parent: Path | None = None, code_directory: Path | None = None
) -> Imported:
    """`folder` holds db/nni.sqlite, and is only read. The new experiment lies in `parent`, or else in the home.

    `code_directory` is where the trials' code is now. Raises InputError, having left nothing behind.
    """
    source = Path(folder).resolve()
    stored = database.read(source)
    name = stored.id if experiment_id is None else experiment_id
    home.check_id(name)
    imported = Imported(name, (parent or home.home()).resolve() / name, source)
    origin = {"id": stored.id, "started": stored.started}
    _check_free(imported, origin)
    with _staging(imported.folder) as stage:
        writer.create(stage, {"id": name, "uid": f"{name}-{home.new_id(8)}", "folder": str(imported.folder)})
        with Writer(stage) as store:
            try:
                _fill(store, stored, imported, code_directory)
            except RecursionError:
                raise database.damaged(source, "its JSON is nested too deeply") from None
            store.set_facts(nni={**origin, "folder": str(source), "repaired": imported.repaired})
            store.sync()
        _check_free(imported, origin)
        _publish(stage, imported.folder)
    return imported


def _fill(store: Writer, stored: Stored, imported: Imported, code: Path | None) -> None:
    secrets, jobs = Secrets(stored.configs), jobs_of(stored, imported.source)
    states = read_log(imported.source, jobs)
    pairs = pair(jobs, stored.is_v3)
    tried = [secrets.data(one.record.params) for one in pairs.values() if one.record]
    settings = Settings(stored.configs[-1], secrets, tried, code)
    spec, files = settings.spec, Files(imported.source, secrets)
    one_space = all(config.get("searchSpace") == stored.configs[-1].get("searchSpace") for config in stored.configs)
    adder, trials = Trials(store, spec, files, secrets, stored.is_v3, bool(states)), []
    for sequence, job in enumerate(jobs):
        record, evidence = pairs[job.id]
        tag: dict[str, Any] = {} if not record else {"added": True} if record.id is None else {ID: record.id}
        if record and ID in tag and one_space and spec.space.point(record.params) is None:
            tag[OUTSIDE] = True
        trials.append(trial := adder.add(sequence, job, pairs[job.id], tag))
        imported.repaired += bool(record and job.listed and record._replace(id=0).key != job.listed._replace(id=0).key)
        imported.unverified += [trial.id] if evidence != "proven" else []
    if not settings.schedules:  # Under PBT, the checkpoints are its members' models.
        files.tree("checkpoint", store.folder / "checkpoint")
    # Interrupted trials run again, except under Hyperband and PBT: our schedule cannot finish one that NNI began.
    cancelled = [trial for trial in trials if trial.state is State.CANCELLED and not trial.values]
    again = [t for t in cancelled if t.sequence in adder.interrupted and not (settings.schedules or t.excluded)]
    last = [state for state in states or () if state not in ("STOPPING", "STOPPED")][-1:]
    done = not again and (len(trials) >= (spec.max_trial_number or math.inf) or last == ["DONE"])
    created = stored.started or time.time()
    store.set_facts(
        spec=spec.to_store(),
        created=created,
        ended=stored.ended or max([created, *(trial.ended or 0 for trial in trials)]),
        state="done" if done else "stopped",
        reason="imported from NNI",
        activeSeconds=stored.active_s,
        earlier=[],
        imported=_imported_data(stored, secrets, imported.notes),
        cancelled=sorted({trial.sequence for trial in cancelled} - {trial.sequence for trial in again}),
    )
    imported.trials = len(trials)
    imported.notes[:0] = _notes(imported, trials, len(again), adder.without_log)
    if orphans := {metric.trial for metric in stored.metrics} - {job.id for job in jobs}:
        imported.notes.append(f"Left out the reports whose trial NNI did not store: {_some(sorted(orphans))}.")
    if not stored.ended and not done:
        imported.notes.append("NNI has not stopped it. If it still runs there, what comes later is not imported.")
    imported.before_resume = [secrets.text(note) for note in dict.fromkeys(settings.notes)]


def _notes(imported: Imported, trials: list[Trial], again: int, without_log: int) -> Iterator[str]:
    lost = [trial.id for trial in trials if trial.excluded]
    if guessed := [name for name in imported.unverified if name not in lost]:
        yield (
            f"Could not verify the parameters of {len(guessed)}, as neither their reports nor log/nnimanager.log "
            f"tell them: {_some(guessed)}."
        )
    if lost:
        yield f"Excluded {len(lost)} from the ranking, as NNI did not store their parameters: {_some(lost)}."
    if again:
        yield f"{again} {'was' if again == 1 else 'were'} under way when NNI stopped, and will run again on a resume."
    if without_log:
        yield f"The folder has no log for {without_log}."


def _some(names: list[str]) -> str:
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")


def _imported_data(stored: Stored, secrets: Secrets, notes: list[str]) -> list[list[dict[str, Any]]]:
    """What `nnictl experiment import` gave to the tuner."""
    imports, unusable = [], 0
    for event in stored.events:
        if event.name == "IMPORT_DATA":
            rows = []
            for row in given if isinstance(given := decoded(event.data, layers=2), list) else [given]:
                values = named(row.get("value")) if isinstance(row, dict) and "parameter" in row else {}
                numbers = {name: x for name, x in values.items() if isinstance(x, float) and math.isfinite(x)}
                if "default" in numbers:
                    value = numbers if len(numbers) > 1 else numbers["default"]
                    rows.append(secrets.data({"params": as_params(row["parameter"]), "value": value}))
                else:
                    unusable += 1
            imports += [rows] if rows else []
    if unusable:
        notes.append(f"Left out {unusable} of its imported results, for lack of parameters or a finite value.")
    return imports


def _check_free(imported: Imported, origin: dict[str, Any]) -> None:
    if imported.folder.is_relative_to(imported.source):
        raise InputError(f"{imported.folder} would lie in NNI's folder. Set TRIALYARD_HOME to another.")
    for path in (home.home() / imported.id, imported.folder):
        if path.exists():
            known = {}
            with contextlib.suppress(TrialyardError), Reader(path) as store:
                known = store.fact("nni", {})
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
