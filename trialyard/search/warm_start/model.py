"""A model of one earlier experiment's results, which can be asked about rows of the present space.

It is fitted over the parameters that the experiment itself varied, and over their own ranges. So results from outside
a narrowed range still count, and a parameter that has been removed is not mistaken for noise.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from trialyard.search.history import Observation
from trialyard.search.models.cube import Array, Cube
from trialyard.search.models.gaussian_process import GaussianProcess
from trialyard.search.warm_start.translation import Translator, is_number, leaves, values_given
from trialyard.spec.literals import as_text
from trialyard.spec.ranges import Range
from trialyard.spec.records import Params
from trialyard.spec.search import SearchSpec
from trialyard.spec.space import Space

BEST, OTHERS = 50, 50  # It is fitted to the best results and an even spread of the rest, which bounds its cost.
MIN_RESULTS = 4
MAX_LABELS = 30  # A parameter with more values that are not numbers is something like a path or an id.
GRID = np.linspace(0, 1, 65)  # where a continuous axis is looked up


class _Column:
    """A parameter that the earlier experiment varied, as a position from 0 to 1."""

    def __init__(self, values: Sequence[Any], domain: Range | None) -> None:
        """`domain` is the present one, if it is still a range."""
        self._labels = [] if all(map(is_number, values)) else sorted(set(map(_label, values)))
        self._is_log = False
        if not self._labels:
            low, high = min(values), max(values)
            self._is_log = low > 0 and (domain.log if domain else high >= 8 * low)
            self._ends = self._scaled(low), self._scaled(high)

    @property
    def varies(self) -> bool:
        return 1 < len(self._labels) <= MAX_LABELS if self._labels else self._ends[0] < self._ends[1]

    @property
    def node(self) -> Params:
        if self._labels:
            return {"_type": "choice", "_value": self._labels}
        return {"_type": "uniform", "_value": [0, 1]}

    def position(self, value: Any) -> float:
        """A number beyond those that were tried counts as the nearest of them. An unknown option gives NaN."""
        if self._labels:
            label = _label(value)
            return (self._labels.index(label) + 0.5) / len(self._labels) if label in self._labels else math.nan
        if not is_number(value):
            return math.nan
        low, high = self._ends
        return min(max((self._scaled(value) - low) / (high - low), 0), 1)

    def _scaled(self, value: float) -> float:
        return math.log(max(value, 1e-300)) if self._is_log else value


class EarlierModel:
    def __init__(self, results: Sequence[Observation], spec: SearchSpec) -> None:
        """`results` are in order, best first."""
        rest = results[BEST:]
        self._results = [*results[:BEST], *rest[:: math.ceil(len(rest) / OTHERS) or 1]]
        self._space = spec.space
        self._translator = Translator(spec.space)
        settings = [self._translator.setting(o.params) for o in self._results]
        ranges = {one.name: one.domain for one in spec.space.dimensions if isinstance(one.domain, Range)}
        columns = {
            name: _Column([setting[name] for setting in settings if name in setting], ranges.get(name))
            for name in dict.fromkeys(name for setting in settings for name in setting)
        }
        self._columns = {name: column for name, column in columns.items() if column.varies}
        self._rows = np.array([self._row(setting) for setting in settings])
        self._models: dict[int, GaussianProcess] = {}

    def is_informative(self, objective: int) -> bool:
        losses = {o.losses[objective] for o in self._results if o.losses}
        return len(self._results) >= MIN_RESULTS and len(losses) > 1 and bool(self._lookups)

    def losses(self, rows: Array, objective: int) -> Array:
        """What it expects at rows of the present cube, in standard deviations of the earlier results."""
        return self._model(objective).mean(self._translated(rows))

    def shape(self, objective: int) -> Array:
        """How much each present dimension mattered, and how smoothly: see `GaussianProcess.shape`. 0 for a new one."""
        shape, fitted = np.zeros((len(self._space.dimensions), 2)), self._model(objective).shape
        for dimension, column, _, _ in self._lookups:
            shape[dimension] = fitted[column]
        return shape

    def nearest(self, params: Params, count: int) -> list[Observation]:
        gaps = np.nan_to_num(self._rows, nan=-1) - np.nan_to_num(self._row(self._translator.setting(params)), nan=-1)
        return [self._results[index] for index in np.argsort((gaps**2).sum(axis=1))[:count]]

    def _row(self, setting: Params) -> list[float]:
        return [one.position(setting[name]) if name in setting else math.nan for name, one in self._columns.items()]

    def _model(self, objective: int) -> GaussianProcess:
        if objective not in self._models:
            self._models[objective] = self._fitted(objective)
        return self._models[objective]

    def _fitted(self, objective: int) -> GaussianProcess:
        # Only the order of the results is used, which is the same on any scale.
        losses = np.array([math.inf if o.failed else (o.losses or ())[objective] for o in self._results])
        ranks = (losses[:, None] > losses).sum(axis=1) + (losses[:, None] == losses).sum(axis=1) / 2
        scores = ndtri((ranks + 0.5) / (len(losses) + 1))
        space = Space({f"x{index}": column.node for index, column in enumerate(self._columns.values())})
        model = GaussianProcess(Cube(space))
        model.fit(self._rows, scores / (scores.std() or 1))
        return model

    def _translated(self, rows: Array) -> Array:
        translated = np.tile(self._fixed, (len(rows), 1))
        for dimension, column, known, positions in self._lookups:
            active = ~np.isnan(rows[:, dimension])
            translated[active, column] = np.interp(rows[active, dimension], known, positions)
        return translated

    @cached_property
    def _lookups(self) -> list[tuple[int, int, Array, Array]]:
        """Each has a present dimension, a column that it sets, and positions on the first with those on the second."""
        lookups = []
        for index, (dimension, axis) in enumerate(zip(self._space.dimensions, Cube(self._space).axes, strict=True)):
            known = axis.levels if len(axis.levels) else GRID
            given = [values_given(dimension, axis.value(position)) for position in known.tolist()]
            for number, (name, column) in enumerate(self._columns.items()):
                if any(name in one for one in given):
                    positions = [column.position(one[name]) if name in one else math.nan for one in given]
                    lookups.append((index, number, known, np.array(positions)))
        return lookups

    @cached_property
    def _fixed(self) -> Array:
        """A parameter that is no longer tuned has its constant value. If it is gone, its best one is assumed."""
        constants = leaves(next(self._space.examples()))
        row: Array = np.where([name in constants for name in self._columns], self._row(constants), self._rows[0])
        row[[column for _, column, _, _ in self._lookups]] = np.nan
        return row


def _label(value: Any) -> str:
    """The same for 1 and 1.0, as a table does not keep them apart."""
    return as_text(float(value) if is_number(value) else value)
