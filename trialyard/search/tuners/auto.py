"""The default tuner: Bayesian optimisation with Gaussian processes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtri

from trialyard.search.history import History
from trialyard.search.models.climb import climb
from trialyard.search.models.cube import SIGMAS, Array, Indices
from trialyard.search.models.forecast import Forecaster
from trialyard.search.models.gain import FrontGain, log_expected_improvement, log_novelty
from trialyard.search.models.gaussian_process import GaussianProcess, one_thread
from trialyard.search.models.table import Kind
from trialyard.search.models.tuner import CubeTuner
from trialyard.search.models.warp import Warp, signed
from trialyard.search.time_cost.cost import quickest_first, time_cost
from trialyard.search.warm_start.guide import Guide

Score = Callable[[Array], Array]
Region = Callable[[Array], Indices]  # for each row, how many of its parameters keep it outside

# The model sees the best trials, the latest, and a random few of the rest. This bounds a suggestion's cost.
BEST, LATEST, OTHERS = 90, 50, 60
MAX_UNSCORED = 100  # It sees at most this many running trials, and as many failed ones.
STARTS = 5  # the best trials, around which the next is sought
STALL = 8  # The search has stalled after this many results without progress.
PROGRESS = 0.1  # in standard deviations of the warped losses
MAX_DETOUR = 3  # On a detour, up to this many parameters must differ from the best trial's.
FAR = 0.25  # Two values count as different if they lie this share of their range apart.
# A model is least sure at the ends of a range, and would leap there too often without this handicap.
EDGE_COST = 1.2
# A model fitted to its own choices is too sure of itself, so every other trial assumes this much more doubt.
BOLDNESS = 1.6
# As a search goes on, its trials gather where results are good. So what lies far from all of them is expected to be
# worse than the model's own estimate: by this much for each result, in standard deviations of the warped losses.
PESSIMISM, MAX_PESSIMISM = 0.01, 0.7
WORTH_A_FULL_TRIAL = 0.5  # a gain on the best, in standard deviations of the warped losses
FORBIDDEN = 1e9


@dataclass(frozen=True)
class _Evidence:
    """What one suggestion rests on."""

    indices: Indices  # of the scored trials that are modelled
    rows: Array
    doubts: Array  # the standard error of a loss that is only a forecast
    running: Array
    failed: Array


class Auto(CubeTuner):
    """Opens with the centre and a Sobol sequence, then maximises the expected improvement."""

    needs_every_trial = False
    opening = 8  # trials before the model is used
    anywhere, leaders = 200, 5  # for `climb`

    def __init__(self, history: History, checkpoints: str = "") -> None:
        super().__init__(history, checkpoints)
        self._forecaster = Forecaster(history) if self.spec.assessor else None
        self._models: dict[tuple[str, int], GaussianProcess] = {}
        self._design: Array | None = None
        self._guide = Guide(self.table)

    def new_model(self) -> GaussianProcess:
        return GaussianProcess(self.cube)

    def gain(self, mean: Array, deviation: Array, best: float) -> Array:
        """What a trial with this forecast is worth, as a logarithm."""
        return log_expected_improvement(mean, deviation, best)

    def candidates(self, rng: np.random.Generator) -> Array | None:
        scored = self.table.where(Kind.SCORED)
        is_guided = self._guide.leads()
        opened = self.history.size - len(self.history.related.first_points)
        if (opened < self.opening and not is_guided) or len(scored) < 3:
            return quickest_first(self.table, self._guide.opening(rng) if is_guided else self._opening(), self.sampler)
        doubts = self._use_forecasts()
        region = self._detour(scored, rng)
        modelled = self._subset(scored, region, rng)
        running, failed = (
            self.table.rows[self.table.where(kind)[-MAX_UNSCORED:]] for kind in (Kind.PENDING, Kind.FAILED)
        )
        seen = _Evidence(modelled, self.table.rows[modelled], doubts[modelled], running, failed)
        with one_thread():
            terms = self._chances(seen)
            if self.table.feasible[modelled].any():
                single = len(self.spec.objective) == 1
                starts, gain = self._aim_at_best(seen, region) if single else self._aim_at_front(seen, rng)
                terms.append(gain)
            else:  # First find a trial that meets the metric constraints.
                starts = seen.rows[np.argsort(-sum(chance(seen.rows) for chance in terms))[:STARTS]]
            if cost := time_cost(self.table):
                terms.append(lambda rows: -cost(rows))

            def score(rows: Array) -> Array:
                return sum((term(rows) for term in terms), -self._handicap(rows, starts[0]))

            return climb(self.cube, score, starts, rng, self.anywhere, self.leaders, self.moved_inside)

    @property
    def _stops_trials(self) -> bool:
        return bool(self._forecaster and self._forecaster.stopped)

    def _opening(self) -> Array | None:
        if self.sampler.is_narrow:  # Sobol points would be moved onto the region's edges. Random ones fill it.
            return None
        # Ranges are often laid around a starting point, and the centre would then be nearly the same trial again.
        centre = self.cube.snap(np.full((1, self.cube.width), 0.5))
        if not self.spec.starting_points and self.sampler.admits(self.cube.point(centre[0])):
            return centre  # A worker can start during the import below.
        if self._design is None:
            from scipy.stats import qmc  # slow to import, and `validate` never gets here

            rows = qmc.Sobol(self.cube.width, seed=self.spec.seed).random(64)[1:]
            self._design = self.cube.snap(np.where(self.cube.normal, 0.5 + ndtri(rows) / SIGMAS, rows))
        return self._design

    def _use_forecasts(self) -> Array:
        """Replaces the loss of each stopped trial by a forecast of its end, as it may only have started slowly.

        Returns the standard error of each loss.
        """
        doubts = np.zeros(len(self.table.losses))
        if self._forecaster:
            self._forecaster.catch_up()
            for index, (end, doubt) in self._forecaster.stopped.items():
                self.table.losses[index, 0], doubts[index] = end, doubt
        return doubts

    def _detour(self, scored: Indices, rng: np.random.Generator) -> Region | None:
        """The model may have settled in the wrong valley. So while the search stalls, every other trial goes
        to a region that leaves the best out. The longer the stall, the more parameters may have to differ."""
        scored = scored[self.table.feasible[scored]]
        if self.history.size % 2 or len(scored) <= 3 * STALL or len(self.spec.objective) > 1:
            return None
        losses = self.table.losses[scored, 0]
        values = Warp(losses)(losses)
        stalls = (len(values) - 1 - int(np.argmax(values < values.min() + PROGRESS))) // STALL
        best = self.table.rows[scored[losses.argmin()]]
        odds = np.where(self.cube.unordered, 2, 1) * (~np.isnan(best) & (self.cube.counts != 1))
        if not stalls or not odds.any():
            return None
        count = rng.integers(min(stalls, MAX_DETOUR, int(np.count_nonzero(odds)))) + 1
        axes = rng.choice(self.cube.width, count, replace=False, p=odds / odds.sum())
        gaps = np.where(self.cube.unordered[axes], 1e-9, FAR)
        return lambda rows: np.sum(np.abs(rows[:, axes] - best[axes]) < gaps, axis=1)

    def _subset(self, scored: Indices, region: Region | None, rng: np.random.Generator) -> Indices:
        if len(scored) <= BEST + LATEST + OTHERS:
            return scored
        order = self.table.best_first(scored, rng)
        if region:
            rest = order[STARTS:]
            order = np.append(order[:STARTS], rest[np.argsort(region(self.table.rows[rest]), kind="stable")])
        kept = np.union1d(order[:BEST], scored[-LATEST:])
        rest = np.setdiff1d(scored, kept, assume_unique=True)
        return np.union1d(kept, rng.choice(rest, BEST + LATEST + OTHERS - len(kept), replace=False))

    def _model(self, role: str, index: int = 0) -> GaussianProcess:
        if (role, index) not in self._models:
            self._models[role, index] = self.new_model()
        return self._models[role, index]

    def _fit_objective(self, index: int, seen: _Evidence) -> tuple[GaussianProcess, Array, Array]:
        """Returns the model, the rows that are feasible or running, and the model's mean for each of them."""
        model, losses = self._model("objective", index), self.table.losses[seen.indices, index]
        # A front has trials far from each objective's best, so there most gaps must stay in proportion.
        warp = Warp(losses) if len(self.spec.objective) == 1 else Warp(losses, knee=0.9)
        errors = (warp(losses + seen.doubts) - warp(losses - seen.doubts)) / 2 if index == 0 else 0
        self._guide.prepare(model, seen.rows, warp(losses), index)
        model.fit(seen.rows, warp(losses), errors, total=len(self.table.where(Kind.SCORED)))
        # Where trials are stopped early, a far setting costs only a few reports, and so gets the benefit of the doubt.
        if len(self.spec.objective) == 1 and not self._stops_trials:
            model.raise_level(min(PESSIMISM * len(losses), MAX_PESSIMISM))
        counted = seen.rows[self.table.feasible[seen.indices]]
        # The model's mean, not the reported loss: with noise, the lowest report is partly luck.
        rows = np.vstack([counted, seen.running])
        means = model.mean(rows)
        if len(seen.running) or len(seen.failed):
            # Running trials are taken to end as expected, and failed ones to have been poor. Either way the
            # model stops wondering about them, and the next trial goes elsewhere.
            poor = np.maximum(np.add(*model.predict(seen.failed)), means.min())
            model.assume(np.vstack([seen.running, seen.failed]), np.append(means[len(counted) :], poor))
        return model, rows, means

    def _aim_at_best(self, seen: _Evidence, region: Region | None) -> tuple[Array, Score]:
        model, rows, means = self._fit_objective(0, seen)
        order = np.argsort(means)
        starts, best = rows[order[order < len(rows) - len(seen.running)][:STARTS]], means[order[0]]
        inside = order[region(rows[order]) == 0] if region else order[:0]
        if len(inside):  # A detour only has to beat the best trial in its region.
            starts, best = np.vstack([starts[:2], rows[inside[:STARTS]]]), means[inside[0]]
        best -= self._least_gain()
        boldness = BOLDNESS if self.history.size % 2 else 1

        def score(rows: Array) -> Array:
            mean, deviation = model.predict(rows)
            gain = self.gain(mean, boldness * deviation, best) + log_novelty(deviation, model.noise)
            return gain - (1e3 * region(rows) if region else 0)

        return starts, score

    def _least_gain(self) -> float:
        """Where trials are stopped early, a long shot costs a few reports, while a near copy of the best runs to
        its end. So only a real gain is sought, and a larger one for each trial that has merely tied with the best."""
        if not self._stops_trials:
            return 0
        scored = self.table.where(Kind.SCORED)
        losses = self.table.losses[scored[self.table.feasible[scored]], 0]
        return WORTH_A_FULL_TRIAL * int(np.count_nonzero(losses == losses.min()))

    def _aim_at_front(self, seen: _Evidence, rng: np.random.Generator) -> tuple[Array, Score]:
        fits = [self._fit_objective(index, seen) for index in range(len(self.spec.objective))]
        gain = FrontGain(np.column_stack([means for _, _, means in fits]), rng)
        starts = [self.table.best_first(seen.indices, rng)[0] for _ in range(2 * STARTS)]

        def score(rows: Array) -> Array:
            means, deviations = zip(*(model.predict(rows) for model, _, _ in fits), strict=True)
            return gain(np.column_stack(means), np.column_stack(deviations))

        return self.table.rows[starts], score

    def _chances(self, seen: _Evidence) -> list[Score]:
        """The log of the chance that a trial meets each metric constraint, and that it does not fail."""
        chances, total = [], len(self.table.where(Kind.SCORED))
        for index, margins in enumerate(self.table.margins[seen.indices].T):
            # A stopped trial may never have got to measure it, which says nothing against its setting.
            known = ~np.isnan(margins) | np.isnan(margins).all()
            model = self._model("constraint", index)
            model.fit(seen.rows[known], signed(margins[known]), total=total)
            model.assume(seen.running, model.mean(seen.running))
            chances.append(_below_zero(model, power=1))
        if len(seen.failed):
            model, total = self._model("failure"), total + len(self.table.where(Kind.FAILED))
            labels = np.repeat([-1.0, 1.0], [len(seen.rows), len(seen.failed)])
            model.fit(np.vstack([seen.rows, seen.failed]), labels, total=total)
            # The chance is squared. Failed trials give no losses, so their region would keep looking unexplored.
            chances.append(_below_zero(model, power=2))
        return chances

    def _handicap(self, rows: Array, best: Array) -> Array:
        cost: Array = EDGE_COST * (((rows == 0) | (rows == 1)) & (np.abs(rows - best) > FAR)).sum(axis=1)
        if self.spec.constraints:
            cost += [FORBIDDEN if self.sampler.broken(self.cube.point(row)) else 0 for row in rows]
        return cost


def _below_zero(model: GaussianProcess, power: float) -> Score:
    def score(rows: Array) -> Array:
        mean, deviation = model.predict(rows)
        result: Array = power * log_ndtr(-mean / np.sqrt(deviation**2 + model.noise))
        return result

    return score
