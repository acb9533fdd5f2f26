"""All of an experiment's trials as arrays, ranked as `ranking` ranks them. A trial takes under 100 bytes."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialyard.spec.constraints import Constraint
from trialyard.spec.experiment import Spec
from trialyard.spec.records import State
from trialyard.spec.space import flatten
from trialyard.store.reader import decoded
from trialyard.store.scanner import STATES, Scanner

Rows = NDArray[np.intp]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


class Columns:
    """Each array has a row for each trial, in order, and NaN where a number is missing.

    `ranked` lists rows, best first. With repeats it has the first of each setting, whose `means` are of them all,
    whose `finished` is when the last ended, and which is `pending` while one is still to come.
    """

    def __init__(self, store: Scanner, spec: Spec) -> None:
        self.signs = np.array([objective.sign for objective in spec.objective], dtype=float)
        width, spans = max(1, len(self.signs)), list(store.basics())
        self.sequence, marks, started, ended = (_whole(span[column] for span in spans) for column in range(4))
        self.state, self.excluded, repeat = (marks & 7).astype(np.uint8), marks & 8 > 0, marks >> 4
        self.started, self.ended = (np.where(times != 0, times / 1000, np.nan) for times in (started, ended))
        self.values = np.concatenate([np.empty((0, width)), *(_values(span.objectives, width) for span in spans)])
        self.counted: Mask = ~np.isnan(self.values[:, 0]) & ~self.excluded & bool(spec.objective)
        self.means, self.finished = self.values, self.ended
        self.pending: Mask = self.where(State.WAITING, State.RUNNING)
        self._setting = np.arange(len(self))
        leaders = np.flatnonzero(self.counted)
        if len(leaders) and (spec.repeats > 1 or repeat.any()):
            leaders = self._pool(store.settings(self.last), repeat, spec.repeats)
        if len(leaders) and spec.metric_constraints:
            leaders = self._feasible(store, leaders, [Constraint(text) for text in spec.metric_constraints])
        self.ranked: Rows = leaders[np.lexsort([*self.losses(leaders).T[::-1], self.pending[leaders]])]

    def __len__(self) -> int:
        return len(self.sequence)

    @property
    def last(self) -> int:
        return int(self.sequence[-1]) if len(self) else -1

    @cached_property
    def rank(self) -> Floats:
        """From 1. Repeats share theirs."""
        by_setting = np.full(len(self), np.nan)
        by_setting[self._setting[self.ranked]] = np.arange(1, len(self.ranked) + 1)
        return np.where(self.counted, by_setting[self._setting], np.nan)

    def where(self, *states: State) -> Mask:
        return np.isin(self.state, [STATES.index(state) for state in states])

    def counts(self) -> dict[str, int]:
        return {STATES[index].value: int(count) for index, count in enumerate(np.bincount(self.state)) if count}

    def row(self, sequence: int) -> int | None:
        row = int(np.searchsorted(self.sequence, sequence))
        return row if row < len(self) and self.sequence[row] == sequence else None

    def losses(self, rows: Rows) -> Floats:
        return np.asarray(self.means[rows, : len(self.signs)] * self.signs)

    def settled(self, rows: Rows) -> Rows:
        """A setting with repeats to come may be lucky, so it counts only while no other has ended."""
        return rows if self.pending[rows].all() else rows[~self.pending[rows]]

    def front(self) -> Rows:
        """Those that no other beats in one objective while matching it in the rest."""
        rows = self.settled(self.ranked)
        if not len(rows):
            return rows
        # Equal results stay or go together. In this order, only an earlier result can beat a later one.
        losses = self.losses(rows)
        first = np.r_[True, (losses[1:] != losses[:-1]).any(axis=1)]
        distinct = losses[first]
        kept = np.zeros(len(distinct), dtype=bool)
        if len(self.signs) == 2:
            kept = np.r_[True, distinct[1:, 1] < np.minimum.accumulate(distinct[:-1, 1])]
        else:
            left = np.arange(len(distinct))
            while len(left):
                kept[left[0]] = True
                left = left[(distinct[left] < distinct[left[0]]).any(axis=1)]
        return np.compress(kept[np.cumsum(first) - 1], rows)

    def elapsed(self, times: Floats) -> Floats:
        """For how long some trial had run by then. The hours in which an experiment lay stopped say nothing of it."""
        begun = np.flatnonzero(~np.isnan(self.started))
        if not len(begun) or not len(times):
            return np.zeros(len(times))
        begun = begun[np.argsort(self.started[begun], kind="stable")]
        starts = self.started[begun]
        covered = np.maximum.accumulate(np.maximum(starts, np.nan_to_num(self.ended[begun], nan=times.max())))
        idle = np.r_[starts[0], np.maximum(0, starts[1:] - covered[:-1])].cumsum()
        latest = np.maximum(np.searchsorted(starts, times, side="right") - 1, 0)
        return np.asarray(np.maximum(0, np.minimum(times, covered[latest]) - idle[latest]).round(3))

    def _pool(self, settings: Iterable[int], repeat: NDArray[np.int64], repeats: int) -> Rows:
        """The first row that counts of each setting. One that is proposed again starts anew."""
        # The nth trial with these parameters and this repeat belongs to their nth setting.
        keys = np.fromiter(settings, np.int64, len(self))
        order = np.lexsort([repeat, keys])
        new = np.r_[True, (keys[order][1:] != keys[order][:-1]) | (np.diff(repeat[order]) != 0)]
        nth = np.empty(len(self), dtype=np.int64)
        nth[order] = np.arange(len(self)) - np.flatnonzero(new)[np.cumsum(new) - 1]
        _, firsts, inverse = np.unique(keys + nth, return_index=True, return_inverse=True)
        setting = self._setting = firsts[inverse]
        lacking = np.bincount(setting, minlength=len(self)) < repeats
        self.pending = (lacking | (np.bincount(setting, self.pending, len(self)) > 0))[setting]
        self.means = np.column_stack([self._mean(column) for column in self.values.T])
        latest = np.full(len(self), np.nan)
        np.fmax.at(latest, setting, self.ended)
        self.finished = latest[setting]
        counted = np.flatnonzero(self.counted)
        return counted[np.unique(setting[counted], return_index=True)[1]]

    def _mean(self, numbers: Floats) -> Floats:
        """For each row, over the repeats of its setting that count and have a number."""
        used = self.counted & ~np.isnan(numbers)
        setting, size = self._setting[used], np.bincount(self._setting[used], minlength=len(self))
        with np.errstate(all="ignore"):
            plain = np.bincount(setting, numbers[used], len(self)) / size
            careful = np.bincount(setting, numbers[used] / size[setting], len(self))
        return np.where(np.isinf(plain), careful, plain)[self._setting]

    def _feasible(self, store: Scanner, rows: Rows, constraints: Sequence[Constraint]) -> Rows:
        names = list({name for constraint in constraints for name in constraint.names})
        known = dict(self._found(store, "params", names)) | dict(self._found(store, "metrics", names))
        if len(known) < len(names):
            return rows[:0]
        cells = zip(*(known[name] for name in names), strict=True) if names else [()] * len(self)
        checked = ({name: x for name, x in zip(names, row, strict=True) if x is not None} for row in cells)
        holds = np.array([all((c.check(values) or (False,))[0] for c in constraints) for values in checked])
        return np.compress(holds[rows], rows)

    def _found(self, store: Scanner, column: str, names: Sequence[str]) -> Iterable[tuple[str, list[Any]]]:
        for name, cells in picked(store.column(column, self.last), names).items():
            if any(cell is not None for cell in cells):
                means = self._mean(as_floats(cells)).tolist() if column == "metrics" else [math.nan] * len(cells)
                yield name, [cell if math.isnan(mean) else mean for cell, mean in zip(cells, means, strict=True)]


def picked(rows: Iterator[Mapping[str, Any]], names: Iterable[str]) -> dict[str, list[Any]]:
    """For each dotted name its value in each row, or None. Only a few rows are in memory at a time."""
    cells: dict[str, list[Any]] = {name: [] for name in names}
    nested = any("." in name for name in cells)
    while cells and (some := list(itertools.islice(rows, 1000))):
        some = list(map(flatten, some)) if nested else some
        for name, found in cells.items():
            found += [row.get(name) for row in some]
    return cells


def as_floats(cells: Sequence[Any]) -> Floats:
    """NaN for what is no number."""
    if set(map(type, cells)) <= {float, type(None)}:
        return np.array(cells, dtype=float)
    return np.array([x if type(x) is float or (type(x) is int and abs(x) < 1e308) else math.nan for x in cells], float)


def _whole(texts: Iterable[str]) -> NDArray[np.int64]:
    return np.fromstring(",".join(texts), dtype=np.int64, sep=",")


def _values(text: str, width: int) -> Floats:
    flat = text.replace("[", "").replace("]", "").replace("null", ",".join(["NaN"] * width))
    numbers = np.array(decoded(f"[{flat}]"), dtype=float)
    if len(numbers) == (text.count("[") + text.count("null")) * width:
        return numbers.reshape(-1, width)
    # The runs of a suite each have objectives of their own.
    return np.array([[*(row or ()), *[math.nan] * width][:width] for row in decoded(f"[{text}]")], dtype=float)
