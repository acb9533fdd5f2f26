import random

import pytest

from tests.search.harness import ended, pareto_front, ranked, spec_of, unit_cube
from trialyard.spec.records import State


def trials_of(*rows):
    return [ended(n, {"x0": n / 1000}, *values) for n, values in enumerate(rows)]


def sequences(trials):
    return [trial.sequence for trial in trials]


@pytest.mark.parametrize(("mode", "order"), [("minimize", [1, 0, 3, 2]), ("maximize", [2, 0, 3, 1])])
def test_the_direction_is_obeyed_and_the_earlier_wins_a_tie(mode, order):
    assert sequences(ranked(spec_of(unit_cube(1), mode=mode), trials_of([2], [1], [3], [2]))) == order


def test_what_ranks():
    params, fast = {"x0": 0.5}, {"ms": 1.0}
    trials = [
        ended(0, params, 0, metrics=fast, excluded=True),
        ended(1, params, state=State.FAILED, values=None, metrics=fast),
        ended(2, params, 0, metrics={"ms": 9.0}),
        ended(3, params, 0, metrics={"ms": float("nan")}),
        ended(4, params, 0),
        ended(5, params, 2, metrics=fast, state=State.EARLY_STOPPED),
        ended(6, {"from": "an older space"}, 1, metrics=fast),
    ]
    assert sequences(ranked(spec_of(unit_cube(1), metricConstraints=["ms < 5"]), trials)) == [6, 5]


def test_repeats_rank_by_their_mean_and_an_unfinished_one_follows_the_best():
    rows = [(0.1, 0, 0), (0.1, 1, 10), (0.2, 0, 3), (0.2, 1, 5), (0.3, 0, -1)]
    trials = [ended(n, {"x0": x}, y, repeat=r, metrics={"ms": y}) for n, (x, r, y) in enumerate(rows)]
    spec = spec_of(unit_cube(1), repeats=2)
    best = ranked(spec, trials)
    assert [(t.sequence, t.value, t.metrics["ms"]) for t in best] == [(2, 4, 4), (4, -1, -1), (0, 5, 5)]
    assert sequences(pareto_front(spec, trials)) == [2]


@pytest.mark.parametrize("count", [2, 3])
def test_the_front_is_what_nothing_dominates(count):
    rng = random.Random(count)
    rows = [[rng.randrange(30) for _ in range(count)] for _ in range(100)] * 2
    spec = spec_of(unit_cube(1), objective=[{"metric": f"m{n}", "mode": "maximize"} for n in range(count)])
    beaten = [any(b != a and all(y >= x for x, y in zip(a, b, strict=True)) for b in rows) for a in rows]
    assert sorted(sequences(pareto_front(spec, trials_of(*rows)))) == [n for n, b in enumerate(beaten) if not b]
