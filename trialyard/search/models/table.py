"""The history as arrays, kept up to date at a constant cost per trial."""

from enum import IntEnum

import numpy as np

from trialyard.search.history import History, Observation
from trialyard.search.models.cube import Array, Cube, Indices
from trialyard.search.settings import bounded


class Kind(IntEnum):
    IGNORED = 0  # outside the space, cancelled or excluded
    PENDING = 1
    FAILED = 2
    SCORED = 3


class Table:
    """Row i is observation i. Call `catch_up` before reading; rows past the history's end are IGNORED."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.cube = Cube(history.spec.space)
        self.rows = np.zeros((0, self.cube.width))
        self.losses = np.zeros((0, len(history.spec.objective)))
        self.margins = np.zeros((0, len(history.metric_constraints)))
        self.feasible = np.zeros(0, dtype=bool)
        self._kinds = np.zeros(0, dtype=np.int8)
        self._read = 0

    def catch_up(self) -> None:
        observations, changes = self.history.observations, self.history.changes
        if len(observations) > len(self._kinds):
            more = len(observations) + 64
            self.rows, self.losses, self.margins = (
                np.pad(array, ((0, more), (0, 0))) for array in (self.rows, self.losses, self.margins)
            )
            self.feasible, self._kinds = np.pad(self.feasible, (0, more)), np.pad(self._kinds, (0, more))
        for start in range(self._read, len(changes), 1000):
            self._write([observations[index] for index in set(changes[start : start + 1000])])
        self._read = len(changes)

    def where(self, kind: Kind) -> Indices:
        return np.flatnonzero(self._kinds == kind)

    def best_first(self, indices: Indices, rng: np.random.Generator) -> Indices:
        """Scored rows in order, best first. Those that break a metric constraint come last, by how far they miss it.

        Several objectives are weighed at random, so that calls in turn favour each part of the front.
        """
        losses = self.losses[indices]
        score = losses[:, 0]
        if losses.shape[1] > 1:
            weighted = ranks(losses) * rng.dirichlet(np.ones(losses.shape[1]))
            score = weighted.max(axis=1) + 0.05 * weighted.sum(axis=1)
        excess = np.maximum(np.nan_to_num(self.margins[indices], nan=np.inf), 0)
        return indices[np.lexsort((score, ranks(excess).sum(axis=1), ~self.feasible[indices]))]

    def _write(self, changed: list[Observation]) -> None:
        """Many rows at a time, as numpy takes long over each assignment."""
        self._kinds[[o.index for o in changed]] = kinds = list(map(_kind, changed))
        points = {o.index: point for o in changed if (point := o.point) is not None}
        for column, values in enumerate(zip(*points.values(), strict=True)):
            self.rows[list(points), column] = self.cube.axes[column].positions(values)
        if scored := [o for o, kind in zip(changed, kinds, strict=True) if kind is Kind.SCORED]:
            indices = [o.index for o in scored]
            self.losses[indices] = np.clip([o.losses or () for o in scored], bounded(-np.inf), bounded(np.inf))
            self.margins[indices] = np.clip([o.margins for o in scored], bounded(-np.inf), bounded(np.inf))
            self.feasible[indices] = [o.feasible for o in scored]


def _kind(o: Observation) -> Kind:
    if o.point is None:
        return Kind.IGNORED
    if o.pending or o.failed:
        return Kind.PENDING if o.pending else Kind.FAILED
    return Kind.IGNORED if o.losses is None else Kind.SCORED


def ranks(columns: Array) -> Array:
    """For each entry, the share of its column that is lower."""
    shares = np.zeros(columns.shape)
    for index, column in enumerate(columns.T):
        shares[:, index] = np.searchsorted(np.sort(column), column) / max(len(column), 1)
    return shares
