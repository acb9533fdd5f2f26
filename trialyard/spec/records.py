"""The plain, frozen data that every layer passes around."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

Params = dict[str, Any]
Value = float | str  # a metric: a number, finite or not, or text that is only for display


class State(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    EARLY_STOPPED = "early_stopped"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"

    @property
    def is_open(self) -> bool:
        return self is State.WAITING or self is State.RUNNING


class Cause(StrEnum):
    """Why a trial failed or was skipped, where the program has to tell. `Trial.reason` says it to people."""

    NO_VALUE = "no_value"  # It exited with 0 and reported no value for the objective. Another objective might rank it.
    CANNOT_RUN = "cannot_run"  # The trial itself reported that it cannot run on its machine.
    UNFIT_WORKER = "unfit_worker"  # Its worker lacks the Python or a package that the function of `tune` needs.
    NO_CAPACITY = "no_capacity"  # Its service never gave it a worker.
    DEPENDENCY_FAILED = "dependency_failed"  # A run that it needs did not succeed.


@dataclass(frozen=True, slots=True)
class Repeats:
    """What a mean over the repeats of one setting rests on."""

    trials: tuple[int, ...]  # the sequence numbers of all its repeats, whatever became of them
    count: int  # how many gave a result, and so are in the mean
    failed: int  # how many diverged, crashed or ran out of time without one
    pending: int  # how many are running, or have yet to start
    planned: int  # how many there are to be in all
    spreads: tuple[float, ...] | None  # each objective's standard deviation; None with a single result
    stopped: int = 0  # how many were stopped early, and are left out of the mean because others ran to their end

    @property
    def spread(self) -> float | None:
        """That of the first objective."""
        return self.spreads[0] if self.spreads else None


@dataclass(frozen=True, slots=True)
class Trial:
    """One setting of the parameters, and what became of it."""

    id: str
    sequence: int
    params: Params
    state: State = State.WAITING
    reason: str | None = None
    # One finite number per objective, as reported. None if the trial cannot rank: open, failed, NaN.
    values: tuple[float, ...] | None = None
    metrics: Mapping[str, Value] = field(default_factory=dict)
    # Rows of {"step": n, name: value} in step order. Loaded only where it is needed.
    intermediate: tuple[Mapping[str, Value], ...] = field(default=(), repr=False)
    service: str | None = None
    attempts: int = 0
    started: float | None = None
    ended: float | None = None
    repeat: int = 0
    # The source's own JSON note (a rung, a generation), from which it rebuilds itself.
    tag: Mapping[str, Any] = field(default_factory=dict)
    excluded: bool = False
    # It failed only because its worker was lost or never came up, which says nothing about its parameters.
    lost: bool = False
    # Set where the trial stands for all the repeats of its setting. Its values and metrics are then their means.
    repeats: Repeats | None = None
    cause: Cause | None = None

    @property
    def value(self) -> float | None:
        """The first objective."""
        return self.values[0] if self.values else None

    @property
    def confirms(self) -> int | None:
        """For a run of `confirm`, the number of the search's trial whose setting it runs on a fresh seed."""
        return self.tag.get("confirms")

    @property
    def sequences(self) -> tuple[int, ...]:
        """The trials that it stands for: itself, or all the repeats of its setting."""
        return self.repeats.trials if self.repeats else (self.sequence,)


@dataclass(frozen=True, slots=True)
class Proposal:
    """A source's answer: start this."""

    params: Params
    repeat: int = 0
    tag: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Wait:
    """A source's answer: ask again when a trial has ended."""

    reason: str


@dataclass(frozen=True, slots=True)
class Done:
    """A source's answer: nothing more to start. Running trials finish."""

    reason: str
