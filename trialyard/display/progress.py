"""What a run that was started from Python shows while it lasts."""

import sys

from trialyard.manager.progress import Watcher
from trialyard.spec.records import State, Trial

SHOWN_FAILURES = 5


class Notices(Watcher):
    def notice(self, text: str) -> None:
        print(text, file=sys.stderr)


class ProgressLines(Notices):
    """Prints few enough lines for a log."""

    _failures = 0

    def trial_ended(self, trial: Trial, is_best: bool) -> None:
        if is_best:
            self.notice(f"trial {trial.sequence} is the best so far: {trial.value:.6g}")
        elif trial.state in (State.FAILED, State.TIMED_OUT):
            self._failures += 1
            if self._failures <= SHOWN_FAILURES:
                more = " (further failures are in result.trials)" * (self._failures == SHOWN_FAILURES)
                self.notice(f"trial {trial.sequence} {trial.state}: {trial.reason}{more}")
