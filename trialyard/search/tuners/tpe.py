"""The tree-structured Parzen estimator, modelling all parameters jointly."""

import math
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from trialyard.search.base import Arguments, Tuner
from trialyard.search.models.cube import Array, Indices
from trialyard.search.models.parzen import MAX_KERNELS, Parzen
from trialyard.search.models.table import Kind
from trialyard.search.models.tuner import CubeTuner
from trialyard.search.warm_start.guide import Guide
from trialyard.spec.search import Mode

MAX_GOOD = 25


class TpeArguments(Arguments):
    constant_liar_type: Literal["best", "worst", "mean", "none"] | None = "worst"
    n_startup_jobs: NonNegativeInt = 10
    n_ei_candidates: int = Field(24, ge=1, le=10_000)
    linear_forgetting: NonNegativeInt = 25
    prior_weight: PositiveFloat = 1.0
    gamma: PositiveFloat = 1.0


class TPE(CubeTuner):
    """Splits the trials into good and bad, and picks where the good are dense and the bad are not."""

    class Args(Tuner.Args):
        tpe_args: TpeArguments = Field(default_factory=TpeArguments)

    args: Args
    default_mode: ClassVar[Mode | None] = "minimize"
    needs_every_trial = False

    def candidates(self, rng: np.random.Generator) -> Array | None:
        settings, guide = self.args.tpe_args, Guide(self.table)
        scored = self.table.best_first(self.table.where(Kind.SCORED), rng)
        if len(scored) < max(settings.n_startup_jobs, 2):
            return guide.opening(rng) if guide.leads() else None
        order = np.concatenate([self._with_lies(scored), self.table.where(Kind.FAILED)])
        count = min(math.ceil(settings.gamma * math.sqrt(len(scored))), MAX_GOOD, len(scored) // 2)
        good, bad = order[:count], np.sort(order[count:])[-MAX_KERNELS:]
        # The better a good trial the more it weighs; a bad one fades once it is older than the latest few.
        older = max(len(bad) - settings.linear_forgetting, 0) if settings.linear_forgetting else 0
        fading = np.minimum(np.arange(1, len(bad) + 1) / (older + 1), 1)
        by_rank = np.linspace(2, 0, count + 2)[1:-1]
        promising = Parzen(self.cube, self.table.rows[good], by_rank, settings.prior_weight)
        poor = Parzen(self.cube, self.table.rows[bad], fading, settings.prior_weight)
        rows = promising.sample(settings.n_ei_candidates, rng)
        return rows[np.argsort(poor.log_density(rows) - promising.log_density(rows) + guide.expected(rows))]

    def _with_lies(self, scored: Indices) -> Indices:
        """Running trials take their place in the order as if they had ended with the liar's value."""
        lie = self.args.tpe_args.constant_liar_type
        if lie is None or lie == "none":
            return scored
        place = {"best": 1, "mean": len(scored) // 2, "worst": len(scored)}[lie]
        return np.concatenate([scored[:place], self.table.where(Kind.PENDING), scored[place:]])
