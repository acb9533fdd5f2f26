"""The section of Ray."""

from typing import Literal

from trialyard.spec.sections.base import Section


class RaySection(Section):
    platform: Literal["ray"]
    address: str | None = None
