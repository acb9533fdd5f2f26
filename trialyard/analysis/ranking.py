"""Which trials are best. The tuners read the same history, so both agree on what counts."""

import itertools
import operator
from collections.abc import Iterable

from trialyard.search.history import History
from trialyard.spec.records import Trial
from trialyard.spec.search import SearchSpec
from trialyard.store.reader import Reader


def ranked(spec: SearchSpec, trials: Iterable[Trial]) -> list[Trial]:
    """Best first, by the first objective and then the next. A suite has none, and so no ranking.

    Left out: trials without a value, excluded ones, and those that break a metric constraint. With repeats,
    each setting appears once with its means, and those with repeats still to come follow all the others.
    """
    return [observation.merged() for observation in History(spec, trials).ranked()] if spec.objective else []


def best_of(spec: SearchSpec, trials: Iterable[Trial]) -> Trial | None:
    return next(iter(ranked(spec, trials)), None)


def best_in(spec: SearchSpec, store: Reader) -> Trial | None:
    """`best_of` all of a store's trials, for which it mostly has to load only one."""
    if not spec.objective:
        return None
    if spec.repeats > 1 or store.has_repeats():
        return best_of(spec, store.each_trial())
    signs, results = [objective.sign for objective in spec.objective], store.results()
    leader = min(results, key=lambda sequence: list(map(operator.mul, signs, results[sequence])), default=None)
    if leader is None:
        return None
    if best := best_of(spec, [store.trial(str(leader))]):
        return best
    trials = store.each_trial()  # the leader breaks a metric constraint
    while batch := list(itertools.islice(trials, 1000)):
        best = best_of(spec, [best, *batch] if best else batch)
    return best


def pareto_front(spec: SearchSpec, trials: Iterable[Trial]) -> list[Trial]:
    """Those of `ranked` that no other beats in one objective while matching it in the rest."""
    return [observation.merged() for observation in History(spec, trials).front()] if spec.objective else []
