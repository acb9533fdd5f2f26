"""BOHB: Hyperband's schedule, with brackets opened from a density model instead of at random."""

from collections import defaultdict
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from trialyard.search.models.cube import Array
from trialyard.search.models.parzen import MAX_KERNELS, Parzen
from trialyard.search.models.table import Kind
from trialyard.search.models.tuner import CubeTuner
from trialyard.search.tuners.hyperband import BUDGET, Brackets


class BOHB(Brackets, CubeTuner):
    class Args(Brackets.Args):
        min_budget: PositiveFloat = 1
        max_budget: PositiveFloat = 3
        min_points_in_model: NonNegativeInt | None = None
        top_n_percent: float = Field(15, gt=0, lt=100)
        num_samples: int = Field(64, ge=1, le=10_000)
        random_fraction: float = Field(1 / 3, ge=0, le=1)
        bandwidth_factor: PositiveFloat = 3
        min_bandwidth: NonNegativeFloat = 0.001
        config_space: str | None = None

        @model_validator(mode="after")
        def _possible(self) -> Self:
            if self.min_budget > self.max_budget:
                raise ValueError(f"min_budget {self.min_budget:g} is above max_budget {self.max_budget:g}")
            if self.config_space:
                raise ValueError(
                    "config_space files are not read. Write its conditions as nested choices in the "
                    "search space, and its forbidden clauses under constraints"
                )
            return self

    args: Args

    def budgets(self) -> tuple[float, float]:
        return self.args.min_budget, float(self.args.max_budget)

    def candidates(self, rng: np.random.Generator) -> Array | None:
        if rng.random() < self.args.random_fraction:
            return None
        by_budget: dict[float, list[int]] = defaultdict(list)
        for index in self.table.where(Kind.SCORED).tolist():
            budget = self.history.observations[index].params.get(BUDGET)
            # One from a warm start or added by hand, without a budget, is taken to have trained in full.
            by_budget[budget if isinstance(budget, int | float) else self.args.max_budget].append(index)
        needed = (self.args.min_points_in_model or self.cube.width + 1) + 2
        modelled = [budget for budget, indices in by_budget.items() if len(indices) >= needed]
        if not modelled:
            return None
        order = self.table.best_first(np.array(by_budget[max(modelled)]), rng)
        count = min(max(2, int(len(order) * self.args.top_n_percent / 100)), MAX_KERNELS)
        avoided = [order[count:], self.table.where(Kind.FAILED), self.table.where(Kind.PENDING)]
        good, bad = (
            Parzen(self.cube, self.table.rows[part], np.ones(len(part)), min_width=self.args.min_bandwidth)
            for part in (order[:count], np.sort(np.concatenate(avoided))[-MAX_KERNELS:])
        )
        rows = good.sample(self.args.num_samples, rng, widen=self.args.bandwidth_factor)
        return rows[np.argsort(bad.log_density(rows) - good.log_density(rows))]
