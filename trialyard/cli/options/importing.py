"""The options of `import` and `import-nni`."""

from dataclasses import dataclass, field
from typing import Any

from trialyard.cli.options import Json, value, word


def values(metavar: str, help: str) -> Any:
    return field(default_factory=list, metadata={"metavar": metavar, "type": str, "nargs": "+", "help": help})


@dataclass
class ImportSource(Json):
    source: str = word("source", "a CSV file; Optuna's storage, as a URL, SQLite file or journal; or NNI's folder")
    id: str | None = value("ID", "the new experiment's id (default: the name of the study or file)")
    study: str | None = value("NAME", "one of the storage's studies (default: all)")
    params: list[str] = values("COLUMN", "the columns that are parameters")
    objective: list[str] = values("NAME[:MODE]", "what ranks the trials, such as val_loss or score:maximize")
    rename: list[str] = values("OLD=NEW", "give a parameter or a metric another name")
    like: str | None = value("FILE", "take the space, the objective and the command from this experiment file")
    decimal: str | None = field(
        default=None,
        metadata={"type": str, "choices": ["point", "comma"], "help": "the decimal mark, if the numbers leave a doubt"},
    )


@dataclass
class ImportNni(Json):
    folder: str = word("folder", "one experiment's folder, or one that holds many, such as ~/nni-experiments")
    id: str | None = value("ID", "the id of the one experiment here (default: NNI's)")
