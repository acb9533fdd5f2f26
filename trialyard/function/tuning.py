"""Runs a function's trials as an ordinary experiment."""

import inspect
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from trialyard import wording
from trialyard.display.progress import Notices
from trialyard.errors import InputError, listed
from trialyard.experiment import run_session
from trialyard.function import arguments, continuing, fingerprint, imports, packing, workers
from trialyard.manager import preflight
from trialyard.manager.provenance.code_versions import FUNCTION_FACT
from trialyard.manager.session import Replacement, Session
from trialyard.result import Result, read_result, with_objects
from trialyard.runner import call
from trialyard.spec.load import Loaded
from trialyard.spec.search import UNNAMED
from trialyard.store import home

DEFAULT_TRIALS = 50


def tune(
    function: Callable[[dict[str, Any]], Any],
    space: Mapping[str, Any] | None = None,
    trials: int | None = DEFAULT_TRIALS,
    concurrency: int | None = None,
    mode: str | None = None,
    *,
    metric: str = UNNAMED,
    time_limit: float | str | None = None,
    tuner: str | Mapping[str, Any] | None = None,
    assessor: str | Mapping[str, Any] | None = None,
    seed: int | None = None,
    id: str | None = None,
    preload: Sequence[str] | None = None,
    service: str | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    services: str | os.PathLike[str] | None = None,
    **keys: Any,
) -> Result:
    """Calls `function(params)` in a process of its own for each trial. Blocks until the experiment ends.

    In `space`, a list is a choice of any objects, and a distribution is ours, scipy's or Optuna's. The function returns
    a number, or a dict of metrics of which `metric` is the objective. A model that it returns as well is saved, for
    `Result.load_model`. Without `mode`, the name of the metric gives the direction, and a bare number is minimised.

    `concurrency` is 4 by default. `time_limit` is for one call, in seconds or as "5m". `service` is where calls run: a
    section as a dict, or its name in config/ or in the file `services`. `keys` are any other keys of an experiment
    file, in snake_case. Called again with the same `id`, function and space, it goes on to `trials` in all.

    Raises InputError before anything starts, TrialyardError if the experiment fails, and KeyboardInterrupt after a
    clean stop on Ctrl-C.
    """
    if call.LOADING in os.environ:
        raise InputError('A worker imported a module that calls tune(). Put that under `if __name__ == "__main__":`.')
    short = {
        "space": space,
        "trials": None if trials == DEFAULT_TRIALS and "max_trial_number" in keys else trials,
        "concurrency": concurrency,
        "mode": mode,
        "metric": None if metric == UNNAMED else metric,
        "time_limit": time_limit,
        "service": service,
        "services": services,
    }
    keys |= {"tuner": tuner, "assessor": assessor, "seed": seed, "preload": preload}
    experiment = home.new_id(8) if id is None else str(id)
    with wording.used(arguments.OfTune(experiment, keys)):
        _check_callable(function)
        home.check_id(experiment)
        given = arguments.read(getattr(function, "__name__", type(function).__name__).strip("<>"), short, keys)
        return with_objects(_run(experiment, function, given), given.space)


def _run(experiment: str, function: Callable[..., Any], given: arguments.Arguments) -> Result:
    spec, objects = given.loaded.spec, given.space.objects
    packed = packing.pack(function, [objective.metric for objective in spec.objective], objects)
    imported = imports.followed(packed.imported)
    prepared = workers.prepared(spec, packed, imported, given.chooses_preload)
    loaded = replace(given.loaded, spec=prepared.spec, notices=given.loaded.notices + prepared.notices)
    digests = fingerprint.of(function, objects, imported.digests)
    folder = home.home() / experiment
    if folder not in home.experiments():
        return _run_to_its_end(_new_session(experiment, loaded, prepared.attached, digests))

    folder = folder.resolve()
    if spec.seed is None:  # It was drawn at the first call.
        loaded = replace(loaded, spec=loaded.spec.model_copy(update={"seed": continuing.seed_of(folder)}))
    earlier = continuing.compared(folder, preflight.resolved(loaded).spec, digests)
    if earlier.is_empty:
        old = continuing.set_aside(folder)
        session = _new_session(experiment, loaded, prepared.attached, digests)
        kept = shutil.move(old, session.lock.folder)
        session.watcher.notice(f"It starts afresh, as its earlier trials reported nothing. Their logs are in {kept}")
        return _run_to_its_end(session)
    if earlier.is_finished:
        Notices().notice(f"Experiment {experiment} is done already, after {earlier.count} trials.")
        return read_result(folder)
    changes = f" Changed: {listed(earlier.changed)}." if earlier.changed else ""
    replacement = Replacement(loaded, prepared.attached)
    session = Session.resume(folder, Notices(), retry=earlier.to_retry or None, go_on=True, replacement=replacement)
    session.watcher.notice(f"Experiment {experiment} goes on after {earlier.count} trials.{changes}")
    return _run_to_its_end(session)


def _new_session(experiment: str, loaded: Loaded, attached: Mapping[str, bytes], digests: dict[str, str]) -> Session:
    facts: dict[str, Any] = {FUNCTION_FACT: digests}
    session = Session.new(loaded, Notices(), experiment, attached=attached, **facts)
    session.watcher.notice(f"Experiment {experiment} in {session.lock.folder}")
    return session


def _run_to_its_end(session: Session) -> Result:
    try:
        return run_session(session, prints_progress=True)
    except KeyboardInterrupt:
        session.watcher.notice(
            f'Stopped. The results so far: trialyard.Experiment.open("{session.id}").result()\n'
            f'To go on, call tune again with id="{session.id}".'
        )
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
