"""Makes experiments of ours out of those that NNI 2.x and 3.0 stored."""

from trialyard.compat.importing.nni.database import experiments_in
from trialyard.compat.importing.nni.experiment import import_experiment

__all__ = ["experiments_in", "import_experiment"]
