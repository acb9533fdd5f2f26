"""Results per node, from wherever they lie; and the results-summary.jsonl of a stored run."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from trialyard.analysis import superbench, superbench_runs
from trialyard.analysis.cases import BEST, Case, Worker, cases_of, workers_of
from trialyard.analysis.merging import RETURN_CODE, Benchmark, Problem, Results, Sample, Tick, merge
from trialyard.analysis.readings import label
from trialyard.errors import InputError
from trialyard.runner.metrics.direction import by_glob
from trialyard.spec.experiment import Spec
from trialyard.spec.records import State, Trial
from trialyard.spec.suite import SB_EXEC, run_id
from trialyard.store import database, home
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of

MONITOR_FILE = "monitor.jsonl"
TIMED_OUT = 124
_RAN = (State.SUCCEEDED, State.FAILED, State.TIMED_OUT, State.EARLY_STOPPED)


def find(name: str) -> Path:
    """An experiment's folder, a SuperBench folder or a summary file."""
    path = Path(os.path.expanduser(name))
    if name and not os.path.isfile(home.home() / name / database.FILE):
        if os.path.isfile(path) or os.path.isfile(path / database.FILE) or os.path.isdir(path / "nodes"):
            return path
        if os.path.isfile(path / superbench.SUMMARY):
            return path / superbench.SUMMARY
        if os.path.isdir(path):
            raise InputError(f"{path} is no experiment, and has neither nodes/ nor {superbench.SUMMARY}.")
        if os.sep in name or path.suffix in (".jsonl", ".json"):
            raise InputError(f"There is no file or folder {path}. Check the path.")
    return home.find(name)


def is_stored(path: Path) -> bool:
    return (path / database.FILE).is_file()


def load(path: Path) -> Results:
    if is_stored(path):
        with Reader(path) as store:
            return _Gathered(store).results()
    if path.is_dir():
        return superbench.read_folder(path)
    results = superbench.read_summary(path)
    if path.name == superbench.SUMMARY and is_stored(path.parent):  # The file has no place for a run's `better`.
        results.better = load(path.parent).better
    return results


def write_summary(folder: Path) -> list[str]:
    """Writes results-summary.jsonl into a run's folder, and the monitor's samples. Returns what was amiss in them."""
    with Reader(folder) as store:
        gathered = _Gathered(store)
    results = gathered.results()
    _write(folder / superbench.SUMMARY, results.rows())
    if gathered.samples:
        _write(folder / MONITOR_FILE, gathered.samples)
    return [str(problem) for problem in results.problems if problem.node]


def named_cases(store: Reader, spec: Spec) -> Iterator[tuple[str, Case]]:
    """Each under the name with which its keys start."""
    cases = [case for case in cases_of(store, spec) if spec.is_suite or case.name != BEST]
    several = len({case.channel for case in cases}) > 1
    for case in cases:
        name = case.name if spec.is_suite else f"trial{case.trials[0].sequence}"
        yield run_id(name, case.channel if several else None), case


def _write(file: Path, rows: Iterable[dict[str, Any]]) -> None:
    scratch = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        scratch.write_text("".join(f"{json.dumps(row, allow_nan=False)}\n" for row in rows))
        scratch.replace(file)
    finally:
        scratch.unlink(missing_ok=True)


class _Gathered:
    def __init__(self, store: Reader) -> None:
        self.samples: list[dict[str, Any]] = []  # the monitor's
        self._store, self._spec = store, spec_of(store)
        self._benchmarks: dict[tuple[str, str], Benchmark] = {}
        self._through_sb: set[str] = set()  # the names of the runs that SuperBench measured
        self._ticks: list[Tick] = []
        self._problems: list[Problem] = []
        self._better: dict[str, dict[str, str]] = {}
        for name, case in named_cases(store, self._spec):
            self._better[name] = case.better
            if SB_EXEC in case.tag.get("matrix", {}):
                self._through_sb.add(name)
            trials = case.counted()
            # Settings that a tuner proposed twice are repeats too, though each is numbered 0.
            numbered = len({trial.repeat for trial in trials}) == len(trials)
            for index, trial in enumerate(trials):
                if trial.state in _RAN and trial.attempts:
                    self._add(name, case, trial, trial.repeat if numbered else index, len(trials) > 1)
                else:
                    why = f" ({trial.reason})" if trial.reason else ""
                    self._problems.append(Problem(None, f"{name} has no results: {trial.state}{why}."))

    def results(self) -> Results:
        ours = [one for one in self._benchmarks.values() if one.name not in self._through_sb]
        theirs = superbench_runs.joined(one for one in self._benchmarks.values() if one.name in self._through_sb)
        return replace(merge(ours + theirs, self._ticks, self._problems), better=self._better)

    def _add(self, name: str, case: Case, trial: Trial, run: int, repeated: bool) -> None:
        attempt = self._store.attempts(trial.sequence)[-1:]
        code = TIMED_OUT if trial.state is State.TIMED_OUT else 0
        if trial.state is State.FAILED:
            code = _code(attempt[0].exit_code if attempt else None) or 1
        launch = self._spec.task_of(trial).launch
        hosts: set[str] = set()
        workers = workers_of(self._store, trial) or {0: Worker()}
        for number, worker in workers.items():
            host = str(worker.facts.get("host") or (attempt[0].place if attempt else case.service))
            node = f"{host}#{number}" if host in hosts else host
            hosts.add(node)
            benchmark = self._benchmarks.setdefault((node, name), Benchmark(node, name, repeated=repeated))
            benchmark.ranks |= worker.ranks
            # Where no rank is to blame, as when time ran out, all have the trial's code.
            own = trial.state is not State.TIMED_OUT and any(any(w.codes.values()) for w in workers.values())
            for rank in worker.ranks:
                exited = _code(worker.codes.get(rank, code)) if own and code else code
                metrics = worker.readings[rank].metrics() if rank in worker.readings else {}
                benchmark.samples += [
                    Sample(metric, rank, run, value, _reduction(case, worker, metric))
                    for metric, value in metrics.items()
                    if not isinstance(value, str) and metric != RETURN_CODE
                ]
                benchmark.samples.append(Sample(RETURN_CODE, rank, run, exited))
                # Ranks that do not work together each have results of their own.
                owes = bool(launch and launch.mode == "local" and worker.readings)
                if not metrics and len(worker.ranks) > 1 and (exited or owes):
                    benchmark.lost.add(rank)
            self._monitor(node, name, run, trial, worker)

    def _monitor(self, node: str, name: str, run: int, trial: Trial, worker: Worker) -> None:
        rows: dict[float, dict[str, Any]] = defaultdict(dict)
        for step, field, value in worker.monitor:
            self._ticks.append(Tick(node, (trial.ended or 0, step), field, value))
            rows[step][field] = label(value)
        self.samples += [{"node": node, "run": name, "repeat": run, "step": at, **rows[at]} for at in sorted(rows)]


def _reduction(case: Case, worker: Worker, metric: str) -> str | None:
    """The entry's `reduce` comes first, and then what the benchmark has said itself."""
    own = worker.facts.get(f"reduce/{metric}")
    return by_glob(case.tag.get("reduce", {}), metric) or (str(own) if own else None)


def _code(code: int | None) -> int:
    """As a shell gives it, so that `x > 0` finds a rank that a signal ended."""
    return 128 - code if code and code < 0 else code or 0
