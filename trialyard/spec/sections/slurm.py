"""The section of Slurm."""

from typing import Literal

from trialyard.spec.sections.base import Section


class SlurmSection(Section):
    platform: Literal["slurm"]
    partition: str | None = None
    account: str | None = None
