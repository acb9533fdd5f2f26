"""Which points may still be tried, and a random one of them."""

import math
import random

from trialyard.search.grid import Grid
from trialyard.search.history import History
from trialyard.spec.constraints import Constraint
from trialyard.spec.space import Point, flatten

MAX_DRAWS = 20_000  # without a new point that meets the constraints, before giving up
MAX_WALK = 200_000  # the same for a walk over a finite space, which is certain where it reaches the end


class Sampler:
    def __init__(self, history: History) -> None:
        self._history = history
        self._space = history.spec.space
        self._constraints = [Constraint(text) for text in history.spec.constraints]
        self._tried: dict[Point, bool] = {}  # true where it was in this experiment, not in a warm start
        self._read = 0
        grid = Grid(self._space, round_=None)
        self._grid = grid if grid.is_whole_space else None
        self._walked = 0
        # A stride that shares no factor with the size visits every point once, and well spread out.
        shuffle = random.Random(history.spec.seed)
        self._offset = shuffle.randrange(grid.size)
        self._stride = grid.size * 618_034 // 1_000_000 + 1
        while math.gcd(self._stride, grid.size) != 1:
            self._stride += 1

    def tried(self, point: Point, here: bool = False) -> bool:
        """Whether it has run or is running. With `here`, the warm start does not count."""
        self._catch_up()
        return self._tried.get(point, False) if here else point in self._tried

    def broken(self, point: Point) -> Constraint | None:
        """A constraint that the point breaks. One that needs an inactive parameter does not apply."""
        if not self._constraints:
            return None
        values = flatten(self._space.params(point))
        return next((c for c in self._constraints if (result := c.check(values)) and not result[0]), None)

    def admits(self, point: Point) -> bool:
        """Whether the point is new and meets the constraints."""
        if self.tried(point) or self.broken(point):
            return False
        # Options may overlap, as 1 and 1.0 do. History knows such parameters by the first point to give them.
        return not self._space.overlaps or self._space.point(self._space.params(point)) == point

    def draw(self, rng: random.Random) -> Point | None:
        """A random point that `admits` accepts, or None if none is left."""
        self._catch_up()
        crowded = self._grid is not None and self._grid.size < 2 * len(self._tried)
        walkable = self._grid is not None and self._grid.size <= MAX_WALK
        for _ in range(2 if crowded else 50 if walkable else MAX_DRAWS):
            point = self._space.active([d.domain.quantile(rng.random()) for d in self._space.dimensions])
            if self.admits(point):
                return point
        return self._walk(self._grid) if self._grid else None

    @property
    def why_none(self) -> str:
        """Why `draw` gave None."""
        meeting = " that meets the constraints" if self._constraints else ""
        if self._grid and self._walked == self._grid.size:
            return f"every point of the search space{meeting} has been tried"
        return f"{MAX_DRAWS:,} random draws found no new point{meeting}"

    def _catch_up(self) -> None:
        observations = self._history.observations
        while self._read < len(observations):
            observation = observations[self._read]
            if (point := observation.point) is not None:
                self._tried[point] = not observation.earlier
            self._read += 1

    def _walk(self, grid: Grid) -> Point | None:
        """What has been passed stays tried or forbidden, so each walk goes on from where the last stopped."""
        end = min(grid.size, self._walked + MAX_WALK + len(self._tried))
        while self._walked < end:
            point = grid.nth((self._offset + self._walked * self._stride) % grid.size)
            if self.admits(point):
                return point
            self._walked += 1
        return None
