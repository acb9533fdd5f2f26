"""What each setting that has been tried is really worth, once the luck is taken out of its result."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from trialyard.search.history import History, Observation
from trialyard.search.models.cube import Array, Cube
from trialyard.search.models.gaussian_process import one_thread
from trialyard.search.models.surface import Surface
from trialyard.search.settings import bounded

MIN_SETTINGS = 8  # unless repeats measure the noise
# Without repeats, noise counts as seen if it makes the results this many times likelier than roughness alone does.
PROOF = 8
ROUNDING = 1e-6  # Noise below this share of the best result is only the rounding of floats.
NEGLIGIBLE = 0.005  # Below this share of what the search has gained, it may as well be the model's own error.
KNEE = 0.5  # The scale is linear up to this quantile of the gaps to the best loss, and logarithmic beyond.
CEILING = 3  # It caps the logarithm, as it does not matter how badly a trial diverged.


class Scale:
    """Keeps the differences among good results in proportion, so that a mean there is a mean of losses."""

    def __init__(self, losses: Array, noise: float) -> None:
        self._best = float(losses.min())
        gaps = losses - self._best
        self._knee = max(float(np.quantile(gaps[gaps > 0], KNEE, method="lower")), 4 * noise, 1e-100)
        self._mean, self._deviation = 0.0, 1.0
        raw = self(losses)
        self._mean, self._deviation = float(raw.mean()), float(raw.std()) or 1.0

    def __call__(self, losses: Array) -> Array:
        gaps = (losses - self._best) / self._knee
        raw = np.minimum(gaps, 1) + np.minimum(np.log(np.maximum(gaps, 1)), CEILING)
        result: Array = (raw - self._mean) / self._deviation
        return result

    def loss(self, value: float) -> float:
        raw = value * self._deviation + self._mean
        return self._best + self._knee * (raw if raw < 1 else math.exp(min(raw - 1, CEILING)))

    @property
    def unit(self) -> float:
        """How much of a loss 1 on this scale is, among the good results."""
        return self._knee * self._deviation


class Estimates:
    """`mean` and `deviation` have an entry for each observation, on a scale where lower is better.

    They allow for as much noise as the results suggest. `is_noisy` says whether they also prove it.
    """

    def __init__(self, cube: Cube, observations: Sequence[Observation], losses: Array, doubts: Array) -> None:
        spread = _spread_of_repeats(observations)
        self.cube = cube
        self.rows = np.array([cube.row(o.point) for o in observations if o.point is not None])
        self._scale = scale = Scale(losses, spread or 0)
        values = scale(losses)
        errors = (scale(losses + doubts) - scale(losses - doubts)) / 2
        repeated = None if spread is None else min(spread / scale.unit, 1e3)
        if repeated is not None:
            errors = np.sqrt(errors**2 + repeated**2 / np.array([len(o.counted) for o in observations]))
        # Poor settings lie among cliffs, and may diverge. How badly they fit says nothing of the noise among good ones.
        slack = np.maximum(values - np.median(values), 0) ** 2
        self.surface = surface = Surface(cube, self.rows, values, errors, slack)
        # `learnt` is the part of the model's noise that is luck. The rest of it is each setting's own.
        if repeated is None:
            proof = surface.evidence - Surface(cube, self.rows, values, errors, slack, with_noise=False).evidence
            is_proved = proof > math.log(PROOF)
            # Noise that is only just proved is partly what the model has failed to fit.
            learnt = surface.noise * (1 - 1 / proof if is_proved else 1)
        else:
            is_proved, learnt = True, 0.0
        self.noise = spread or scale.unit * math.sqrt(learnt)  # the standard deviation of one trial's loss
        # The first settings come from all over the space, so they show what there was to gain.
        to_gain = np.quantile(losses[:MIN_SETTINGS], 0.25, method="lower") - losses.min() if spread is None else 0
        self.is_noisy = bool(is_proved and self.noise > max(ROUNDING * abs(losses.min()), NEGLIGIBLE * to_gain))
        luck = errors**2 + learnt
        share = luck / (errors**2 + surface.noise + surface.misfit)
        self.mean: Array = values - share * (values - surface.mean(self.rows))
        self._covariance = np.outer(share, share) * surface.covariance(self.rows) + np.diag(luck * (1 - share))
        self.deviation: Array = np.sqrt(np.maximum(self._covariance.diagonal(), 0))

    def loss(self, value: float) -> float:
        """Turns a number on the scale of `mean` back into a loss."""
        return self._scale.loss(value)

    def lead(self, first: int, second: int) -> float:
        """By how many standard errors the first of two observations is ahead. They are given by their positions."""
        variance = self.deviation[first] ** 2 + self.deviation[second] ** 2 - 2 * self._covariance[first, second]
        return float(self.mean[second] - self.mean[first]) / math.sqrt(max(variance, 1e-12))


def estimate(
    history: History, observations: Sequence[Observation], forecasts: Mapping[int, tuple[float, float]] | None = None
) -> Estimates | None:
    """For the first objective. Each observation needs a result and a point, and the cost is cubic in their number.

    `forecasts` has, by the index of a stopped trial's observation, its final loss and the error of that.
    Returns None if there are too few results, or all are the same.
    """
    cube = Cube(history.spec.space)
    has_repeats = any(len(o.counted) > 1 for o in observations)
    if len(observations) < (2 if has_repeats else MIN_SETTINGS) or not cube.width:
        return None
    pairs = [(forecasts or {}).get(o.index, (bounded(o.losses[0]), 0.0)) for o in observations if o.losses]
    losses, doubts = np.array(pairs).T
    if losses.min() == losses.max():
        return None
    with one_thread():
        return Estimates(cube, observations, losses, doubts)


def _spread_of_repeats(observations: Sequence[Observation]) -> float | None:
    """The pooled standard deviation among the better half of the settings with repeats."""
    repeated = sorted((o for o in observations if len(o.counted) > 1), key=lambda o: o.losses or ())
    if not repeated:
        return None
    groups = [[bounded(trial.value or 0) for trial in o.counted] for o in repeated[: len(repeated) // 2 + 1]]
    squares = sum(float(np.var(np.subtract(group, group[0]))) * len(group) for group in groups)
    return math.sqrt(squares / sum(len(group) - 1 for group in groups))
