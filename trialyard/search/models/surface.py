"""A Gaussian process for judging a search, where the tuners' is for steering it.

A tuner may take a rough objective for a noisy one, and lose little. What is said to a user must not. So this model has
a smooth part, a rough but continuous part and noise, and can be fitted without the noise to see how much that explains.
"""

import math

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from trialyard.search.models.cube import Array, Cube
from trialyard.search.models.features import Features

STEPS = 50  # of L-BFGS
JITTER = 1e-6
LEVEL = 4.0  # the prior variance of the constant that all values share
# The normal priors, as (mean, standard deviation), of the logarithms of the four variances.
MISFIT, SMOOTH, ROUGH, NOISE = (-4.0, 3.0), (-0.5, 1.5), (-3.0, 3.0), (-3.0, 3.0)


class Surface:
    """Fitted to values with a variance near 1. `errors` has each value's own standard error, where that is known.

    `slack` lets some values fit worse than others. Each gets a variance in proportion to it, at a rate that is learnt.
    """

    def __init__(
        self, cube: Cube, rows: Array, values: Array, errors: Array, slack: Array | float = 0, with_noise: bool = True
    ) -> None:
        self._features = Features(cube)
        self._width = width = cube.width
        self._rows, self._values = rows, values
        self._inputs = self._features(rows)
        self._known = errors**2 + JITTER
        self._with_noise = with_noise
        self._slack = slack + np.zeros(len(values))
        # Each dimension has a length, and a variance of the effect that it has on its own. Often a few are large.
        lengths, effects = [(math.log(width) / 2, 1.3)] * width, [(-math.log(width) - 1, 2.5)] * width
        self._prior, self._spread = np.array([*lengths, *effects, MISFIT, SMOOTH, ROUGH, NOISE]).T
        bounds = list(zip(self._prior - 4 * self._spread, self._prior + 4 * self._spread, strict=True))
        options = {"maxiter": STEPS, "maxfun": 2 * STEPS, "ftol": 1e-4}
        found = minimize(self._cost, self._prior, jac=True, bounds=bounds, options=options)
        self._settings: Array = found.x
        self.evidence = -float(found.fun)  # The logarithm of how likely the values are, up to a constant.
        self.noise = math.exp(found.x[-1]) * with_noise  # The variance that is left, beyond the known errors.
        self.misfit: Array = math.exp(found.x[-4]) * self._slack  # more of it, for each value
        self._inverse = self._inverted(self._covariance(rows, rows), self.noise + self.misfit)[0]
        self._weights = self._inverse @ values

    def mean(self, rows: Array) -> Array:
        result: Array = self._covariance(rows, self._rows) @ self._weights
        return result

    def covariance(self, rows: Array) -> Array:
        """Of the true values at these rows, given those that were observed."""
        across = self._covariance(rows, self._rows)
        result: Array = self._covariance(rows, rows) - across @ self._inverse @ across.T
        return result

    def _covariance(self, first: Array, second: Array) -> Array:
        places, effects = self._scaled(self._settings, *self._features(first))
        other_places, other_effects = self._scaled(self._settings, *self._features(second))
        smooth, rough = _parts(self._settings, cdist(places, other_places))
        result: Array = LEVEL + smooth + rough + effects @ other_effects.T
        return result

    def _scaled(self, settings: Array, places: Array, effects: Array) -> tuple[Array, Array]:
        lengths, variances = np.exp(settings[:-4]).reshape(2, self._width)
        return places / lengths[self._features.place_owners], effects * variances[self._features.effect_owners] ** 0.5

    def _inverted(self, covariance: Array, noise: Array) -> tuple[Array, float]:
        """The inverse of the observed values' covariance, and half the logarithm of its determinant."""
        root = cho_factor(covariance + np.diag(self._known + noise), check_finite=False)
        return cho_solve(root, np.eye(len(covariance)), check_finite=False), np.log(root[0].diagonal()).sum()

    def _cost(self, settings: Array) -> tuple[float, Array]:
        """The negative log posterior of the settings, and its gradient."""
        places, effects = self._scaled(settings, *self._inputs)
        distances, noise = cdist(places, places), math.exp(settings[-1]) * self._with_noise
        smooth, rough = _parts(settings, distances)
        misfit = math.exp(settings[-4]) * self._slack
        inverse, volume = self._inverted(LEVEL + smooth + rough + effects @ effects.T, noise + misfit)
        weights = inverse @ self._values
        by_covariance = (inverse - np.outer(weights, weights)) / 2
        # How fast each part falls with the distance, divided by the distance.
        r = math.sqrt(5) * distances
        falls = smooth * 5 * (1 + r) / (3 + 3 * r + r * r) + rough / np.maximum(distances, 1e-6)
        by_distance = by_covariance * falls
        by_place = 2 * (by_distance.sum(axis=1) @ places**2 - (places * (by_distance @ places)).sum(axis=0))
        by_effect = (effects * (by_covariance @ effects)).sum(axis=0)
        gradient = np.concatenate(
            [
                np.bincount(self._features.place_owners, by_place, self._width),
                np.bincount(self._features.effect_owners, by_effect, self._width),
                [by_covariance.diagonal() @ misfit],
                [np.vdot(by_covariance, smooth), np.vdot(by_covariance, rough), noise * by_covariance.trace()],
            ]
        )
        surprise = (settings - self._prior) / self._spread
        return self._values @ weights / 2 + volume + surprise @ surprise / 2, gradient + surprise / self._spread


def _parts(settings: Array, distances: Array) -> tuple[Array, Array]:
    """The smooth and the rough covariance: Matern kernels with a nu of 5/2 and of 1/2."""
    r = math.sqrt(5) * distances
    return (1 + r + r * r / 3) * np.exp(settings[-3] - r), np.exp(settings[-2] - distances)
