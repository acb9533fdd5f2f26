"""A region that random draws never hit still gets its whole budget, and is done only when it is used up."""

import itertools
import math
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.properties.drawing import examples
from tests.search.harness import Run, ended, of, spec_of, unit_cube
from trialyard.errors import InputError, TrialyardError
from trialyard.search import sampler
from trialyard.search.history import History
from trialyard.search.intervals import Interval, IntervalConstraint
from trialyard.spec import plugins
from trialyard.spec.constraints import Constraint, first_broken
from trialyard.spec.space import flatten


def integers(names, high):
    return {name: of("randint", 0, high) for name in names}


def settings_of(space, constraints, count, tuner="Random"):
    run = Run(spec_of(space, tuner, constraints=constraints)).go(count)
    for params in run.settings():
        assert first_broken(map(Constraint, constraints), flatten(params)) is None
    return run


@pytest.mark.parametrize("tuner", sorted(plugins.installed("tuner").keys() - {"batch"}))
def test_every_tuner(tuner):
    count = 3 if tuner == "gridsearch" else 12  # the others open their models
    run = settings_of(unit_cube(3), ["abs(x0 - x1) < 1e-7", "x2 > 0.9999"], count, tuner)
    assert len(run.trials) == count


NESTED = of("choice", {"_name": "a", "m": of("uniform", 0, 1)}, {"_name": "b", "m": of("lognormal", 0, 1)}, "c")


@pytest.mark.parametrize(
    ("space", "constraints"),
    [
        (unit_cube(14), [" < ".join(f"x{(5 * n) % 14}" for n in range(14))]),
        (unit_cube(12), [" + ".join(unit_cube(12)) + " <= 0.5"]),
        (unit_cube(3), ["x0 + x1 + x2 == 1"]),
        (unit_cube(2), ["abs(x0 + x1 - 1) < 1e-6", "abs(x0 - x1) < 1e-6"]),
        (unit_cube(3), ["(x0 - 0.3) ** 2 + (x1 - 0.6) ** 2 + (x2 - 0.1) ** 2 < 1e-10"]),
        ({"lr": of("loguniform", 1e-6, 1), "n": of("randint", 1, 10**6)}, ["0.99999 < lr * n < 1.00001"]),
        (integers("abcdef", 10**4), ["a + b + c + d + e + f == 100"]),
        (integers("abcd", 5000), [f"{name} % 128 == 0" for name in "abcd"]),
        (integers("abcdef", 2000), ["a > b > 200 and a % b == 0", "c > d > 200 and c % d == 0", "e == 2 * f + 1"]),
        ({"opt": NESTED, "x": of("normal", 0, 1)}, ["opt._name != 'a'", "abs(opt.m - x) < 1e-8", "x > 4.5"]),
    ],
)
def test_shapes(space, constraints):
    run = settings_of(space, constraints, 5)
    assert len({repr(params) for params in run.settings()}) == 5


@pytest.mark.parametrize(
    ("space", "constraints", "count"),
    [
        (integers("abcde", 1000), ["a + b + c + d + e <= 2"], 21),
        (integers("ab", 4097), ["a * b == 4096"], 13),
        (integers("abcdefgh", 9), ["a < b < c < d < e < f < g < h"], 9),
        ({name: of("choice", 64, 1, 8, 2, 32, 4, 16) for name in "abcdefg"}, ["a * b * c * d * e * f * g <= 2"], 8),
        ({"k": of("choice", "p", "q", {"w": of("uniform", 0, 1)})}, ["k.w > 2"], 2),
    ],
)
def test_a_small_region_of_a_large_space_is_used_up(space, constraints, count):
    run = settings_of(space, constraints, 100)
    assert len({repr(params) for params in run.settings()}) == len(run.trials) == count
    assert run.answer.reason.startswith("every point")


def test_draws_spread_evenly_over_the_region():
    """The k-th smallest of n uniform numbers has the mean k / (n + 1)."""
    run = settings_of(unit_cube(8), [" < ".join(unit_cube(8))], 30)
    means = [statistics.mean(params[name] for params in run.settings()) for name in unit_cube(8)]
    assert means == pytest.approx([k / 9 for k in range(1, 9)], abs=0.1)


@pytest.mark.parametrize(
    ("space", "constraint", "total"),
    [
        (unit_cube(4), "x0 + x1 + x2 + x3 == 1", 1),
        (unit_cube(4), "abs(x0 + x1 + x2 + x3 - 1) < 1e-4", 1),
        (integers(unit_cube(4), 5001), "x0 + x1 + x2 + x3 == 5000", 5000),
    ],
)
def test_draws_spread_over_an_equality(space, constraint, total):
    """Each of four uniform shares has the mean 0.25 and the standard deviation 0.19."""
    points = [[x / total for x in params.values()] for params in settings_of(space, [constraint], 16).settings()]
    assert min(itertools.starmap(math.dist, itertools.combinations(points, 2))) > 0.01
    assert list(map(statistics.mean, zip(*points, strict=True))) == pytest.approx([0.25] * 4, abs=0.15)
    assert statistics.stdev(itertools.chain(*points)) == pytest.approx(0.19, abs=0.05)


@pytest.mark.parametrize(("tuner", "count", "within"), [("Auto", 15, 0.03), ("TPE", 50, 0.04), ("Anneal", 50, 0.04)])
def test_tuners_improve_along_an_equality(tuner, count, within):
    spec = spec_of(unit_cube(3), tuner, constraints=["x0 + 2 * x1 + x2 == 1"])
    run = Run(spec).go(count, lambda params: math.dist(params.values(), (0.15, 0.1, 0.65)))
    values = [trial.value for trial in run.trials]
    assert min(values) < within
    assert sorted(values[-7:])[1] < statistics.median(values[:8]) / 4


def test_a_proposal_is_not_moved_onto_a_point_that_has_been_tried():
    spec = spec_of(unit_cube(3), constraints=["x0 + x1 + x2 == 1"])
    assert sampler.Sampler(History(spec)).moved_inside((0.6, 0.3, 0.4)) == pytest.approx((0.5, 0.2, 0.3))
    history = History(spec, [ended(0, {"x0": 0.5 + 1e-14, "x1": 0.2, "x2": 0.3}, 1)])
    assert sampler.Sampler(history).moved_inside((0.6, 0.3, 0.4)) == (0.6, 0.3, 0.4)


def test_an_empty_region_is_refused():
    with pytest.raises(InputError, match="no point"):
        spec_of(unit_cube(4), constraints=["x0 + x1 > 1.5", "x0 + x2 < 0.4"])


def test_giving_up_is_not_being_done(monkeypatch):
    run = Run(spec_of(unit_cube(2), constraints=["abs(x0 - x1) < 1e-9"])).go(1)
    monkeypatch.setattr(sampler, "STEPS_PER_DIMENSION", 1)
    monkeypatch.setattr(sampler, "LONG_STEPS", 1)
    with pytest.raises(TrialyardError, match="there may be some"):
        run.start()


TERMS = st.recursive(
    st.sampled_from(["a", "b", "0", "2", "3", "0.5", "-1"]),
    lambda inner: (
        st.builds("(({}) {} ({}))".format, inner, st.sampled_from(["+", "-", "*", "/", "//", "%", "**"]), inner)
        | st.builds("{}({})".format, st.sampled_from(["abs", "sqrt", "log", "exp", "-"]), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner)
    ),
    max_leaves=4,
)
TESTS = st.builds("{} {} {}".format, TERMS, st.sampled_from(["<", "<=", ">", ">=", "==", "!="]), TERMS)


@examples
@given(st.one_of(TESTS, TESTS.map("not {}".format), st.builds("{} or {} in [1, 4]".format, TESTS, TERMS)))
def test_no_range_with_an_allowed_point_is_ruled_out(text):
    constraint, rng = Constraint(text), random.Random(0)
    for _ in range(30):
        sides = {name: sorted(rng.randint(-4, 4) for _ in range(2)) for name in "ab"}
        intervals = {name: Interval(*map(float, side)) for name, side in sides.items()}
        if IntervalConstraint(constraint.text).verdict(intervals) is False:
            for a, b in itertools.product(*(range(2 * low, 2 * high + 1) for low, high in sides.values())):
                assert not constraint.check({"a": a / 2, "b": b / 2})[0]
