"""What one trial is to do, beyond its parameters."""

from typing import Any

from pydantic import Field, NonNegativeInt

from trialyard.spec.base import Block
from trialyard.spec.command_secrets import ShellText
from trialyard.spec.launch import Launch
from trialyard.spec.metrics import MetricSource, Monitor
from trialyard.spec.values import Seconds


class TaskOptions(Block):
    """The keys that a task takes over unchanged from a suite's entry."""

    time_limit: Seconds | None = None
    retries: NonNegativeInt = 0
    launch: Launch | None = None
    metrics: list[MetricSource] = Field([])
    monitor: Monitor | None = None
    preload: list[str] = Field([])  # empty: the experiment's


class Task(TaskOptions):
    """All trials of an experiment share one. In a suite, each run has its own."""

    service: str | None = None  # None: any
    command: ShellText | None = None  # for every node, with its placeholders. None: those of the service's roles
    values: dict[str, Any] = Field(default_factory=dict)  # for the placeholders that are not parameters
    env: dict[str, str] = Field(default_factory=dict)  # it is written to the worker's disk, so it holds no secret
    # A suite's run. It is measured together with a description of its machine, and is also retried after a time-out.
    is_benchmark: bool = Field(False, exclude=True)
