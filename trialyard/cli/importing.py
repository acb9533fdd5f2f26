"""`trialyard import-nni`."""

from pathlib import Path

from trialyard.cli import text
from trialyard.cli.options.importing import ImportNni
from trialyard.compat.importing import Imported, NothingToImport, experiments_in, import_experiment
from trialyard.errors import InputError


def import_nni(given: ImportNni) -> int:
    """Among many, one that cannot be imported does not hold up the others."""
    folders = experiments_in(Path(given.folder).expanduser())
    if given.id is not None and len(folders) > 1:
        raise InputError(f"{given.folder} holds {len(folders)} experiments, and --id is for one. Name its folder.")
    done: list[Imported] = []
    failed = 0
    for folder in folders:
        try:
            done.append(import_experiment(folder, given.id))
        except InputError as error:
            if len(folders) == 1:
                raise
            failed += not isinstance(error, NothingToImport)
            text.say(f"{'Skipped' if isinstance(error, NothingToImport) else 'error'}: {error}")
        else:
            if not given.json:
                print(text.inert("\n".join(done[-1].lines())), flush=True)
    if given.json:
        text.print_json([_record(one) for one in done])
    if len(folders) > 1:
        text.say(f"Imported {len(done)} of {len(folders)} experiments. See: trialyard list")
    return InputError.exit_code if failed or not done else 0


def _record(one: Imported) -> dict[str, object]:
    return {
        "id": one.id,
        "folder": str(one.folder),
        "source": str(one.source),
        "trials": one.trials,
        "repaired": one.repaired,
        "unverified": one.unverified,
        "notes": one.notes,
        "beforeResume": one.before_resume,
    }
