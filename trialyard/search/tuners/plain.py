"""The tuners that learn nothing from results. They cost the same at any length of history."""

import random

from trialyard.errors import InputError
from trialyard.search.base import Tuner
from trialyard.search.grid import Grid
from trialyard.search.history import History
from trialyard.search.sampler import MAX_DRAWS
from trialyard.spec.search import SearchSpec
from trialyard.spec.space import Choice, Point


class Random(Tuner):
    learns = False
    needs_every_trial = False

    def choose(self, rng: random.Random) -> None:
        return None


class GridSearch(Tuner):
    """Every combination once, in order. Continuous axes start at the median, and each round halves them."""

    learns = False

    def __init__(self, history: History, checkpoints: str = "") -> None:
        super().__init__(history, checkpoints)
        self._round, self._number = 1, 0
        self._grid = Grid(self.space, self._round)

    def choose(self, rng: random.Random) -> Point | None:
        # Each round passes over the points of those before it, at most twice the history in all.
        for _ in range(MAX_DRAWS + 2 * len(self.history.observations)):
            if self._number == self._grid.size:
                if self._grid.is_whole_space:
                    break
                self._round, self._number = self._round + 1, 0
                self._grid = Grid(self.space, self._round)
            point = self._grid.nth(self._number)
            if self.sampler.admits(point):
                return point
            self._number += 1
        return None


class Batch(GridSearch):
    """A list of settings, in order."""

    @classmethod
    def check(cls, spec: SearchSpec) -> list[str]:
        dimensions = spec.space.dimensions
        if len(dimensions) != 1 or not isinstance(dimensions[0].domain, Choice):
            raise InputError(
                "Batch takes one parameter, a choice that lists the settings: "
                "{settings: {_type: choice, _value: [{lr: 0.1}, {lr: 0.2}]}}. For ranges, use GridSearch.",
                ("searchSpace",),
            )
        return []
