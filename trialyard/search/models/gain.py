"""What a trial promises, given a model's forecast for it. All in logarithms, where tiny chances still differ."""

import numpy as np
from scipy.special import erfcx, logsumexp, ndtr

from trialyard.search.models.cube import Array

DIRECTIONS = 64
PEAK = 1 / np.sqrt(2 * np.pi)  # of the normal density


def log_expected_improvement(mean: Array, deviation: Array, best: float) -> Array:
    z = np.maximum((best - mean) / deviation, -1e3)
    above, below = np.maximum(z, 0), np.minimum(z, 0)
    plain = np.log(above * ndtr(above) + PEAK * np.exp(-(above**2) / 2))
    # The same, arranged so that nothing underflows.
    tail = np.log(PEAK + below * erfcx(-below / np.sqrt(2)) / 2) - below**2 / 2
    result: Array = np.log(deviation) + np.where(z > 0, plain, tail)
    return result


def log_novelty(deviation: Array, noise: float) -> Array:
    """The share of a gain that one more result could show, where results have the variance `noise`.

    Next to earlier trials the model's doubt is small beside the noise, and a trial there teaches it next to nothing.
    This is the factor of augmented expected improvement (Huang and others, 2006).
    """
    result: Array = np.log1p(-np.sqrt(noise / (noise + deviation**2)))
    return result


class FrontGain:
    """The expected growth of the volume that the Pareto front dominates.

    That volume is the mean, over directions from a reference corner, of how far the front reaches to the
    power of the number of objectives. Each sampled direction is paired with one draw from the forecast.
    """

    def __init__(self, reached: Array, rng: np.random.Generator) -> None:
        gaps = reached[:, None] - reached
        front = reached[~np.any((gaps.min(axis=2) >= 0) & (gaps.max(axis=2) > 0), axis=1)]
        extent = np.maximum(np.ptp(front, axis=0), 0.5)
        self._corner = front.max(axis=0) + 0.2 * extent
        directions = np.abs(rng.standard_normal((DIRECTIONS, reached.shape[1]))) + 1e-6
        self._directions = 1.2 * extent * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        self._draws = rng.standard_normal(directions.shape)
        self._reach = self._along(front[:, None]).max(axis=0)

    def __call__(self, means: Array, deviations: Array) -> Array:
        beyond = self._along(means[:, None] + deviations[:, None] * self._draws) - self._reach
        # A soft max(beyond, 0), so that there is a slope to climb where no draw improves the front.
        soft = np.maximum((beyond + np.sqrt(beyond**2 + 1e-5)) / 2, 1e-12)
        result: Array = logsumexp(np.log(soft) + (means.shape[1] - 1) * np.log(self._reach + soft / 2), axis=1)
        return result

    def _along(self, losses: Array) -> Array:
        result: Array = ((self._corner - losses) / self._directions).min(axis=2)
        return result
