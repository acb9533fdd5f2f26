"""Infers when a parameter is used, from the trials that had it and those that did not."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trialyard.search.models.cube import Array, Cube
from trialyard.spec.space import Choice

EXAMPLES = 100  # the latest trials with the parameter, and as many without it, which bounds the cost
MAX_CONDITIONS = 3  # for one parameter. With more, any absence could be explained by chance.
DROPPED_AFTER = 5  # A parameter that is missing from this many trials in a row, for no reason, is no longer used.


@dataclass(frozen=True)
class Condition:
    """Another parameter is active, lies between `low` and `high`, and has none of the `excluded` positions."""

    column: int
    low: float = -np.inf
    high: float = np.inf
    excluded: tuple[float, ...] = ()

    def holds(self, rows: Array) -> NDArray[np.bool_]:
        positions = rows[:, self.column]
        return (positions >= self.low) & (positions <= self.high) & ~np.isin(positions, self.excluded)


NEVER = Condition(0, low=np.inf)


def infer_conditions(cube: Cube, rows: Array, scored: NDArray[np.bool_]) -> dict[int, list[Condition]]:
    """For each column that is not always active, the conditions on earlier columns that must all hold.

    `rows` are the trials that have ended, oldest first. Only the `scored` ones show that a parameter is not used, as
    the others may have failed before they came to it. Where no trial has shown either, a parameter counts as used.
    """
    missing = np.isnan(rows)
    found = {}
    for column in np.flatnonzero(missing[scored].any(axis=0) & ~missing.all(axis=0)).tolist():
        having, lacking = np.flatnonzero(~missing[:, column]), np.flatnonzero(missing[:, column] & scored)
        present = rows[having[-EXAMPLES:], :column]
        conditions = _separating(cube, present, rows[lacking[-EXAMPLES:], :column])
        if conditions is None:  # The older trials may lack it because it was added to the code later.
            lacking = lacking[lacking > having[0]]
            conditions = _separating(cube, present, rows[lacking[-EXAMPLES:], :column])
        if conditions is None and np.count_nonzero(lacking > having[-1]) >= DROPPED_AFTER:
            conditions = [NEVER]
        if conditions:
            found[column] = conditions
    return found


def _separating(cube: Cube, present: Array, absent: Array) -> list[Condition] | None:
    """Conditions that all rows of `present` meet, and none of `absent`. None if there are no such."""
    width = present.shape[1]
    is_choice = np.array([isinstance(one.domain, Choice) for one in cube.space.dimensions[:width]], dtype=bool)
    # For each absent row and each column, whether a condition on that column would rule the row out.
    rules_out = ~((absent >= present.min(axis=0)) & (absent <= present.max(axis=0)))
    for column in np.flatnonzero(is_choice):
        rules_out[:, column] = ~np.isin(absent[:, column], present[:, column])
    rules_out[:, np.isnan(present).any(axis=0)] = False
    # Of columns that explain as much, the one with the fewest values is the least likely to do so by chance.
    order = np.argsort(np.where(cube.counts[:width], cube.counts[:width], np.inf), kind="stable")
    conditions: list[Condition] = []
    while len(absent):
        if len(conditions) == MAX_CONDITIONS or not rules_out.any():
            return None
        best = int(order[rules_out.sum(axis=0)[order].argmax()])
        explained = rules_out[:, best]
        conditions.append(_between(best, present[:, best], absent[explained, best], is_choice[best]))
        absent, rules_out = absent[~explained], rules_out[~explained]
    return conditions


def _between(column: int, present: Array, absent: Array, is_choice: bool) -> Condition:
    absent = absent[~np.isnan(absent)]
    if is_choice:
        return Condition(column, excluded=tuple(set(absent.tolist())))
    low, high = present.min(), present.max()
    below, above = absent[absent < low].max(initial=-np.inf), absent[absent > high].min(initial=np.inf)
    return Condition(column, (low + below) / 2, (high + above) / 2)
