"""Decides which of the values that `trialyard.callbacks` sends are a trial's results."""

from __future__ import annotations

from typing import Iterable

from trialyard.runner.metrics.values import Values


class Fits:
    """A trial may train several models, and evaluate them afterwards, in any of its processes.

    For each metric, the first of these counts:
    1. The result that the script reports itself.
    2. What the latest fit that had the metric says of the model that it kept, or else the end of its curve.
    3. The first evaluation after a fit that did not have the metric. Later ones may be on the test set.
    """

    def __init__(self) -> None:
        self._held: Values = {}
        self._own: set[str] = set()
        self._settled: set[str] = set()  # The names that have had a value since the latest fit began.
        self._has_begun = False

    def reported(self, names: Iterable[str], is_final: bool) -> None:
        """Call for each ordinary report."""
        for name in names:
            self._held.pop(name, None)
            (self._own if is_final else self._settled).add(name)

    def tell(self, event: str, values: Values) -> None:
        if event == "began":
            if not self._has_begun:  # What was evaluated so far is a baseline, and says nothing of the training.
                self._held.clear()
            self._has_begun = True
            self._settled.clear()
            return
        for name, value in values.items():
            if event == "kept" or name not in self._settled:
                self._held[name] = value
                self._settled.add(name)

    def results(self) -> Values:
        return {name: value for name, value in self._held.items() if name not in self._own}
