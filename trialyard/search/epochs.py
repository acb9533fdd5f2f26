"""Lets stoppers compare trials that report at different fractions of an epoch.

Stoppers count reports. A script that evaluates every 500 batches has had more of them after one epoch if its batches
are smaller, so after as many reports it has trained less, and would be stopped for that.
"""

import bisect
import math
from collections.abc import Sequence

SLACK = 0.02  # Hugging Face ends an epoch at 0.99 if its last batches do not fill a step.


class EpochGrid:
    """Notices when the trials' reports do not fall on the same epochs. From then on `is_needed` is set."""

    def __init__(self) -> None:
        self.is_needed = False
        self._longest: Sequence[float] = ()

    def compare(self, epochs: Sequence[float]) -> None:
        """Takes the epochs of one trial's reports."""
        pairs = list(zip(epochs, self._longest, strict=False))
        differ = not all(math.isclose(own, other, rel_tol=SLACK) for own, other in pairs)
        if differ and any(epoch % 1 for pair in pairs for epoch in pair):
            self.is_needed = True
        self._longest = max(self._longest, epochs, key=len)


def at_whole_epochs(epochs: Sequence[float], losses: Sequence[float]) -> list[float]:
    """The loss at the end of each epoch that the trial has completed, on the line between the reports around it."""
    found = []
    for epoch in range(1, math.floor(epochs[-1] + SLACK) + 1 if epochs else 0):
        later = bisect.bisect_left(epochs, epoch - SLACK)
        loss = losses[later]
        if later and epochs[later] > epoch and math.isfinite(loss + losses[later - 1]):
            share = (epochs[later] - epoch) / (epochs[later] - epochs[later - 1])
            loss += share * (losses[later - 1] - loss)
        found.append(loss)
    return found
