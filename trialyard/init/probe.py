"""Runs a script once, as the only trial of an experiment that is thrown away afterwards."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trialyard.analysis.readings import with_curves
from trialyard.errors import TrialyardError
from trialyard.init.script import Script
from trialyard.manager.progress import Watcher
from trialyard.manager.session import Session
from trialyard.manager.trials.file_roles import FACT as FILE_ROLES
from trialyard.runner import layout, observer
from trialyard.runner.code import file_roles
from trialyard.runner.observer.option import Option
from trialyard.spec.load import load_data
from trialyard.spec.records import Cause, State, Trial
from trialyard.store.reader import Reader

MAX_LOG_MB = 8

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass(frozen=True)
class Probe:
    script: Script  # As it was run in the end.
    trial: Trial
    printed: str  # Its output, without the terminal's escape codes.
    folder: Path  # It has what the script wrote.
    observed: dict[str, Any]  # See runner/observer/__main__.py.
    inputs: list[str]  # The files that looked like an earlier run's results, and have proved to be inputs.

    @property
    def options(self) -> list[Option]:
        return [Option.from_json(one) for one in self.observed["options"]]

    @property
    def was_cut_off(self) -> bool:
        return self.trial.state is State.TIMED_OUT

    @property
    def crashed(self) -> bool:
        return self.trial.state is State.FAILED and self.trial.cause is not Cause.NO_VALUE

    @property
    def seconds(self) -> float:
        return (self.trial.ended or 0) - (self.trial.started or 0)


@contextmanager
def probed(script: Script, time_limit: float) -> Iterator[Probe]:
    """The script is started again only if it could not begin its work in the way that it was first started."""
    with TemporaryDirectory(prefix="trialyard-init-") as scratch, _home(scratch):
        probe = _run(script, time_limit, Path(scratch, "first"))
        if names := probe.observed.get("stopped_for"):
            redirected = tuple(option for option in probe.options if option.name in names)
            probe = _run(replace(script, redirected=redirected), time_limit, Path(scratch, "redirected"))
        missing = probe.observed.get("missing_file", "")
        if probe.crashed and script.is_only_here(missing) and (from_here := probe.script.run_from_here()):
            probe = _run(from_here, time_limit, Path(scratch, "from-here"))
        yield probe


def _run(script: Script, time_limit: float, folder: Path) -> Probe:
    record = folder.with_suffix(".json")
    start = shlex.join(["python", "-m", observer.__name__, str(record), *script.target])
    config = {
        "trialCommand": " ".join([start, *script.words()]),
        "trialCodeDirectory": str(script.folder),
        "env": {} if script.redirected else {observer.STOP_FOR_OUTPUTS: "1"},
        "isolate": True,
        "searchSpace": {"unused": {"_type": "choice", "_value": [0]}},
        "objective": {"mode": "minimize"},
        "tuner": "Random",
        "maxTrialNumber": 1,
        "maxTrialDuration": time_limit,
        "maxLogSize": MAX_LOG_MB,
    }
    session = Session.new(load_data(config), Watcher(), folder.name)
    ending = session.run()
    if ending.signalled:
        raise KeyboardInterrupt
    with Reader(session.lock.folder) as store:
        trials = [with_curves(store, trial) for trial in store.trials()]
        inputs = file_roles.inputs(store.fact(FILE_ROLES, {}))
    if not record.exists() and trials and trials[0].state is State.TIMED_OUT:
        raise TrialyardError("Python had not started within the time limit. Give it longer: --time-limit 10m")
    if not record.exists() or not trials:
        raise TrialyardError(f"{script.shown} could not be started: {trials[0].reason if trials else ending.reason}")
    [trial] = trials
    log = (folder / layout.log(trial.id, trial.attempts, 0)).read_bytes().decode(errors="replace")
    observed = json.loads(record.read_text())
    return Probe(script, trial, _ESCAPE.sub("", log), folder / layout.output(trial.id), observed, inputs)


@contextmanager
def _home(folder: str) -> Iterator[None]:
    """So that the run does not show among the user's experiments."""
    before = os.environ.get("TRIALYARD_HOME")
    os.environ["TRIALYARD_HOME"] = folder
    try:
        yield
    finally:
        if before is None:
            del os.environ["TRIALYARD_HOME"]
        else:
            os.environ["TRIALYARD_HOME"] = before
