"""A stored experiment as cases: the trials that repeat one measurement, and what each of their ranks reported."""

import json
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trialyard.analysis.readings import MONITOR, NODE, Readings
from trialyard.spec.command import as_text
from trialyard.spec.experiment import Spec
from trialyard.spec.records import State, Trial, Value
from trialyard.spec.search import Objective
from trialyard.spec.space import flatten
from trialyard.store.reader import Reader

BEST = "best"
# The fields of a section that choose its machines. An image or a time limit may change from night to night.
_HARDWARE = ("host", "acceleratorType", "computeTarget", "partition", "gres", "nodes", "nodeSelector", "virtualCluster")


@dataclass
class Case:
    """A run of a suite. In a plain experiment, one setting of the parameters, or the best of them all."""

    name: str
    channel: str | None
    service: str
    hardware: str  # the same for services whose results compare
    trials: list[Trial]
    objectives: Sequence[Objective] = ()
    searched: bool = False  # its trials differ in their parameters, and the best setting stands for it
    tag: Mapping[str, Any] = field(default_factory=dict)

    @property
    def quarantined(self) -> bool:
        return bool(self.tag.get("quarantined"))

    @property
    def better(self) -> dict[str, str]:
        goals = {goal.metric: "lower" if goal.sign > 0 else "higher" for goal in self.objectives}
        return {**self.tag.get("better", {}), **goals}

    def settings(self) -> list[list[Trial]]:
        """Those with a value, best first, each with its repeats."""
        repeats = defaultdict(list)
        for trial in self.trials:
            if trial.values and trial.state is State.SUCCEEDED:
                repeats[_setting(trial)].append(trial)
        sign = self.objectives[0].sign if self.objectives else 1
        return sorted(repeats.values(), key=lambda trials: sign * statistics.mean(t.value or 0.0 for t in trials))

    def counted(self) -> list[Trial]:
        """A search may lose trials, as long as it finds something."""
        return next(iter(self.settings()), self.trials) if self.searched else self.trials

    def succeeded(self) -> list[Trial]:
        return [trial for trial in self.counted() if trial.state is State.SUCCEEDED]

    def setback(self) -> Trial | None:
        """The trial that says best why results are missing."""
        others = [trial for trial in self.counted() if trial.state is not State.SUCCEEDED]
        return min(others, key=lambda trial: trial.state in (State.SKIPPED, State.EARLY_STOPPED), default=None)


def cases_of(store: Reader, spec: Spec) -> list[Case]:
    hardware = {section.name: _hardware(section.to_json()) for section in spec.services}
    cases: dict[tuple[str, str | None, str], Case] = {}
    for trial in store.trials():
        if trial.excluded:
            continue
        service = trial.service or spec.task_of(trial).service or spec.services[0].name or ""
        if "run" in trial.tag and spec.is_suite:
            tag, names = trial.tag, {trial.tag["run"]: bool(trial.tag.get("tuned"))}
        else:
            tag, names = {}, {BEST: True, _setting(trial): False}
        for name, searched in names.items():
            key = name, tag.get("channel"), service
            if key not in cases:
                cases[key] = Case(*key, hardware.get(service, service), [], spec.objectives_of(trial), searched, tag)
            cases[key].trials.append(trial)
    return list(cases.values())


def _setting(trial: Trial) -> str:
    return " ".join(f"{name}={as_text(value)}" for name, value in sorted(flatten(trial.params).items())) or "trial"


def _hardware(section: Mapping[str, Any]) -> str:
    hosts = sorted({machine.get("host", "") for machine in section.get("machineList", [])})
    return json.dumps([section["platform"], hosts, *map(section.get, _HARDWARE)], sort_keys=True)


@dataclass
class Worker:
    """One node of an attempt. Ranks count from 0 on each."""

    facts: dict[str, Value] = field(default_factory=dict)
    readings: dict[int, Readings] = field(default_factory=lambda: defaultdict(Readings))
    codes: dict[int, int] = field(default_factory=dict)
    monitor: list[tuple[float, str, Value]] = field(default_factory=list)

    @property
    def ranks(self) -> set[int]:
        """Empty on a node that a pattern leaves idle."""
        return {*range(self.count("ranks") if "ranks" in self.facts else 1), *self.readings, *self.codes}

    def count(self, fact: str) -> int:
        value = self.facts.get(fact)
        return int(value) if isinstance(value, int | float) and 0 <= value < 1e6 else 0


def workers_of(store: Reader, trial: Trial) -> dict[int, Worker]:
    """Of its latest attempt, by node."""
    workers: dict[int, Worker] = defaultdict(Worker)
    ranked = []
    for measured in store.measurements(trial.sequence, trial.attempts):
        worker = workers[measured.node]
        if measured.name.startswith(MONITOR):
            worker.monitor.append((measured.step or 0, measured.name.removeprefix(MONITOR), measured.value))
        elif measured.name.startswith(NODE) and measured.name != f"{NODE}return_code":
            worker.facts.setdefault(measured.name.removeprefix(NODE), measured.value)
        else:
            ranked.append(measured)
    # A launcher may pass on what a rank on another node has printed.
    owners = {w.count("first_rank") + n: w for w in workers.values() for n in range(w.count("ranks"))}
    for node, rank, step, name, value in ranked:
        worker = workers[node]
        if not 0 <= rank - worker.count("first_rank") < worker.count("ranks"):
            worker = owners.get(rank, worker) if rank else worker
        local = max(0, rank - worker.count("first_rank"))
        if not name.startswith(NODE):
            worker.readings[local].add(0, 0, step, name, value)
        elif isinstance(value, int | float) and abs(value) < 1e6:
            worker.codes[local] = int(value)
    return dict(sorted(workers.items()))
