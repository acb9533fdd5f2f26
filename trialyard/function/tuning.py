"""Runs a function's trials as an ordinary local experiment."""

import inspect
import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trialyard.errors import InputError, Key, TrialyardError
from trialyard.experiment import Experiment
from trialyard.function import packing
from trialyard.manager.session import Session
from trialyard.result import Result
from trialyard.runner import call
from trialyard.search.objectives import why_unknown
from trialyard.spec import literals
from trialyard.spec.load import load_data
from trialyard.spec.search import UNNAMED

# The keys of the experiment that `tune` has another name for.
_ARGUMENTS: dict[Key, str] = {
    ("searchSpace",): "space",
    ("maxTrialNumber",): "trials",
    ("trialConcurrency",): "concurrency",
    ("maxTrialDuration",): "time_limit",
    ("objective", "mode"): "mode",
    ("objective", "metric"): "metric",
}


def tune(
    function: Callable[[dict[str, Any]], Any],
    space: Mapping[str, Any],
    trials: int = 50,
    concurrency: int = 4,
    mode: str | None = None,
    *,
    metric: str = UNNAMED,
    time_limit: float | str | None = None,
    tuner: str | Mapping[str, Any] = "Auto",
    assessor: str | Mapping[str, Any] | None = None,
    seed: int | None = None,
    id: str | None = None,
    preload: Sequence[str] | None = None,
) -> Result:
    """Calls `function(params)` in a process of its own for each trial. Blocks until the experiment ends.

    The function returns a number, or a dict of metrics of which `metric` is the objective. Without `mode`, the name
    of the metric gives the direction, and a bare number is minimised. `time_limit` is for one call, in seconds or as
    "5m". `preload` defaults to the modules that the function refers to.

    Raises InputError before anything starts, TrialyardError if the experiment fails, and KeyboardInterrupt after a
    clean stop on Ctrl-C.
    """
    if call.LOADING in os.environ:
        raise InputError('A worker imported a module that calls tune(). Put that under `if __name__ == "__main__":`.')
    _check_callable(function)
    packed = packing.pack(function, metric)
    config = {
        "experimentName": getattr(function, "__name__", type(function).__name__).strip("<>"),
        # -P: the caller's own search path says whether the working directory is on it.
        "trialCommand": shlex.join([sys.executable, "-P", "-m", call.__name__]),
        "env": {"PYTHONPATH": packing.search_path(), call.LOADING: "1"},
        "preload": [*packed.modules, "trialyard.trial", "pickle"] if preload is None else preload,
        "searchSpace": literals.builtin(space),
        "objective": {"metric": metric, "mode": mode},
        "maxTrialNumber": trials,
        "trialConcurrency": concurrency,
        "maxTrialDuration": time_limit,
        "tuner": tuner,
        "assessor": assessor,
        "seed": seed,
    }
    try:
        experiment = _FunctionExperiment(_directed(config), packed.data)
    except InputError as error:
        for problem in error.problems:
            problem.key = _as_argument(problem.key)
        raise
    return experiment.run(id)


def _directed(config: dict[str, Any]) -> dict[str, Any]:
    """A bare number is minimised. A metric whose name gives no direction is refused, with a fix that suits `tune`."""
    spec = load_data(config).spec
    objective = spec.objective[0]
    if objective.mode or spec.stated_mode or objective.mode_by_name:
        return config
    if objective.metric != UNNAMED:
        raise InputError(f'{why_unknown(objective)} Pass mode="minimize" or mode="maximize".', ("metric",))
    return config | {"objective": {"mode": "minimize"}, "env": config["env"] | {call.NO_MODE: "1"}}


class _FunctionExperiment(Experiment):
    _prints_progress = True

    def __init__(self, config: Mapping[str, Any], pickled: bytes) -> None:
        super().__init__(config)
        self._pickled = pickled

    def _run(self, session: Session) -> Result:
        path = session.lock.folder / call.FILE
        try:
            with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(self._pickled)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            with session.lock:
                raise TrialyardError(f"The function cannot be stored in {path}: {error.strerror}.") from None
        session.watcher.notice(f"Experiment {session.id} in {session.lock.folder}")
        try:
            return super()._run(session)
        except KeyboardInterrupt:
            opened = f'trialyard.Experiment.open("{session.id}")'
            session.watcher.notice(f"Stopped. The results so far: {opened}.result()\nTo go on: {opened}.resume()")
            raise
        except TrialyardError as error:
            reported = {name for trial in self.result().trials for name in trial.metrics}
            if reported and session.spec.objective[0].metric not in reported:
                raise TrialyardError(f"{error} In tune(), the argument `metric` names the objective.") from None
            raise


def _check_callable(function: Any) -> None:
    fix = "Give tune() a plain function of one argument, the dict of parameters."
    if not callable(function):
        raise InputError(f"function: this {type(function).__name__} cannot be called. {fix}")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise InputError(f"function: a call would not run it, as it is async or yields. {fix}")
    try:
        inspect.signature(function).bind({})
    except TypeError as error:
        raise InputError(f"function: {error}. {fix}") from None
    except ValueError:  # built in, with no signature to check
        pass


def _as_argument(key: Key) -> Key:
    return next(((name, *key[len(start) :]) for start, name in _ARGUMENTS.items() if key[: len(start)] == start), key)
