"""Which trials are best. The tuners read the same history, so both agree on what counts."""

from collections.abc import Iterable

from trialyard.search.history import History
from trialyard.spec.records import Trial
from trialyard.spec.search import SearchSpec


def ranked(spec: SearchSpec, trials: Iterable[Trial]) -> list[Trial]:
    """Best first, by the first objective and then the next. A suite has none, and so no ranking.

    Left out: trials without a value, excluded ones, and those that break a metric constraint. With repeats,
    each setting appears once with its means, and those with repeats still to come follow all the others.
    """
    return [observation.merged() for observation in History(spec, trials).ranked()] if spec.objective else []


def best_of(spec: SearchSpec, trials: Iterable[Trial]) -> Trial | None:
    return next(iter(ranked(spec, trials)), None)


def pareto_front(spec: SearchSpec, trials: Iterable[Trial]) -> list[Trial]:
    """Those of `ranked` that no other beats in one objective while matching it in the rest."""
    return [observation.merged() for observation in History(spec, trials).front()] if spec.objective else []
