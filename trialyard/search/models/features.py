"""Rows of the cube as the inputs of a Gaussian process."""

import numpy as np

from trialyard.search.models.cube import Array, Cube

# The shapes that one parameter's own effect is built from: a slope, a bowl and two waves. Each has unit
# variance before its weight, and the weights favour the simple ones.
_WEIGHTS = np.arange(1.0, 5.0) ** -1.5
_SLOPE, _BOWL, _WAVE, _RIPPLE = _WEIGHTS / np.linalg.norm(_WEIGHTS) * np.sqrt([3, 5, 2, 2])


class Features:
    """Two sets of columns: `places`, between which distance is measured, and `effects`, which add up.

    `place_owners` and `effect_owners` give the dimension that each column belongs to. The first `ordered_count`
    places are those of ordered dimensions, and run from -0.5 to 0.5.
    """

    def __init__(self, cube: Cube) -> None:
        self._cube = cube
        own = cube.twins == np.arange(cube.width)
        self._ordered = np.flatnonzero(own & ~cube.unordered)
        unordered = np.flatnonzero(own & cube.unordered)
        self._options = np.repeat(unordered, cube.counts[unordered])
        self._levels = np.concatenate([np.zeros(0), *(cube.axes[index].levels for index in unordered)])
        self.ordered_count = len(self._ordered)
        self.place_owners = np.concatenate([self._ordered, self._options])
        self.effect_owners = np.concatenate([np.tile(self._ordered, 4), self._options])

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        rows = self._cube.shared(rows)
        x = 2 * rows[:, self._ordered] - 1
        active = ~np.isnan(x)
        x[~active] = 0  # an inactive parameter sits at the centre and has no effect
        chosen = rows[:, self._options] == self._levels
        angle = np.pi * x.astype(np.float32)  # single precision is several times faster here
        even = [_BOWL * (1.5 * x * x - 0.5) * active, _RIPPLE * np.cos(2 * angle) * active]
        effects = np.hstack([_SLOPE * x, _WAVE * np.sin(1.5 * angle), *even, chosen])
        # Two different options lie as far apart as the ends of a range.
        return np.hstack([x / 2, chosen * np.sqrt(0.5)]), effects
