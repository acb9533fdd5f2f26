"""What the tuners that work on arrays have in common."""

import random
from abc import abstractmethod

import numpy as np

from trialyard.search.base import Tuner
from trialyard.search.history import History
from trialyard.search.models.cube import Array
from trialyard.search.models.table import Table
from trialyard.spec.space import Point


class CubeTuner(Tuner):
    """Implement `candidates`."""

    def __init__(self, history: History, checkpoints: str = "") -> None:
        super().__init__(history, checkpoints)
        self.table = Table(history)
        self.cube = self.table.cube

    @abstractmethod
    def candidates(self, rng: np.random.Generator) -> Array | None:
        """Rows of the cube, best first: the first that may be tried is. None asks for a random point."""

    def choose(self, rng: random.Random) -> Point | None:
        if not self.cube.width:
            return None
        self.table.catch_up()
        rows = self.candidates(np.random.default_rng(rng.getrandbits(64)))
        points = () if rows is None else map(self.sampler.moved_inside, map(self.cube.point, rows))
        return next(filter(self.sampler.admits, points), None)

    def moved_inside(self, rows: Array) -> Array:
        """The rows moved onto a narrow constraint, for a model to judge them where they would be tried."""
        if not self.sampler.is_narrow:
            return rows
        return np.array([self.cube.row(self.sampler.moved_inside(self.cube.point(row))) for row in rows])
