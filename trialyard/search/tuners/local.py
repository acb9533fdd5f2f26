"""Tuners that vary a good trial: all its parameters by a little, or one of them by a lot."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from trialyard.search.base import Tuner
from trialyard.search.models.cube import Array
from trialyard.search.models.table import Kind
from trialyard.search.models.tuner import CubeTuner
from trialyard.spec.search import Mode, SearchSpec

TRIES = 32  # variations offered, since some have been tried or break a constraint


class Anneal(CubeTuner):
    """Samples around one of the best trials, in a neighbourhood that shrinks as results come in."""

    class Args(Tuner.Args):
        parallel_optimize: bool = False
        constant_liar_type: Literal["min", "max", "mean"] = "min"

    default_mode: ClassVar[Mode | None] = "minimize"

    @classmethod
    def check(cls, spec: SearchSpec) -> list[str]:
        if spec.tuner.class_args.get("parallel_optimize"):
            return ["Anneal has no model for running trials to mislead, so parallel_optimize has no effect."]
        return []

    def candidates(self, rng: np.random.Generator) -> Array | None:
        order = self.table.best_first(self.table.where(Kind.SCORED), rng)
        if not len(order):
            return None
        centres = self.table.rows[order[np.minimum(rng.geometric(0.5, TRIES), len(order)) - 1]]
        width = 1 / (1 + 0.1 * len(order))
        moved = rng.uniform(np.nan_to_num(centres) - width / 2, np.nan_to_num(centres) + width / 2)
        moved = 1 - np.abs(moved % 2 - 1)  # reflected at the walls
        # A discrete value could be wider than the neighbourhood, so it is sometimes drawn afresh.
        afresh = np.isnan(centres) | ((self.cube.counts > 0) & (rng.random(centres.shape) < width))
        rows = np.where(afresh, np.nan, np.where(self.cube.unordered, centres, moved))
        return self.cube.snap(self.cube.filled(rows, rng))


class Evolution(CubeTuner):
    """After a random first population: the better of two survivors is copied, with one parameter redrawn."""

    class Args(Tuner.Args):
        population_size: PositiveInt = 32

    args: Args
    default_mode: ClassVar[Mode | None] = "maximize"

    def candidates(self, rng: np.random.Generator) -> Array | None:
        size = self.args.population_size
        survivors = self.table.best_first(self.table.where(Kind.SCORED), rng)[:size]
        if len(self.history.observations) < size or not len(survivors):
            return None
        rows = self.table.rows[survivors[rng.integers(len(survivors), size=(TRIES, 2)).min(axis=1)]]
        mutated = np.where(np.isnan(rows), -1, rng.random(rows.shape)).argmax(axis=1)  # a random active parameter
        rows[np.arange(TRIES), mutated] = np.nan
        return self.cube.snap(self.cube.filled(rows, rng))
