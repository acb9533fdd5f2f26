"""A kernel density over the cube, joint in all its dimensions: the model of TPE and BOHB."""

import numpy as np

from trialyard.search.models.cube import Array, Cube

MAX_KERNELS = 500  # bounds the cost of a long history


class Parzen:
    """One kernel per row, and one for the prior. A kernel is the prior where its row is inactive."""

    def __init__(self, cube: Cube, rows: Array, weights: Array, prior_weight: float = 1, min_width: float = 0) -> None:
        self._cube = cube
        self._centres = np.vstack([rows, np.full(cube.width, np.nan)])
        self._weights = np.append(weights, prior_weight) / (weights.sum() + prior_weight)
        self._flat = np.isnan(self._centres)
        floor = max(min_width, 0.03, 1 / (len(rows) + 2) ** 1.5)
        # On a discrete axis a kernel must reach the neighbouring values, or the search would never move.
        floors = np.maximum(floor, np.where(cube.counts > 0, 0.5 / np.maximum(cube.counts, 1), 0))
        self._widths = np.maximum(_gaps(self._centres), floors)
        # The chance that a kernel draws an unordered option at random instead of keeping its own.
        self._forget = np.maximum(cube.counts / (len(rows) + 1 + cube.counts), 0.1)

    def sample(self, count: int, rng: np.random.Generator, widen: float = 1) -> Array:
        picked = rng.choice(len(self._weights), count, p=self._weights)
        centres, shape = self._centres[picked], (count, self._cube.width)
        moved = centres + widen * self._widths[picked] * rng.standard_normal(shape)
        moved = 1 - np.abs(moved % 2 - 1)  # reflected at the walls
        kept = np.where(rng.random(shape) < self._forget, np.nan, centres)
        return self._cube.snap(self._cube.filled(np.where(self._cube.unordered, kept, moved), rng))

    def log_density(self, rows: Array) -> Array:
        total = np.tile(np.log(self._weights), (len(rows), 1))
        for index in range(self._cube.width):
            x, centres, widths = rows[:, index, None], self._centres[:, index], self._widths[:, index]
            if self._cube.unordered[index]:
                forget = self._forget[index]
                density = forget + (x == centres) * (1 - forget) * self._cube.counts[index]
            else:
                images = (np.exp(-0.5 * ((x - c) / widths) ** 2) for c in (centres, -centres, 2 - centres))
                density = sum(images) / (widths * np.sqrt(2 * np.pi))
            total += np.log(np.where(np.isnan(x) | self._flat[:, index], 1, density + 1e-300))
        top = total.max(axis=1, keepdims=True)
        result: Array = top[:, 0] + np.log(np.exp(total - top).sum(axis=1))
        return result


def _gaps(centres: Array) -> Array:
    """Per entry, the distance to the further of its two neighbours along that axis."""
    order = np.argsort(centres, axis=0)
    steps = np.diff(np.take_along_axis(centres, order, axis=0), axis=0, prepend=np.nan, append=np.nan)
    gaps = np.empty_like(centres)
    np.put_along_axis(gaps, order, np.nan_to_num(np.fmax(steps[:-1], steps[1:]), nan=0.3), axis=0)
    return gaps
