import pytest

from tests.search.harness import Run, of, spec_of, unit_cube
from trialyard.analysis.importance import importance


def shares(space, function, count=60):
    run = Run(spec_of(space)).go(count, function)
    return importance(run.spec, run.trials)


@pytest.mark.parametrize("count", [30, 600])
def test_parameters_come_in_order_of_their_effect(count):
    found = shares(unit_cube(3), lambda p: 3 * p["x2"] + p["x0"], count)
    assert list(found) == ["x2", "x0", "x1"]
    assert sum(found.values()) == pytest.approx(1) and found["x2"] > 0.8 and found["x1"] < 0.01


def test_an_interaction_counts():
    found = shares(unit_cube(3), lambda p: (p["x0"] - 0.5) * (p["x1"] - 0.5))
    assert min(found["x0"], found["x1"]) > 0.3 and found["x2"] < 0.05


def test_nested_parameters_have_their_dotted_names():
    branches = ({"_name": name, "lr": of("loguniform", 0.01, 1)} for name in "ab")
    found = shares({"opt": of("choice", *branches), "fixed": of("choice", 1)}, lambda p: p["opt"]["lr"])
    assert list(found) == ["opt.lr", "opt"]


def test_too_little_to_go_on_gives_nothing():
    assert shares(unit_cube(2), lambda p: p["x0"], count=5) == {}
    assert shares(unit_cube(2), lambda p: 1.0) == {}
    assert shares(unit_cube(2), lambda p: None) == {}
