"""A stored experiment as cases: the trials that repeat one measurement, and what each of their ranks reported."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from trialyard.analysis.ranking import ranking_of
from trialyard.analysis.readings import MONITOR, NODE, Readings
from trialyard.search.ranking import Ranking
from trialyard.search.settings import Outcome, outcome_of, results_among
from trialyard.spec.experiment import Spec
from trialyard.spec.literals import as_text
from trialyard.spec.records import State, Trial, Value
from trialyard.spec.search import Objective, SearchSpec
from trialyard.spec.space import flatten
from trialyard.spec.suite import MIN_EFFECT, Run, SuiteSpec, run_id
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
    search: SearchSpec | None = None  # set where its trials differ in their parameters
    tag: Mapping[str, Any] = field(default_factory=dict)
    excluded: list[Trial] = field(default_factory=list)  # not among `trials`; the ranking must know that they ran
    work: str | None = None  # What a suite's run executes, whatever its name. Only a whole night's runs have it.
    min_effect: float = MIN_EFFECT

    @property
    def run_id(self) -> str:
        return run_id(self.name, self.channel)

    @property
    def searched(self) -> bool:
        """Whether its best setting stands for it."""
        return self.search is not None

    @property
    def quarantined(self) -> bool:
        return bool(self.tag.get("quarantined"))

    @property
    def better(self) -> dict[str, str]:
        goals = {goal.metric: "lower" if goal.sign > 0 else "higher" for goal in self.objectives}
        return {**self.tag.get("better", {}), **goals}

    def settings(self, limit: int) -> list[list[Trial]]:
        """A search's best settings in order, each as the repeats that are in its mean or failed."""
        if self._ranking is None:
            return []
        each = map(self._ranking.rows.trials, self._ranking.members(self._ranking.ranked[:limit]))
        return [results_among(trials) + [t for t in trials if outcome_of(t) is Outcome.FAILURE] for trials in each]

    @cached_property
    def _ranking(self) -> Ranking | None:
        return ranking_of(self.search, [*self.trials, *self.excluded]) if self.search else None

    def counted(self) -> list[Trial]:
        """A search may lose trials, as long as it finds something."""
        return next(iter(self.settings(1)), self.trials)

    def succeeded(self) -> list[Trial]:
        """In a search, a trial that was stopped or ran out of time counts too, if it has a result."""
        if self.searched:
            return [trial for trials in self.settings(1) for trial in results_among(trials)]
        return [trial for trial in self.trials if trial.state is State.SUCCEEDED]

    def setback(self) -> Trial | None:
        """The trial that says best why results are missing."""
        good = {trial.sequence for trial in self.succeeded()}
        others = [trial for trial in self.counted() if trial.sequence not in good and trial.state != State.SUCCEEDED]
        return min(others, key=lambda trial: trial.state in (State.SKIPPED, State.EARLY_STOPPED), default=None)


def cases_of(store: Reader, spec: Spec, trials: Sequence[Trial] | None = None) -> list[Case]:
    """Of all its trials, unless some are given."""
    hardware = {section.name: _hardware(section.to_json()) for section in spec.services}
    is_whole = isinstance(spec, SuiteSpec) and not (spec.is_part or store.fact("suite", {}).get("selected"))
    cases: dict[tuple[str, str | None, str], Case] = {}
    for trial in store.trials() if trials is None else trials:
        service = trial.service or spec.task_of(trial).service or spec.services[0].name or ""
        if "run" in trial.tag and isinstance(spec, SuiteSpec):
            if spec.run_of(trial).can_do_without(trial):
                continue
            tag, names = trial.tag, {trial.tag["run"]: spec.search_of(trial) if trial.tag.get("tuned") else None}
        else:
            tag, names = {}, {BEST: spec, _setting(trial): None}
        for name, search in names.items():
            key = name, tag.get("channel"), service
            if key not in cases:
                cases[key] = Case(*key, hardware.get(service, service), [], spec.objectives_of(trial), search, tag)
                if isinstance(spec, SuiteSpec) and tag:
                    run = spec.run_of(trial)
                    cases[key].min_effect = run.min_effect
                    cases[key].work = _work(run) if is_whole else None
            (cases[key].excluded if trial.excluded else cases[key].trials).append(trial)
    return [case for case in cases.values() if case.trials]


def _work(run: Run) -> str | None:
    task = run.task.model_dump(mode="json", include={"command", "values", "env", "launch"})
    return repr([run.channel, run.params, task]) if run.task.command and not run.search else None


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
