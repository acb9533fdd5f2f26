"""Finds where a score is highest in the cube, by rounds of ever smaller random steps."""

from collections.abc import Callable

import numpy as np

from trialyard.search.models.cube import Array, Cube, Indices

NEAR_STARTS = 200
PER_ROUND = 100
ROUNDS = 3
STEP = 0.2


def climb(
    cube: Cube,
    score: Callable[[Array], Array],
    starts: Array,
    rng: np.random.Generator,
    anywhere: int = 200,
    leaders: int = 5,
    place: Callable[[Array], Array] = lambda rows: rows,
) -> Array:
    """Every distinct row that was scored, best first. It looks near `starts`, and at `anywhere` random rows.

    `place` may move rows before they are scored.
    """
    rows = place(np.vstack([cube.snap(cube.random(anywhere, rng)), _near(cube, starts, NEAR_STARTS, STEP, rng)]))
    scores = score(rows)
    for round_ in range(ROUNDS):
        best = rows[_best_first(rows, scores)[:leaders]]
        more = place(_near(cube, best, max(PER_ROUND, leaders), STEP * 0.6**round_, rng))
        rows, scores = np.vstack([rows, more]), np.append(scores, score(more))
    return rows[_best_first(rows, scores)]


def _best_first(rows: Array, scores: Array) -> Indices:
    # Duplicates are found by a weighted sum of each row, which is much faster than comparing the rows.
    sums = (np.nan_to_num(rows, nan=-1) * np.sin(np.arange(1, rows.shape[1] + 1))).sum(axis=1)
    distinct = np.sort(np.unique(sums, return_index=True)[1])
    return distinct[np.argsort(-scores[distinct], kind="stable")]


def _near(cube: Cube, centres: Array, count: int, step: float, rng: np.random.Generator) -> Array:
    """Most rows change a few dimensions and some change all, each by a step of its own size."""
    rows = cube.filled(cube.shared(centres)[rng.integers(len(centres), size=count)], rng)
    changed = rng.random(rows.shape) < rng.random((count, 1)) ** 2
    changed[np.arange(count), rng.integers(cube.width, size=count)] = True
    steps = rng.standard_normal(rows.shape) * step * np.exp(rng.uniform(-2, 0.7, (count, 1)))
    # A small step on a discrete axis would be rounded away, so half of them reach the next value.
    least = ((cube.counts > 0) & (rng.random(rows.shape) < 0.5)) / np.maximum(cube.counts, 1)
    moved = np.where(cube.unordered, rng.random(rows.shape), rows + np.sign(steps) * np.maximum(abs(steps), least))
    return cube.snap(np.where(changed, moved, rows))
