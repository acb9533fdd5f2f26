"""Trialyard tunes hyperparameters on any training service. docs/api.md says which of its names are public."""

# Every trial imports this package, so it loads nothing until asked: not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from trialyard.errors import InputError, TrialyardError
    from trialyard.experiment import Experiment
    from trialyard.function.tuning import tune
    from trialyard.result import Result
    from trialyard.search.interactive import NothingToAsk, Search
    from trialyard.spec.distributions import choice, loguniform, randint, uniform

__version__ = "0.1.0"
__all__ = [
    "Experiment",
    "InputError",
    "NothingToAsk",
    "Result",
    "Search",
    "TrialyardError",
    "choice",
    "loguniform",
    "randint",
    "tune",
    "uniform",
]

_HOMES = {
    "Experiment": "trialyard.experiment",
    "InputError": "trialyard.errors",
    "NothingToAsk": "trialyard.search.interactive",
    "Result": "trialyard.result",
    "Search": "trialyard.search.interactive",
    "TrialyardError": "trialyard.errors",
    "choice": "trialyard.spec.distributions",
    "loguniform": "trialyard.spec.distributions",
    "randint": "trialyard.spec.distributions",
    "tune": "trialyard.function.tuning",
    "uniform": "trialyard.spec.distributions",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'trialyard' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module(_HOMES[name]), name)
