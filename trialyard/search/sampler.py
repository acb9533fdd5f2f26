"""Which points may still be tried, and a random one of them."""

import math
import random
from functools import cached_property
from typing import TYPE_CHECKING

from trialyard.errors import TrialyardError
from trialyard.search.boxes import Boxes
from trialyard.search.grid import Grid
from trialyard.search.history import History
from trialyard.search.mixing import mixed
from trialyard.spec.constraints import Constraint, first_broken
from trialyard.spec.space import Point, flatten

if TYPE_CHECKING:
    from trialyard.search.projection import Projection

MAX_DRAWS = 20_000  # without a new point, before giving up
MAX_WALK = 200_000  # the same for a walk over a finite space, which is certain where it reaches the end
# With constraints: this many random draws, then a few short searches in random order, then one long search.
CONSTRAINED_DRAWS = 1000
SHORT_SEARCHES, STEPS_PER_DIMENSION = 5, 200
LONG_STEPS = 100_000
NARROW = 200  # a region is narrow if none of this many random draws lies in it


class Sampler:
    def __init__(self, history: History) -> None:
        self._history = history
        self._space = history.spec.space
        self._constraints = [Constraint(text) for text in history.spec.constraints]
        self._tried: dict[Point, bool] = {}  # True if it ran in this experiment, False if in `warmStart`
        self._rounded: set[Point] = set()  # the same, to tell a point that differs by a rounding error only
        self._read = 0
        grid = Grid(self._space, round_=None)
        self._grid = grid if grid.is_whole_space else None
        self._walked = 0
        self._boxes = Boxes(self._space, self._constraints, self.admits)
        self._unsearched = [self._boxes.whole]
        # A stride that shares no factor with the size visits every point once, and well spread out.
        shuffle = random.Random(history.spec.seed)
        self._offset = shuffle.randrange(grid.size)
        self._stride = grid.size * 618_034 // 1_000_000 + 1
        while math.gcd(self._stride, grid.size) != 1:
            self._stride += 1

    def tried(self, point: Point, here: bool = False) -> bool:
        """Whether it has run or is running. With `here`, the warm start does not count."""
        self._catch_up()
        if self._history.omitted and self._history.omitted.was_tried(self._space.params(point)):
            return True
        if here:
            return self._tried.get(point, False)
        return point in self._tried or point in self._history.related.held_back

    def broken(self, point: Point) -> Constraint | None:
        """A constraint that the point breaks. One that needs an inactive parameter does not apply."""
        if not self._constraints:
            return None
        return first_broken(self._constraints, flatten(self._space.params(point)))

    def admits(self, point: Point) -> bool:
        """Whether the point is new and meets the constraints."""
        if self.tried(point) or self.broken(point):
            return False
        # Options may overlap, as two ranges do. History knows such parameters by the first point to give them.
        return not self._space.overlaps or self._space.point(self._space.params(point)) == point

    def draw(self, rng: random.Random) -> Point | None:
        """A random point that `admits` accepts, or None if none is left."""
        self._catch_up()
        crowded = self._grid is not None and self._grid.size < 2 * len(self._tried)
        walkable = self._grid is not None and self._grid.size <= MAX_WALK
        most = CONSTRAINED_DRAWS if self._constraints else MAX_DRAWS
        for _ in range(2 if crowded else 50 if walkable else most):
            if self.admits(point := self._anywhere(rng)):
                return point
        if self._constraints and not walkable:
            return self._search(rng)
        return self._walk(self._grid) if self._grid else None

    @cached_property
    def is_narrow(self) -> bool:
        """Whether the constraints leave so little room that a tuner would hardly ever hit it."""
        rng = random.Random(0)
        return bool(self._constraints) and all(self.broken(self._anywhere(rng)) for _ in range(NARROW))

    def moved_inside(self, point: Point) -> Point:
        """If the point misses a narrow region, gives a new point near it that is allowed. Else gives it unchanged."""
        if not self.broken(point) or not self.is_narrow:
            return point
        self._catch_up()
        nearest = self._projection.nearest(point)
        return point if nearest is None or _rounded(nearest) in self._rounded else nearest

    @property
    def why_none(self) -> str:
        """Why `draw` gave None. Raises TrialyardError where constraints may still leave points and no trial is open,
        so that such a run does not pass for one that is done."""
        meeting = " that meets the constraints" if self._constraints else ""
        if not self._unsearched or (self._grid and self._walked == self._grid.size):
            return f"every point of the search space{meeting} has been tried"
        if not self._constraints:
            return f"{MAX_DRAWS:,} random draws found no new point"
        reason = f"a long search found no new point{meeting}, though there may be some"
        if any(observation.pending for observation in self._history.observations):
            return reason
        raise TrialyardError(
            f"{reason.capitalize()}. Loosen them, or work out one parameter from the others in the trial."
        )

    def _catch_up(self) -> None:
        observations = self._history.observations
        while self._read < len(observations):
            observation = observations[self._read]
            if (point := observation.point) is not None:
                self._tried[point] = not observation.earlier
                if self._constraints:
                    self._rounded.add(_rounded(point))
            self._read += 1

    def _anywhere(self, rng: random.Random) -> Point:
        return self._space.active([dimension.domain.quantile(rng.random()) for dimension in self._space.dimensions])

    @cached_property
    def _projection(self) -> "Projection":
        from trialyard.search.projection import Projection  # numpy is slow to import, and few searches get here

        return Projection(self._space, self._constraints)

    def _mixed(self, start: Point, rng: random.Random) -> Point:
        def allows(point: Point) -> bool:
            return not self.broken(point)

        def balance(point: Point, moved: int) -> Point | None:
            balanced = point if allows(point) else self._projection.balanced(point, moved, rng)
            return balanced if balanced and allows(balanced) else None

        return mixed(self._space, start, allows, balance, rng)

    def _search(self, rng: random.Random) -> Point | None:
        """The long search goes on from where it last stopped, as a point that was refused once stays refused."""
        steps = STEPS_PER_DIMENSION * (len(self._space.dimensions) + 1)
        for _ in range(SHORT_SEARCHES if self._unsearched else 0):
            cut = rng.uniform(0.4, 0.6)  # the very middle would lead to the same round numbers every time
            if (found := self._boxes.search([self._boxes.whole], rng, steps, cut)) is not None:
                moved = self._mixed(found, rng)
                return moved if self.admits(moved) else found
        return self._boxes.search(self._unsearched, rng, LONG_STEPS)

    def _walk(self, grid: Grid) -> Point | None:
        """Visits the grid's points in turn. A point that was refused stays so, so a walk goes on from the last one."""
        end = min(grid.size, self._walked + MAX_WALK + len(self._tried))
        while self._walked < end:
            point = grid.nth((self._offset + self._walked * self._stride) % grid.size)
            if self.admits(point):
                return point
            self._walked += 1
        return None


def _rounded(point: Point) -> Point:
    return tuple(float(f"{round(x, 12):.7g}") if isinstance(x, float) else x for x in point)
