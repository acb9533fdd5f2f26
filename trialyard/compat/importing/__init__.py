"""Makes experiments of ours out of those that NNI 2.x and 3.0 stored."""

from trialyard.compat.importing.database import NothingToImport, experiments_in
from trialyard.compat.importing.experiment import Imported, import_experiment

__all__ = ["Imported", "NothingToImport", "experiments_in", "import_experiment"]
