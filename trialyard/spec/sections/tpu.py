"""The section of Cloud TPU."""

from typing import Literal

from trialyard.spec.sections.base import Section


class TpuSection(Section):
    platform: Literal["tpu"]
    tpu_name: str | None = None
    project: str | None = None
    zone: str
    accelerator_type: str
    runtime_version: str
    network: str | None = None
    subnetwork: str | None = None
