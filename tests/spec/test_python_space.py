"""Search spaces as they are written in Python."""

import enum
import functools
import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from optuna import distributions as optunas
from scipy import stats

import trialyard
from tests.test_docs import ROOT, blocks
from trialyard import choice, loguniform, randint, uniform
from trialyard.spec.python_space import convert
from trialyard.spec.space import Space


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 2


class Model:
    def __init__(self, depth=1):
        self.depth = depth

    def __repr__(self):
        return f"Model(depth={self.depth})"


def domain(written):
    return Space(convert({"x": written}).space).dimensions[0].domain


def values(written):
    converted = convert({"x": written})
    space = Space(converted.space)
    (only,) = (dimension.domain for dimension in space.dimensions)
    return [converted.with_objects(space.params([only.nth(n)]))["x"] for n in range(only.size)]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ([0.1, 1.0], [0.1, 1.0]),
        ([64, 64], [64]),
        ([1, 1.0], [1, 1.0]),
        ([Counter("a"), {"a": 2}], [Counter("a"), {"a": 2}]),
        ([np.datetime64(0, "ns")], [np.datetime64(0, "ns")]),
        ({"type": ["cosine", "step"], "step": 3}, [{"type": "cosine", "step": 3}, {"type": "step", "step": 3}]),
        ([None, True, 1, "1"], [None, True, 1, "1"]),
        ([(64,), (64, 64), [8, 8]], [(64,), (64, 64), [8, 8]]),
        ([{0: 1, 1: 5}, "balanced"], [{0: 1, 1: 5}, "balanced"]),
        (choice([{"hidden": [8, 4]}, {}]), [{"hidden": [8, 4]}, {}]),
        (("rbf", "linear"), ["rbf", "linear"]),
        ({"b", "c", "a"}, ["a", "b", "c"]),
        ({"b": 1, "a": 2}.keys(), ["a", "b"]),
        ((2**n for n in range(3)), [1, 2, 4]),
        (np.logspace(0, 2, 3), [1.0, 10.0, 100.0]),
        ([np.int64(1), np.str_("a")], [1, "a"]),
        ([1.0, math.inf], [1.0, math.inf]),
        (Colour, [Colour.RED, Colour.BLUE]),
        (None, [None]),
        ({"depth": 3}, [{"depth": 3}]),
        (range(3), [0, 1, 2]),
        (range(1, 10, 4), [1, 5, 9]),
        (range(5, -6, -4), [-3, 1, 5]),
        (range(7, 8, 5), [7]),
        (range(10**20 + 1, 10**20 + 9, 3), [10**20 + 1, 10**20 + 4, 10**20 + 7]),
        (randint(2, 5), [2, 3, 4]),
        (randint(0, 8, step=4), [0, 4]),
        (randint(1, 5, log=True), [1, 2, 3, 4]),
        (uniform(0.2, 0.9, step=0.3), [0.2, 0.5, 0.8]),
        (stats.randint(2, 5), [2, 3, 4]),
        (stats.randint(low=2, high=4, loc=10), [12, 13]),
        (stats.bernoulli(0.3), [0, 1]),
        (stats.rv_discrete(values=([1, 8, 64], [0.5, 0.5, 0])), [1, 8]),
        (optunas.IntDistribution(2, 5), [2, 3, 4, 5]),
        (optunas.IntDistribution(1, 9, step=4), [1, 5, 9]),
        (optunas.IntDistribution(1, 4, log=True), [1, 2, 3, 4]),
        (optunas.FloatDistribution(0.1, 0.3, step=0.1), [0.1, 0.2, 0.3]),
        (optunas.FloatDistribution(1, 3, step=1), [1.0, 2.0, 3.0]),
        (optunas.CategoricalDistribution([None, "a"]), [None, "a"]),
    ],
)
def test_the_values_that_a_parameter_takes(written, expected):
    assert repr(values(written)) == repr(expected)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (uniform(0, 4), ("uniform", 0, 4)),
        (loguniform(1e-5, 1), ("loguniform", 1e-5, 1)),
        (stats.uniform(2, 3), ("uniform", 2, 5)),
        (stats.uniform(0.1, scale=0.2), ("uniform", 0.1, 0.3)),
        (stats.uniform(loc=0, scale=4), ("uniform", 4e-6, 4)),
        (stats.uniform(0.5, 0.5), ("uniform", 0.5, 1 - 5e-7)),
        (stats.loguniform(1, 10, scale=2), ("loguniform", 2, 20)),
        (stats.reciprocal(a=1e-3, b=1), ("loguniform", 1e-3, 1)),
        (optunas.FloatDistribution(1e-3, 1, log=True), ("loguniform", 1e-3, 1)),
        (range(2**70), ("randint", 0, 2**70 - 1)),
    ],
)
def test_the_bounds_of_a_range(written, expected):
    found = domain(written)
    assert (found.type, found.low, found.high) == expected


class Squares:
    def rvs(self, random_state=None):
        return random_state.uniform() ** 2

    def cdf(self, x):
        return np.sqrt(x)


@pytest.mark.parametrize(
    "given",
    [
        stats.expon(scale=100),
        stats.beta(0.5, 3),
        stats.norm(3, 2),
        stats.lognorm(2, scale=5),
        stats.truncnorm(-1, 2, loc=5),
        stats.loguniform(1, 100, loc=-3),
        stats.poisson(3),
        stats.geom(0.001),
        stats.Normal(mu=1, sigma=2),
        Squares(),
    ],
)
def test_any_other_distribution_is_drawn_from_as_scipy_would(given):
    found = domain(given)
    draws = np.array([found.quantile(share) for share in (np.arange(500) + 0.5) / 500])
    shares = np.searchsorted(draws, draws, side="right") / len(draws)
    assert np.abs(shares - given.cdf(draws)).max() < 0.03
    assert draws.dtype.kind == ("i" if hasattr(given, "pmf") and hasattr(given, "dist") else "f")


def test_a_tuner_with_a_model_searches_such_distributions():
    search = trialyard.Search({"x": stats.expon(scale=100), "n": stats.poisson(4)}, "TPE", "minimize", seed=0)
    for _ in range(60):
        trial = search.ask()
        assert trial.params["x"] > 0 and type(trial.params["n"]) is int
        search.tell(trial, abs(math.log(trial.params["x"] / 20)) + abs(trial.params["n"] - 6))
    assert search.best.value < 0.3


def test_branches_and_groups_are_written_like_a_space():
    space = {
        "model": [{"_name": "svm", "kernel": ["rbf", "poly"]}, {"kind": Model, "depth": range(1, 3)}],
        "data": {"size": (randint(1, 2), 5), "split": "train"},
    }
    search = trialyard.Search(space, "GridSearch", "minimize")
    asked = [trial.params for trial in search]
    assert [params["data"] for params in asked] == [{"size": (1, 5), "split": "train"}] * 4
    assert sorted((params["model"] for params in asked), key=repr) == [
        {"_name": "svm", "kernel": "poly"},
        {"_name": "svm", "kernel": "rbf"},
        {"kind": Model, "depth": 1},
        {"kind": Model, "depth": 2},
    ]


def test_a_distribution_may_be_an_option_beside_none():
    search = trialyard.Search({"depth": [None, randint(2, 4)]}, "GridSearch", "minimize", seed=np.int64(1))
    assert {trial.params["depth"] for trial in search} == {None, 2, 3}


def test_a_space_that_is_valid_in_a_file_keeps_its_meaning():
    rate = {"_type": "uniform", "_value": [0, 1]}
    space = {
        "net": {"_type": "choice", "_value": [{"_name": "mlp", "hidden": [64, 32], "betas": (0.9, 0.99)}]},
        "group": {"rate": rate, "milestones": [10, 20]},
        "rates": [rate, rate],
        "epochs": 3,
    }
    assert convert(space).space == space == convert(convert(space).space).space


def test_a_tuner_written_for_nni_gets_its_lists_as_they_are():
    converted = convert({"own": [1, 2], "x": uniform(0, 1)}, tuner={"className": "mine.Tuner"})
    assert converted.space == {"own": [1, 2], "x": {"_type": "uniform", "_value": [0, 1]}}


def test_objects_get_short_names_that_differ():
    options = [Model, Model(2), Model(2), Colour.RED, math.sqrt, lambda: 1, lambda: 2, object(), "sqrt"]
    options.append(functools.partial(round, ndigits=2))
    converted = convert({"x": options, "again": Model})
    assert converted.space["again"] == "Model"
    assert converted.space["x"]["_value"] == [
        *("Model", "Model(depth=2)#1", "Model(depth=2)#2", "Colour.RED", "sqrt#1", "lambda#1", "lambda#2"),
        *("object", "sqrt", "round(ndigits=2)"),
    ]


def test_a_search_takes_and_gives_the_objects_themselves():
    small, large = Model(1), Model(9)
    space = {"model": [small, large], "x": uniform(0, 1)}
    search = trialyard.Search(space, "Random", "maximize", starting_points={"model": large})
    trial = search.ask()
    search.tell(trial, 1)
    assert trial.params["model"] is search.best.params["model"] is search.trials[0].params["model"] is large
    assert trialyard.Search(space, "TPE", "maximize", warm_start=search.trials).ask().params["model"] in (small, large)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ((0.1, 1.0), r"^searchSpace.x: a pair .*trialyard.uniform\(0.1, 1.0\).* \[0.1, 1.0\]"),
        ((1, 8), r"trialyard.randint\(1, 9\)"),
        ((64, 64, 32), r"\[64, 64, 32\] for one .* \[\(64, 64, 32\)\]"),
        ((1e-5, 1, "log-uniform"), "ambiguous"),
        ([uniform(0, 1), uniform(1, 2)], "list of distributions"),
        ([{"hidden": [8, 4]}], r"x\[0\].hidden: a list inside an option"),
        ({"min": 0, "max": 1}, "seems to describe"),
        ({"type": "uniform", "value": [0, 1]}, "underscores"),
        ([], "nothing to choose"),
        (range(5, 1), "is empty"),
        (stats.uniform(1, -1), "only NaN"),
        (stats.beta, "cannot be drawn from"),
    ],
)
def test_what_is_ambiguous_or_empty_is_refused(written, message):
    with pytest.raises(trialyard.InputError, match=message):
        convert({"x": written})


def test_an_experiment_takes_these_forms_but_no_objects():
    config = {"trialCommand": "true", "objective": "loss", "search_space": {"x": [1, 2], "y": stats.expon()}}
    trialyard.Experiment(config)
    with pytest.raises(trialyard.InputError, match=r"x\[0\]: Model cannot be passed to a command"):
        trialyard.Experiment(config | {"search_space": {"x": [Model]}})


def test_the_manuals_example(capsys):
    exec(blocks(ROOT / "docs/search-space.md", "python")[0], {})
    assert "'epochs': 20" in capsys.readouterr().out


def test_neither_library_is_imported():
    code = "import sys, trialyard.spec.python_space as s; s.convert({'x': [len]}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"optuna", "scipy"} & set(loaded)
