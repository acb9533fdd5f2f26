"""A suite as the manager runs it: a list of runs, with every matrix multiplied out."""

from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveInt

from trialyard.spec.base import Block
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Cause, State, Trial
from trialyard.spec.search import SearchSpec
from trialyard.spec.sections import Section
from trialyard.spec.task import Task
from trialyard.spec.values import Parameters, Seconds

MIN_EFFECT = 0.05
EXTRA_REPEATS = 11

Better = Literal["lower", "higher", "ignore"]
Reduction = Literal["avg", "max", "min", "sum", "last"]

# A run that goes through SuperBench's `sb exec` has its entry of SuperBench's file in its matrix, under this name.
SB_EXEC = "sb_exec"


class RunOptions(Block):
    """The keys that a run takes over unchanged from its entry."""

    exclusive: bool = True  # no other run is on its machines meanwhile
    retry_delay: Seconds | None = None
    extra_repeats: int = Field(EXTRA_REPEATS, ge=0, le=1000)  # the most that are added while a verdict is in doubt
    better: dict[str, Better] = Field(default_factory=dict)
    reduce: dict[str, Reduction] = Field(default_factory=dict)


class Run(RunOptions):
    """One row of an entry's matrix, on one channel. It has a trial for each repeat, or as many as its tuner asks."""

    name: str
    entry: str
    channel: str | None = None
    matrix: dict[str, Any] = Field(default_factory=dict)
    params: Parameters = Field(default_factory=dict)  # the matrix's values and the entry's parameters
    task: Task = Field(default_factory=Task)
    repeats: PositiveInt = 1
    min_effect: float = MIN_EFFECT
    search: SearchSpec | None = None  # for a tuned entry, with its direction and seed filled in
    concurrency: PositiveInt = 1  # of its own trials
    after: list[str] = Field([])  # the ids of runs that have to end first
    needs: list[str] = Field([])  # and of those that have to succeed
    wave: PositiveInt = 1  # only a backfill runs in waves
    quarantined: bool = False
    skip: str | None = None  # why it cannot run at all
    skip_cause: Cause | None = None

    @property
    def id(self) -> str:
        return run_id(self.name, self.channel)

    @property
    def trial_count(self) -> int:
        """The most trials that it can have."""
        if self.skip:
            return 1
        return (self.search.max_trial_number or 1) if self.search else self.repeats

    def can_do_without(self, trial: Trial) -> bool:
        """An extra repeat that never came to run is no failure. The verdict goes by the others."""
        return not self.search and trial.repeat >= self.repeats and trial.state in (State.CANCELLED, State.SKIPPED)

    def tag(self) -> dict[str, Any]:
        """What each of its trials carries, so that results can be read without the spec."""
        tag: dict[str, Any] = {
            "run": self.name,
            "entry": self.entry,
            "matrix": self.matrix,
            "channel": self.channel,
            "quarantined": self.quarantined,
            "tuned": self.search is not None,
            "better": self.better,
            "reduce": self.reduce,
        }
        if self.search:
            goals = {goal.metric: "lower" if goal.sign > 0 else "higher" for goal in self.search.objective}
            tag |= {"better": goals | self.better, "objective": self.search.objective[0].metric}
        return tag


def run_id(name: str, channel: str | None) -> str:
    return f"{name}@{channel}" if channel else name


class SuiteSpec(Spec):
    """Each distinct section is one service. `maxTrialDuration`, if set later, replaces every run's own limit, and
    `retries` raises theirs."""

    is_suite: ClassVar[bool] = True

    search_space: dict[str, Any] = Field(default_factory=dict)
    collect: Literal["best", "all", "none"] = "all"
    runs: list[Run]  # each after those that it waits for
    in_waves: bool = False
    is_part: bool = False  # It has only some of its date's runs, and other experiments have the rest.

    @cached_property
    def runs_by_id(self) -> dict[str, Run]:
        return {run.id: run for run in self.runs}

    def commands_on(self, section: Section) -> list[str | None]:
        own = [run.task.command for run in self.runs if run.task.service == section.name]
        return [*super().commands_on(section), *own]

    def searches(self) -> list[tuple[SearchSpec, str | None]]:
        return [(run.search, run.task.service) for run in self.runs if run.search and not run.skip]

    def run_of(self, trial: Trial) -> Run:
        return self.runs_by_id[run_id(trial.tag["run"], trial.tag["channel"])]

    def task_of(self, trial: Trial) -> Task:
        task = self.run_of(trial).task
        limit, retries = self.max_trial_duration or task.time_limit, max(self.retries, task.retries)
        return task.model_copy(update={"time_limit": limit, "retries": retries, "is_benchmark": True})

    def search_of(self, trial: Trial) -> SearchSpec | None:
        return self.run_of(trial).search

    def placeholders(self, trial: Trial) -> set[str]:
        run = self.run_of(trial)
        return {*run.task.values, *trial.params, *(run.search.space.names() if run.search else ())}
