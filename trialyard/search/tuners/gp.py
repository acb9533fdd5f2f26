"""NNI's GP tuner: Auto's machinery, with the settings that NNI's class args choose."""

import math
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from scipy.special import log_ndtr

from trialyard.search.base import Tuner
from trialyard.search.history import History
from trialyard.search.models.cube import Array
from trialyard.search.models.gaussian_process import GaussianProcess
from trialyard.search.tuners.auto import Auto
from trialyard.spec.search import Mode

# Larger values make a suggestion slower, but no better. NNI's files often name its default of 100,000.
MAX_WARM_UP, MAX_STARTING_POINTS = 5000, 50


class GP(Auto):
    class Args(Tuner.Args):
        utility: Literal["ei", "ucb", "poi"] = "ei"
        kappa: NonNegativeFloat = 5
        xi: NonNegativeFloat = 0
        nu: Annotated[PositiveFloat, BeforeValidator(lambda nu: 100 if nu == math.inf else nu)] = 2.5  # for JSON
        alpha: NonNegativeFloat = 1e-6
        cold_start_num: NonNegativeInt = 10
        selection_num_warm_up: NonNegativeInt = 1000
        selection_num_starting_points: PositiveInt = 5

    args: Args
    default_mode: ClassVar[Mode | None] = "maximize"

    def __init__(self, history: History, checkpoints: str = "") -> None:
        super().__init__(history, checkpoints)
        self.opening = self.args.cold_start_num
        self.anywhere = min(self.args.selection_num_warm_up, MAX_WARM_UP)
        self.leaders = min(self.args.selection_num_starting_points, MAX_STARTING_POINTS)

    def new_model(self) -> GaussianProcess:
        nearest = min(math.floor(self.args.nu) + 0.5, 2.5) if self.args.nu < 5 else math.inf
        return GaussianProcess(self.cube, nearest, self.args.alpha)

    def gain(self, mean: Array, deviation: Array, best: float) -> Array:
        if self.args.utility == "ucb":
            # Scaled up, so that the handicaps meant for a logarithm do not outweigh it.
            return 5 * (best - mean + self.args.kappa * deviation)
        if self.args.utility == "poi":
            chance: Array = log_ndtr((best - self.args.xi - mean) / deviation)
            return chance
        return super().gain(mean, deviation, best - self.args.xi)
