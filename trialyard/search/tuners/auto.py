"""The default tuner: Bayesian optimisation with Gaussian processes."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri
from scipy.stats import qmc

from trialyard.search.history import History
from trialyard.search.models.climb import climb
from trialyard.search.models.cube import SIGMAS, Array, Indices
from trialyard.search.models.forecast import Forecaster
from trialyard.search.models.gain import FrontGain, log_expected_improvement
from trialyard.search.models.gaussian_process import GaussianProcess, one_thread
from trialyard.search.models.table import Kind
from trialyard.search.models.tuner import CubeTuner
from trialyard.search.models.warp import Warp, signed

Score = Callable[[Array], Array]
Region = Callable[[Array], NDArray[np.bool_]]

# The model sees the best trials, the latest, and a random few of the rest. This bounds a suggestion's cost.
BEST, LATEST, OTHERS = 90, 50, 60
MAX_UNSCORED = 100  # the same for running trials, and for failed ones
STARTS = 5  # the best trials, around which the next is sought
STALL = 8  # results without a real improvement
FAR = 0.25  # of a range
# A model is least sure at the ends of a range, and would spend too many trials there without this handicap.
EDGE_COST = 1.2
# A model fitted to its own choices is too sure of itself, so every other trial assumes this much more doubt.
BOLDNESS = 1.6
FORBIDDEN = 1e9


class Auto(CubeTuner):
    """Opens with the centre and a Sobol sequence, then maximises the expected improvement."""

    opening = 8  # trials before the model is used
    anywhere, leaders = 200, 5  # for `climb`

    def __init__(self, history: History, checkpoints: str = "") -> None:
        super().__init__(history, checkpoints)
        self._forecaster = Forecaster(history) if self.spec.assessor else None
        self._models: dict[tuple[str, int], GaussianProcess] = {}
        self._design: Array | None = None

    def new_model(self) -> GaussianProcess:
        return GaussianProcess(self.cube)

    def gain(self, mean: Array, deviation: Array, best: float) -> Array:
        """What a trial with this forecast is worth, as a logarithm."""
        return log_expected_improvement(mean, deviation, best)

    def candidates(self, rng: np.random.Generator) -> Array | None:
        scored = self.table.where(Kind.SCORED)
        if len(self.history.observations) < self.opening or len(scored) < 3:
            return self._opening()
        doubts = self._use_forecasts()
        modelled = self._subset(scored, rng)
        with one_thread():
            rows = self.table.rows[modelled]
            running = self.table.rows[self.table.where(Kind.PENDING)[-MAX_UNSCORED:]]
            failed = self.table.rows[self.table.where(Kind.FAILED)[-MAX_UNSCORED:]]
            chances = self._chances(modelled, running, failed, len(scored))
            if not self.table.feasible[modelled].any():  # first find a trial that counts at all
                starts, terms = rows[np.argsort(-sum(chance(rows) for chance in chances))[:STARTS]], chances
            else:
                aim = self._aim_at_best if len(self.spec.objective) == 1 else self._aim_at_front
                starts, gain = aim(modelled, doubts[modelled], running, failed, rng)
                terms = [gain, *chances]
            terms.append(lambda rows: self._handicap(rows, starts[0]))
            return climb(
                self.cube,
                lambda rows: np.sum([t(rows) for t in terms], axis=0),
                starts,
                rng,
                self.anywhere,
                self.leaders,
            )

    def _opening(self) -> Array:
        if self._design is None:
            rows = qmc.Sobol(self.cube.width, seed=self.spec.seed).random(64)
            rows[0] = 0.5
            self._design = self.cube.snap(np.where(self.cube.normal, 0.5 + ndtri(rows) / SIGMAS, rows))
        return self._design

    def _use_forecasts(self) -> Array:
        """A stopped trial's last loss would make a slow start look like a bad end. Returns the errors."""
        doubts = np.zeros(len(self.table.losses))
        if self._forecaster:
            self._forecaster.catch_up()
            for index, (end, doubt) in self._forecaster.stopped.items():
                self.table.losses[index, 0], doubts[index] = end, doubt
        return doubts

    def _subset(self, scored: Indices, rng: np.random.Generator) -> Indices:
        if len(scored) <= BEST + LATEST + OTHERS:
            return scored
        kept = np.union1d(self.table.best_first(scored, rng)[:BEST], scored[-LATEST:])
        rest = np.setdiff1d(scored, kept, assume_unique=True)
        return np.union1d(kept, rng.choice(rest, BEST + LATEST + OTHERS - len(kept), replace=False))

    def _model(self, role: str, index: int = 0) -> GaussianProcess:
        if (role, index) not in self._models:
            self._models[role, index] = self.new_model()
        return self._models[role, index]

    def _fit_objective(
        self, index: int, modelled: Indices, doubts: Array, running: Array, failed: Array
    ) -> tuple[GaussianProcess, Array, Array]:
        """The model, the warped losses, and the model's means for the modelled rows and then the running."""
        model, losses, rows = (
            self._model("objective", index),
            self.table.losses[modelled, index],
            self.table.rows[modelled],
        )
        # A front has trials far from each objective's best, so there most gaps must stay in proportion.
        warp = Warp(losses) if len(self.spec.objective) == 1 else Warp(losses, knee=0.9)
        errors = (warp(losses + doubts) - warp(losses - doubts)) / 2 if index == 0 else 0
        model.fit(rows, warp(losses), errors, seen=len(self.table.where(Kind.SCORED)))
        means = model.mean(np.vstack([rows, running]))
        if len(running) or len(failed):
            # Running trials are taken to end as expected, and failed ones to have been poor. Either way the
            # model stops wondering about them, and the next trial goes elsewhere.
            poor = np.maximum(np.add(*model.predict(failed)), means.min())
            model.assume(np.vstack([running, failed]), np.append(means[len(rows) :], poor))
        return model, warp(losses), means

    def _aim_at_best(
        self, modelled: Indices, doubts: Array, running: Array, failed: Array, rng: np.random.Generator
    ) -> tuple[Array, Score]:
        model, values, means = self._fit_objective(0, modelled, doubts, running, failed)
        counts = np.append(self.table.feasible[modelled], np.ones(len(running), dtype=bool))
        # By the model's mean, not the reported loss: with noise, the lowest report is partly luck.
        order = np.flatnonzero(counts)[np.argsort(means[counts])]
        rows, means = np.vstack([self.table.rows[modelled], running])[order], means[order]
        ended = order < len(modelled)
        starts, best = rows[ended][:STARTS], means[0]
        values = np.where(self.table.feasible[modelled], values, np.inf)
        stalled = len(values) > 3 * STALL and values[:-STALL].min() < values.min() + 0.1
        bold = len(self.history.observations) % 2

        def gain(rows: Array) -> Array:
            mean, deviation = model.predict(rows)
            return self.gain(mean, deviation * (BOLDNESS if bold else 1), best)

        if bold or not stalled:
            return starts, gain
        # The model may have settled on the wrong valley. So every other trial goes to a region that leaves
        # the best out, and need only beat what that region holds.
        region = self._away_from(starts[0], rng)
        inside = region(rows)
        if inside.any():
            starts, best = np.vstack([starts[:2], rows[inside][:STARTS]]), means[inside][0]
        return starts, lambda rows: gain(rows) - 1e3 * ~region(rows)

    def _away_from(self, row: Array, rng: np.random.Generator) -> Region:
        """Where one parameter, picked at random, is far from its value in `row`."""
        odds = np.where(self.cube.unordered, 2, 1) * (~np.isnan(row) & (self.cube.counts != 1)) + 1e-9
        axis = rng.choice(self.cube.width, p=odds / odds.sum())
        gap = 1e-9 if self.cube.unordered[axis] else FAR
        return lambda rows: ~(np.abs(rows[:, axis] - row[axis]) < gap)

    def _aim_at_front(
        self, modelled: Indices, doubts: Array, running: Array, failed: Array, rng: np.random.Generator
    ) -> tuple[Array, Score]:
        fits = [self._fit_objective(n, modelled, doubts, running, failed) for n in range(len(self.spec.objective))]
        counts = np.append(self.table.feasible[modelled], np.ones(len(running), dtype=bool))
        gain = FrontGain(np.column_stack([means for _, _, means in fits])[counts], rng)
        starts = [self.table.best_first(modelled, rng)[0] for _ in range(2 * STARTS)]

        def score(rows: Array) -> Array:
            means, deviations = zip(*(model.predict(rows) for model, _, _ in fits), strict=True)
            return gain(np.column_stack(means), np.column_stack(deviations))

        return self.table.rows[starts], score

    def _chances(self, modelled: Indices, running: Array, failed: Array, seen: int) -> list[Score]:
        """The log of the chance that a trial meets each metric constraint, and that it does not fail."""
        rows, chances = self.table.rows[modelled], []
        for index, margins in enumerate(self.table.margins[modelled].T):
            model = self._model("constraint", index)
            model.fit(rows, signed(margins), seen=seen)
            model.assume(running, model.mean(running))
            chances.append(_below_zero(model, power=1))
        if len(failed):
            model = self._model("failure")
            labels = np.repeat([-1.0, 1.0], [len(rows), len(failed)])
            model.fit(np.vstack([rows, failed]), labels, seen=seen + len(self.table.where(Kind.FAILED)))
            # Squared, because the model never learns what a failing region holds, and so stays curious.
            chances.append(_below_zero(model, power=2))
        return chances

    def _handicap(self, rows: Array, best: Array) -> Array:
        cost: Array = EDGE_COST * (((rows == 0) | (rows == 1)) & (rows != best)).sum(axis=1)
        if self.spec.constraints:
            cost += [FORBIDDEN if self.sampler.broken(self.cube.point(row)) else 0 for row in rows]
        return -cost


def _below_zero(model: GaussianProcess, power: float) -> Score:
    def score(rows: Array) -> Array:
        mean, deviation = model.predict(rows)
        result: Array = power * log_ndtr(-mean / np.sqrt(deviation**2 + model.noise))
        return result

    return score
