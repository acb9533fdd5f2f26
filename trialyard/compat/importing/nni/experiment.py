"""Imports one of NNI's experiments."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trialyard.compat.algorithms.hosted_tuner import ID, OUTSIDE
from trialyard.compat.importing.nni import database
from trialyard.compat.importing.nni.database import Stored, decoded
from trialyard.compat.importing.nni.files import Files
from trialyard.compat.importing.nni.jobs import as_params, jobs_of, read_log
from trialyard.compat.importing.nni.pairing import pair
from trialyard.compat.importing.nni.secrets import Secrets
from trialyard.compat.importing.nni.settings import Settings
from trialyard.compat.importing.nni.trials import Trials, named
from trialyard.compat.importing.staging import Imported, folder_for, new_store
from trialyard.errors import InputError
from trialyard.spec.records import State, Trial
from trialyard.store.writer import Writer


@dataclass
class FromNni(Imported):
    repaired: int = 0  # trials that NNI lists with another's parameters
    unverified: list[str] = field(default_factory=list)  # trials whose parameters are a guess

    def lines(self) -> list[str]:
        repair = f"Repaired {self.repaired} that NNI had paired with the wrong parameters."
        first, *others = super().lines()
        none = "Repaired 0: none was found paired with the wrong parameters."
        return [first, f"  {repair if self.repaired else none}", *others]

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"repaired": self.repaired, "unverified": self.unverified}


def import_experiment(
    folder: Path, experiment_id: str | None = None, *, parent: Path | None = None, code_directory: Path | None = None
) -> FromNni:
    """`folder` holds db/nni.sqlite, and is only read. The new experiment lies in `parent`, or else in the home.

    `code_directory` is where the trials' code is now. Raises InputError, having left nothing behind.
    """
    source = Path(folder).resolve()
    stored = database.read(source)
    name = stored.id if experiment_id is None else experiment_id
    imported = FromNni(name, folder_for(name, parent), str(source))
    if imported.folder.is_relative_to(source):
        raise InputError(f"{imported.folder} would lie in NNI's folder. Set TRIALYARD_HOME to another.")
    with new_store(imported, "nni", {"id": stored.id, "started": stored.started}) as store:
        try:
            _fill(store, stored, source, imported, code_directory)
        except RecursionError:
            raise database.damaged(source, "its JSON is nested too deeply") from None
        store.set_facts(nni={"folder": str(source), "repaired": imported.repaired})
    return imported


def _fill(store: Writer, stored: Stored, source: Path, imported: FromNni, code: Path | None) -> None:
    secrets, jobs = Secrets(stored.configs), jobs_of(stored, source)
    states = read_log(source, jobs)
    pairs = pair(jobs, stored.is_v3)
    tried = [secrets.data(one.record.params) for one in pairs.values() if one.record]
    settings = Settings(stored.configs[-1], secrets, tried, code)
    spec, files = settings.spec, Files(source, secrets)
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


def _notes(imported: FromNni, trials: list[Trial], again: int, without_log: int) -> Iterator[str]:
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
