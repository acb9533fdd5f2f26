"""Finds the ranges that may have held the search back."""

import math

import numpy as np

from trialyard.analysis.appraisal.findings import Edge
from trialyard.analysis.appraisal.widening import widened
from trialyard.search.estimates import Estimates
from trialyard.search.models.cube import Axis
from trialyard.spec.constraints import Constraint
from trialyard.spec.search import SearchSpec
from trialyard.spec.space import Choice, flatten

# As shares of a range: how near its end the best must lie, and the stretches over which the trend is measured.
NEAR, LONG, SHORT = 0.15, 0.2, 0.04
CLEARLY = 2.0  # standard errors
WORTHWHILE = 0.02  # a gain over the long stretch, in standard deviations of the results
MAX_EDGES = 3


def edges_at(spec: SearchSpec, estimates: Estimates, place: int) -> tuple[Edge, ...]:
    """For the observation at this position, with the steepest trend first."""
    found, row = [], estimates.rows[place]
    params = flatten(spec.space.params(estimates.cube.point(row)))
    for index, (axis, dimension) in enumerate(zip(estimates.cube.axes, spec.space.dimensions, strict=True)):
        upwards = bool(row[index] > 0.5)
        if math.isnan(row[index]) or not axis.ordered or not (wider := widened(dimension, upwards)):
            continue
        positions = _towards_end(axis, upwards)
        if abs(row[index] - positions[-1]) > NEAR or _is_forbidden(spec, params | {dimension.name: wider[1]}):
            continue
        rows = np.tile(row, (len(positions), 1))
        rows[:, index] = positions
        far, near, last = estimates.surface.mean(rows)
        covariance = estimates.surface.covariance(rows[[0, -1]])
        error = math.sqrt(max(covariance.trace() - 2 * covariance[0, 1], 0))
        if far - last > max(CLEARLY * error, WORTHWHILE) and near > last:
            end = axis.value(positions[-1])
            end = dimension.domain.options[int(end)] if isinstance(dimension.domain, Choice) else end
            found.append((far - last, Edge(dimension.name, upwards, end, wider[1], dimension.key, wider[0])))
    return tuple(edge for _, edge in sorted(found, key=lambda pair: -pair[0])[:MAX_EDGES])


def _towards_end(axis: Axis, upwards: bool) -> list[float]:
    """Three positions: some way inside, just inside, and at the end."""
    if not len(axis.levels):
        return [1 - LONG, 1 - SHORT, 1.0] if upwards else [LONG, SHORT, 0.0]
    end, *inner = (axis.levels[::-1] if upwards else axis.levels).tolist()
    return [*(min(inner, key=lambda level: abs(abs(level - end) - way)) for way in (LONG, SHORT)), end]


def _is_forbidden(spec: SearchSpec, params: dict[str, object]) -> bool:
    checks = (Constraint(text).check(params) for text in spec.constraints)
    return any(check and not check[0] for check in checks)
