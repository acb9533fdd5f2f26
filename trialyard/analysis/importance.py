"""Which parameters matter: how much a model's prediction changes when one alone is redrawn."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from trialyard.analysis import shortlist
from trialyard.search.history import History
from trialyard.search.models.gaussian_process import GaussianProcess, one_thread
from trialyard.search.models.table import Table
from trialyard.search.models.warp import Warp
from trialyard.spec.records import Trial
from trialyard.spec.search import SearchSpec
from trialyard.store.reader import Reader

MIN_TRIALS = 8
MAX_TRIALS = 250  # an even sample stands for a longer history
MAX_PREDICTIONS = 12_000


def importance_in(spec: SearchSpec, store: Reader) -> dict[str, float]:
    """Of a large experiment, it reads only an even sample."""
    total = store.counts().total()
    if total < shortlist.MIN_TRIALS:
        return importance(spec, store.each_trial())
    # It takes more than it needs, as some have no result. The repeats of a setting are mostly next to each other.
    step = spec.repeats * max(1, total // (4 * MAX_TRIALS * spec.repeats))
    return importance(spec, store.numbered(first + n for first in range(0, total, step) for n in range(spec.repeats)))


def importance(spec: SearchSpec, trials: Iterable[Trial]) -> dict[str, float]:
    """Each parameter's share of the variation in the first objective, largest first; the shares sum to 1.

    These are total effects (Jansen's estimator), so interactions count. The result is empty with too few
    trials, or when no parameter explains anything.
    """
    ranked = [trial for trial in trials if trial.values and not trial.excluded]
    ranked = ranked[:: len(ranked) // (MAX_TRIALS * spec.repeats) + 1]
    table = Table(History(spec, ranked))
    table.catch_up()
    # Settings that lack a repeat count as pending for a tuner, but have something to tell here.
    usable = [o for o in table.history.observations if o.losses and o.point is not None][:MAX_TRIALS]
    losses = np.array([o.losses[0] for o in usable if o.losses])
    cube = table.cube
    if len(losses) < MIN_TRIALS or losses.min() == losses.max() or not cube.width:
        return {}
    rng = np.random.default_rng(0)
    columns: dict[str, list[int]] = defaultdict(list)
    for index, dimension in enumerate(spec.space.dimensions):
        if dimension.domain.size != 1:
            columns[dimension.name].append(index)
    count = min(max(MAX_PREDICTIONS // cube.width, 50), 1000)
    base, other = cube.random(count, rng), cube.random(count, rng)
    with one_thread():
        model = GaussianProcess(cube)
        model.fit(table.rows[[o.index for o in usable]], Warp(losses)(losses))
        before = model.mean(cube.snap(base))
        effects = {}
        for name, indices in columns.items():
            redrawn = base.copy()
            redrawn[:, indices] = other[:, indices]
            effects[name] = float(np.mean((model.mean(cube.snap(redrawn)) - before) ** 2))
    total = sum(effects.values())
    if total < 1e-3:  # of a variance of 1: the model sees only noise
        return {}
    return {name: effects[name] / total for name in sorted(effects, key=lambda name: -effects[name])}
