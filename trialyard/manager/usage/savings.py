"""What early stopping has saved: the reports that each stopped trial had still to make, at that trial's own pace.

Comparing durations would claim too much where the trials that run to their end are also the slower ones.
"""

from dataclasses import dataclass


@dataclass
class Savings:
    """It keeps only sums, so a trial that was stopped before any had finished is counted as well as a later one."""

    full_trials: int = 0
    full_reports: int = 0
    full_s: float = 0.0  # from each one's first report to its last
    paces: float = 0.0  # the sum of the stopped trials' seconds per report
    paced_s: float = 0.0  # what their reports took at those paces
    unpaced: int = 0  # Trials that were stopped at their first report show no pace. They get that of the full ones.

    def add_full(self, reports: int, span_s: float) -> None:
        if reports > 1:
            self.full_trials += 1
            self.full_reports += reports
            self.full_s += span_s

    def add_stopped(self, reports: int, span_s: float) -> None:
        if reports > 1:
            pace = span_s / (reports - 1)
            self.paces += pace
            self.paced_s += pace * reports
        else:
            self.unpaced += 1

    @property
    def seconds(self) -> float:
        """0 until a trial has run to its end, as only that shows how many reports there are to make."""
        if not self.full_trials:
            return 0.0
        paced = self.paces * self.full_reports / self.full_trials - self.paced_s
        return max(0.0, paced) + self.unpaced * self.full_s / self.full_trials
