import math

import pytest

from tests.search.harness import of
from trialyard.errors import InputError
from trialyard.spec.search import SearchSpec
from trialyard.spec.space import Space, flatten

NESTED = {
    "lr": of("loguniform", "1e-4", 1),
    "opt": of("choice", {"_name": "adam"}, {"_name": "sgd", "m": of("uniform", 0, 1), "n": of("randint", 0, 5)}),
    "epochs": 3,
}


def domain(node):
    return Space({"x": node}).dimensions[0].domain


@pytest.mark.parametrize(
    ("node", "values"),
    [
        (of("randint", 1, 4), [1, 2, 3]),
        (of("quniform", 2, 10, 5), [2, 5, 10]),
        (of("quniform", 16.0, 48.0, 16.0), [16, 32, 48]),
        (of("quniform", 0.2, 0.8, 0.3), [0.3, 0.6, 0.8]),
        (of("qloguniform", 1, 3, 1), [1, 2, 3]),
        (of("stepped", 0.2, 0.9, 0.3), [0.2, 0.5, 0.8]),
    ],
)
def test_the_values_of_a_stepped_range_and_their_types(node, values):
    found = domain(node)
    assert repr([found.nth(n) for n in range(found.size)]) == repr(values)
    assert sorted({found.quantile(n / 100) for n in range(101)}) == values


@pytest.mark.parametrize(
    ("node", "median"),
    [
        (of("uniform", 1, 3), 2),
        (of("loguniform", 1e-4, 1), 1e-2),
        (of("normal", 3, 2), 3),
        (of("lognormal", 1, 2), math.e),
    ],
)
def test_quantiles_stay_in_the_range(node, median):
    found = domain(node)
    assert found.quantile(0.5) == pytest.approx(median)
    assert found.holds(found.quantile(0)) and found.holds(found.quantile(1))


def test_points_and_parameters_convert_both_ways():
    space = Space(NESTED)
    params = {"lr": 0.1, "opt": {"_name": "sgd", "m": 0.3, "n": 2}, "epochs": 3}
    assert space.params((0.1, 1, 0.3, 2)) == params and space.point(params | {"extra": 1}) == (0.1, 1, 0.3, 2)
    assert space.point(space.params((0.1, 0, 0.3, 2))) == (0.1, 0, None, None)
    assert flatten(params).keys() | {"opt"} == space.names()


@pytest.mark.parametrize("change", [{"lr": 2}, {"lr": "0.1"}, {"lr": True}, {"lr": 10**400}, {"opt": "adam"}])
def test_parameters_outside_the_space_have_no_point(change):
    assert Space(NESTED).point({"lr": 0.1, "opt": {"_name": "adam"}, "epochs": 3} | change) is None


def test_true_is_not_one():
    space = Space({"x": of("choice", 1, True, "1")})
    assert [space.point({"x": x}) for x in (1.0, True, "1")] == [(0,), (1,), (2,)]


def test_a_partial_setting_is_completed():
    space = Space(NESTED)
    assert space.complete({"lr": "1e-3", "opt": {"_name": "sgd", "n": 4}}, ()) == (0.001, 1, 0.5, 4)
    assert space.complete({"lr": 1, "opt": "adam"}, ()) == (1, 0, None, None)


@pytest.mark.parametrize(
    ("params", "key", "words"),
    [
        ({"lrr": 1}, ("lrr",), "Did you mean 'lr'"),
        ({"opt": "rms"}, ("opt",), "['adam', 'sgd']"),
        ({"opt": {"_name": "sgd", "n": 5}}, ("opt", "n"), "from 0 to 4 in steps of 1"),
    ],
)
def test_a_setting_that_does_not_fit_names_its_key(params, key, words):
    with pytest.raises(InputError) as error:
        Space(NESTED).complete(params, ())
    assert error.value.key == key and words in error.value.message


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (of("uniform", 1, 0), "Swap them"),
        (of("unifrom", 0, 1), "Did you mean 'uniform'"),
        (of("loguniform", -5, -1), "not exponents"),
        (of("quniform", 0, 1), "takes [low, high, step]"),
        (of("quniform", 0, 1, 0), "above 0"),
        (of("randint", 3, 3), "excludes its high bound"),
        (of("normal", 0, 0), "sigma"),
        (of("uniform", 0, math.inf), "finite number"),
        (of("choice"), "one or more"),
        (of("layer_choice", "a"), "out of scope"),
        ([1, 2], "bare list"),
        ({"type": "uniform", "value": [0, 1]}, "underscores"),
    ],
)
def test_a_bad_parameter_is_refused_by_name(node, words):
    with pytest.raises(InputError) as error:
        Space({"x": node})
    assert error.value.key[:2] == ("searchSpace", "x") and words in error.value.message


def test_a_copied_spec_has_its_own_space():
    spec = SearchSpec(search_space=NESTED)
    assert "lr" in spec.space.names()
    assert spec.model_copy(update={"search_space": {"y": of("uniform", 0, 1)}}).space.names() == {"y"}
