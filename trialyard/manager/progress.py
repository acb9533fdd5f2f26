"""What a running manager tells whoever started it."""

from collections import Counter
from dataclasses import dataclass

from trialyard.analysis.usage import Usage
from trialyard.spec.experiment import Spec
from trialyard.spec.records import State, Trial


@dataclass(frozen=True)
class Progress:
    spec: Spec
    ended: Counter[State]
    open: list[Trial]  # running ones with their latest metrics; at most a screenful
    open_count: int
    best: Trial | None
    active_s: float
    usage: Usage
    confirming: int = 0  # the runs of `confirm`, with those that may yet come

    @property
    def total(self) -> int | None:
        """How many trials there may be in all."""
        return self.spec.max_trial_number and self.spec.max_trial_number + self.confirming


class Watcher:
    """Called in the manager's thread. This one stays silent."""

    def notice(self, text: str) -> None: ...

    def trial_ended(self, trial: Trial, is_best: bool) -> None: ...

    def progress(self, progress: Progress) -> None: ...
