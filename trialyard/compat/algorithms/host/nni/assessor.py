"""The base class of NNI's assessors."""

from __future__ import annotations

import enum
from typing import Any

from .recoverable import Recoverable


class AssessResult(enum.Enum):
    Good = True
    Bad = False


class Assessor(Recoverable):
    def assess_trial(self, trial_job_id: str, trial_history: list[Any]) -> AssessResult | bool:
        raise NotImplementedError(f"{type(self).__name__} must implement assess_trial")

    def trial_end(self, trial_job_id: str, success: bool) -> None:
        """Optional."""
