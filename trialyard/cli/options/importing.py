"""The options of `import-nni`."""

from dataclasses import dataclass

from trialyard.cli.options import Json, value, word


@dataclass
class ImportNni(Json):
    folder: str = word("folder", "one experiment's folder, or one that holds many, such as ~/nni-experiments")
    id: str | None = value("ID", "the id of the one experiment here (default: NNI's)")
