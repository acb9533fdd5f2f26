import collections

import pytest

from tests.search.harness import Run, of, spec_of
from trialyard.spec.records import Done


def values(run, name="x"):
    return [trial.params[name] for trial in run.trials]


def test_a_grid_is_listed_in_order_with_only_the_active_branch():
    space = {"a": of("choice", "p", {"_name": "q", "n": of("randint", 0, 2)}), "b": of("quniform", 2, 10, 5)}
    run = Run(spec_of(space, "GridSearch")).go(100, at_once=4)
    firsts = ["p", {"_name": "q", "n": 0}, {"_name": "q", "n": 1}]
    assert run.settings() == [{"a": a, "b": b} for a in firsts for b in (2, 5, 10)]


def test_a_continuous_axis_starts_at_its_median_and_is_halved():
    run = Run(spec_of({"x": of("uniform", 0, 8)}, "GridSearch")).go(7)
    assert values(run) == [4, 2, 6, 1, 3, 5, 7]


def test_a_long_axis_is_refined_until_every_value_has_run():
    run = Run(spec_of({"x": of("randint", 0, 300)}, "GridSearch")).go(400)
    assert values(run)[:3] == [150, 75, 225] and sorted(values(run)) == list(range(300))


def test_batch_gives_each_mapping_itself_in_order():
    settings = [{"lr": 0.1, "layers": [1, 2]}, {"lr": 0.2}]
    run = Run(spec_of({"all": of("choice", *settings)}, "BatchTuner")).go(5)
    assert run.settings() == settings and run.spec.space.names() == {"lr", "layers"}


@pytest.mark.parametrize("tuner", ["Random", "GridSearch"])
def test_options_that_overlap_run_once(tuner):
    space = {"x": of("choice", 1, 1, of("randint", 0, 3), of("randint", 2, 4))}
    assert sorted(values(Run(spec_of(space, tuner)).go(20))) == [0, 1, 2, 3]


@pytest.mark.parametrize("tuner", ["Random", "GridSearch"])
@pytest.mark.parametrize("x", [of("uniform", 0, 1), of("randint", 0, 8)])
def test_a_rebuild_goes_on_as_the_run_would_have(tuner, x):
    spec = spec_of({"x": x, "n": of("randint", 0, 4)}, tuner)
    whole = Run(spec).go(30)
    for cut in range(1, 30):
        assert Run(spec, whole.trials[:cut]).go(30).trials == whole.trials


def test_random_follows_the_distributions():
    run = Run(spec_of({"x": of("loguniform", 1e-4, 1), "q": of("quniform", 0, 2, 1), "z": of("normal", 5, 2)}))
    run.go(600)
    assert sum(x < 1e-2 for x in values(run)) == pytest.approx(300, abs=40)
    assert collections.Counter(values(run, "q")) == pytest.approx({0: 150, 1: 300, 2: 150}, abs=40)
    assert sum(3 < z < 7 for z in values(run, "z")) == pytest.approx(410, abs=40)


def test_random_finds_the_last_points_that_a_constraint_leaves():
    space = {"x": of("randint", 0, 60), "y": of("randint", 0, 60)}
    run = Run(spec_of(space, constraints=["x * y == 48"])).go(100)
    assert sorted(values(run)) == [n for n in range(1, 49) if 48 % n == 0]
    assert run.answer == Done("every point of the search space that meets the constraints has been tried")


def test_an_unbounded_stepped_axis_ends_when_draws_find_nothing_new():
    run = Run(spec_of({"x": of("qnormal", 0, 0.05, 1)})).go(5)
    assert values(run) == [0] and "found no new point" in run.answer.reason
