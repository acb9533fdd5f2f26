"""`trialyard import` and `trialyard import-nni`."""

from pathlib import Path

from trialyard.cli import text
from trialyard.cli.options import importing as options
from trialyard.compat.importing.sources import Import, imports_in, nni_imports
from trialyard.compat.importing.staging import Imported, NothingToImport
from trialyard.compat.importing.study import Choices, parse_objective
from trialyard.errors import InputError
from trialyard.manager import preflight
from trialyard.spec.load import load_file


def import_source(given: options.ImportSource) -> int:
    choices = Choices(
        objectives=tuple(map(parse_objective, given.objective)),
        params=tuple(given.params),
        renames=dict(map(_rename, given.rename)),
        decimal={"point": ".", "comma": ","}.get(given.decimal or ""),
        like=preflight.resolved(load_file(Path(given.like))) if given.like else None,
    )
    return _carry_out(imports_in(given.source, given.id, given.study, choices), given.json)


def import_nni(given: options.ImportNni) -> int:
    return _carry_out(nni_imports(Path(given.folder).expanduser(), given.id), given.json)


def _rename(pair: str) -> tuple[str, str]:
    old, _, new = pair.rpartition("=")
    if not (old and new):
        raise InputError(f"--rename takes OLD=NEW, such as default=val_loss, not '{pair}'.")
    return old, new


def _carry_out(imports: list[Import], as_json: bool) -> int:
    """Among many, one that cannot be imported does not hold up the others."""
    done: list[Imported] = []
    failed = 0
    for import_one in imports:
        try:
            done.append(import_one())
        except InputError as error:
            if len(imports) == 1:
                raise
            failed += not isinstance(error, NothingToImport)
            text.say(f"{'Skipped' if isinstance(error, NothingToImport) else 'error'}: {error}")
        else:
            if not as_json:
                print(text.inert("\n".join(done[-1].lines())), flush=True)
    if as_json:
        text.print_json([one.as_json() for one in done])
    if len(imports) > 1:
        text.say(f"Imported {len(done)} of {len(imports)} experiments. See: trialyard list")
    return InputError.exit_code if failed or not done else 0
