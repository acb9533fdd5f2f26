"""`python -m trialyard.runner.call`: the trial of `trialyard.tune`, which calls the experiment's pickled function."""

from __future__ import annotations

import os
import pickle
import sys
import types

from trialyard import trial
from trialyard.runner import layout

# This file in the experiment's folder has the function and the objective's name, and then the names of `__main__`.
FILE = "function.pickle"
# It is set while the function is loaded, as a module that is imported for that must not call `tune`.
LOADING = "TRIALYARD_LOADING_FUNCTION"
NO_MODE = "TRIALYARD_NO_MODE"  # It is set if `tune` minimises only because it was given neither a metric nor a mode.


def main() -> None:
    folder = trial.output_dir()[: -len(layout.output(os.environ["TRIALYARD_TRIAL"]))]
    with open(os.path.join(folder, FILE), "rb") as file:
        stored = pickle.Unpickler(file)
        function, metric = stored.load()
        # There `pickle` looks for the script's classes and functions: to save a model, or to feed a pool.
        script = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(script).update(stored.load())
    os.environ.pop(LOADING, None)
    result = function(trial.params())
    if result is None:
        if not os.path.exists(reports := os.environ["TRIALYARD_REPORTS"]) or not os.path.getsize(reports):
            print("The function returned None. Return a number, or a dict of metrics.")
        return
    values = trial._numbers(result if hasattr(result, "items") else {metric: result}, "", hasattr(result, "items"))
    if metric == "default" and len(values) == 1 and _may_be_objective(*values):
        values[metric] = next(iter(values.values()))
    trial._send(values, None)


def _may_be_objective(name: str) -> bool:
    """The only entry of a returned dict is the objective. Without a mode, its name has to be one to minimise."""
    if name == "default" or NO_MODE not in os.environ:
        return True
    from trialyard.spec.direction import of_objective  # `tune` runs where the whole package is installed.

    return of_objective(name) == "lower"


if __name__ == "__main__":
    main()
