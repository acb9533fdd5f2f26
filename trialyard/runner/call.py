"""`python -m trialyard.runner.call`: the trial of `trialyard.tune`, which calls the experiment's pickled function."""

from __future__ import annotations

import json
import os
import pickle
import sys
import types
from typing import Any, NoReturn

from trialyard import trial
from trialyard.runner import layout
from trialyard.runner.function import returned
from trialyard.runner.function.needs import UNFIT_WORKER, Needs
from trialyard.runner.function.options import with_objects

# These are in the experiment's folder, and in the code that is sent to other machines.
FILE = "function.pickle"  # It has the function, the objectives' names and the objects, then the names of `__main__`.
NEEDS = "function-needs.json"  # It is there if a trial may run under another Python than `tune` did.
MODULES = "function-modules"  # So is this folder, with cloudpickle and the modules from outside the code directory.

# These are variables of the trial.
LOADING = "TRIALYARD_LOADING_FUNCTION"  # It is set until the function is loaded, as no import may call `tune`.
NO_MODE = "TRIALYARD_NO_MODE"  # It is set if `tune` minimises only because it was given neither a metric nor a mode.
SENT = "TRIALYARD_FUNCTION_SENT"  # It is set on a worker that has got the function with the code.


def main() -> None:
    # The function may call `tune` itself, whose trials must not inherit these.
    is_sent, has_no_mode = (os.environ.pop(name, None) is not None for name in (SENT, NO_MODE))
    folder = _sent_folder() if is_sent else trial.output_dir()[: -len(layout.output(os.environ["TRIALYARD_TRIAL"]))]
    needs = _prepare(folder, is_sent)
    try:
        function, objectives, objects = _load(os.path.join(folder, FILE))
        os.environ.pop(LOADING, None)
        result = function(with_objects(trial.params(), objects))
    except ImportError as error:
        if needs and (reason := needs.lacking(error)):
            _give_up(reason)
        raise
    if result is not None:
        _report(result, objectives, has_no_mode)
    elif not _has_reported():
        print("The function returned None.")


def _has_reported() -> bool:
    reports = os.environ["TRIALYARD_REPORTS"]
    return os.path.exists(reports) and os.path.getsize(reports) > 0


def _sent_folder() -> str:
    if not os.path.isdir(layout.ATTACHED):
        _give_up("it is sent with the code, and this service runs the code in its image. Remove codeDirectory.")
    return os.path.abspath(layout.ATTACHED)


def _prepare(folder: str, is_sent: bool) -> Needs | None:
    """Checks a Python that is not the caller's own, and lets it import what has come with the function."""
    if not os.path.exists(path := os.path.join(folder, NEEDS)):
        return None
    with open(path) as file:
        needs = Needs(**json.load(file))
    if reason := needs.wrong_python():
        _give_up(reason)
    if not is_sent:
        sys.path.append(os.path.join(folder, MODULES))
        return needs
    sys.path[:0] = [os.path.join(folder, MODULES), *map(os.path.abspath, needs.folders)]
    # A preloaded library may have imported the worker's own cloudpickle, which need not read the pickles of ours.
    for name in [name for name in sys.modules if name.partition(".")[0] == "cloudpickle"]:
        del sys.modules[name]
    return needs


def _load(path: str) -> tuple[Any, list[str], dict[str, Any]]:
    with open(path, "rb") as file:
        stored = pickle.Unpickler(file)
        function, *rest = stored.load()
        # There `pickle` looks for the script's classes and functions: to save a model, or to feed a pool.
        script = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(script).update(stored.load())
    # The first release stored only the name of one objective.
    objectives, objects = (rest, {}) if len(rest) == 1 else rest
    return function, objectives, objects


def _report(result: Any, objectives: list[str], has_no_mode: bool) -> None:
    metrics, models = returned.divided(result, objectives, _has_reported())
    numbers = [name for name, value in metrics.items() if isinstance(value, float)]
    if objectives == ["default"] and len(numbers) == 1 and _may_be_objective(numbers[0], has_no_mode):
        metrics["default"] = metrics[numbers[0]]
    for name, model in models.items() if trial._rank(os.environ) == 0 else ():
        try:
            returned.save(name, model)
        except Exception as error:  # The result of the training counts all the same.
            metrics[name] = f"not saved: {type(error).__name__}: {error}"[:300]
            print(f"The returned {name} was {metrics[name]}", file=sys.stderr)
    if metrics:
        trial._send(metrics, None)


def _may_be_objective(name: str, has_no_mode: bool) -> bool:
    """The only number of a returned dict is the objective. Without a mode, its name has to be one to minimise."""
    if name == "default" or not has_no_mode:
        return True
    from trialyard.runner.metrics.direction import of_objective

    return of_objective(name) == "lower"


def _give_up(reason: str) -> NoReturn:
    """No call can work on this worker, so the manager is told not to spend the budget on it."""
    trial._send({UNFIT_WORKER: reason}, None)
    sys.exit(f"This worker cannot call the function: {reason}")


if __name__ == "__main__":
    main()
