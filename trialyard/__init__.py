"""Trialyard tunes hyperparameters on any training service. docs/api.md says which of its names are public."""

# Every trial imports this package, so it loads nothing until asked: not even `typing`.
TYPE_CHECKING: bool = False  # Without the annotation, jedi would take the imports below for dead code.
if TYPE_CHECKING:
    from trialyard import callbacks as callbacks
    from trialyard import optuna as optuna
    from trialyard import sklearn as sklearn
    from trialyard import trial as trial
    from trialyard.ask_and_tell import NothingToAsk, Search
    from trialyard.errors import InputError, TrialyardError
    from trialyard.experiment import Experiment
    from trialyard.function.tuning import tune
    from trialyard.result import Result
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
    "NothingToAsk": "trialyard.ask_and_tell",
    "Result": "trialyard.result",
    "Search": "trialyard.ask_and_tell",
    "TrialyardError": "trialyard.errors",
    "choice": "trialyard.spec.distributions",
    "loguniform": "trialyard.spec.distributions",
    "randint": "trialyard.spec.distributions",
    "tune": "trialyard.function.tuning",
    "uniform": "trialyard.spec.distributions",
}
# The public modules, each with the package that it needs.
_MODULES = {"callbacks": None, "optuna": "optuna", "sklearn": "sklearn", "trial": None}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        import importlib

        if name in _MODULES:
            return importlib.import_module(f"trialyard.{name}")
        if name in _HOMES:
            return getattr(importlib.import_module(_HOMES[name]), name)
        raise AttributeError(f"module 'trialyard' has no attribute {name!r}")


def __dir__() -> list[str]:
    """`help` gets every name that is listed, so a module that cannot be imported is left out."""
    from importlib.util import find_spec

    modules = [name for name, needed in _MODULES.items() if needed is None or find_spec(needed)]
    return [*__all__, *modules, *(name for name in globals() if name.startswith("__"))]
