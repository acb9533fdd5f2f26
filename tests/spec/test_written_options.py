"""Options keep their type and identity, from the space to the command line."""

import argparse
import json
import shlex

import numpy as np
import pytest

from tests.spec.loading import in_empty_folder, load, refusal  # noqa: F401
from tests.yard import choice
from trialyard import Search
from trialyard.cli import text
from trialyard.errors import InputError
from trialyard.spec.command import Command, as_typed
from trialyard.spec.load import load_changed, load_data, load_stored
from trialyard.spec.space import Space

ALIKE = [1, 1.0, True, "1", 0, 0.0, False, None, "null", (1, 2), [1, 2], [1.0, 2], {0: (1,)}, {"0": [1]}, {False: [1]}]


@pytest.mark.parametrize("tuner", ["Random", "GridSearch", "TPE", "Auto"])
def test_search_gives_each_option_once_as_it_was_written(tuner):
    search = Search({"x": choice(*ALIKE)}, tuner, "minimize", seed=0)
    for trial in search:
        search.tell(trial, float(repr(trial.params["x"]) != "1.0"))
    assert sorted(repr(trial.params["x"]) for trial in search.trials) == sorted(map(repr, ALIKE))
    assert repr(search.best.params) == "{'x': 1.0}"


def test_the_stored_space_is_json_and_comes_back_as_written():
    space = {"x": choice(*ALIKE), "pair": ({"_type": "uniform", "_value": [0, 1]}, 2), "lr": choice(np.float64(0.5))}
    config = {"trialCommand": "true", "searchSpace": space, "startingPoints": [{"x": (1, 2)}]}
    stored = json.loads(json.dumps(load_data(config).spec.to_store()))
    for spec in (load_stored(stored), load_changed(stored, ["maxTrialNumber=3"]).spec):
        assert repr(spec.search_space) == repr(space | {"lr": choice(0.5)})
        assert spec.starting_points == [{"x": (1, 2)}]


def test_a_tuple_of_bounds_or_options_is_stored_as_a_list():
    spec = load_data({"trialCommand": "true", "searchSpace": {"x": {"_type": "uniform", "_value": (0, 1)}}}).spec
    assert spec.to_store()["searchSpace"]["x"]["_value"] == [0, 1]


def test_yaml_keys_are_true_false_and_null_unless_quoted():
    written = "searchSpace: {w: {_type: choice, _value: [{true: 1, False: 2, null: 3, no: 4}, {'true': 1, ~: 2}]}}"
    options = load(written, base="trialCommand: x").spec.search_space["w"]["_value"]
    assert repr(options) == repr([{True: 1, False: 2, None: 3, "no": 4}, {"true": 1, None: 2}])


def test_yaml_keys_are_numbers_unless_quoted():
    written = "searchSpace: {w: {_type: choice, _value: [&a {0: 1, 0.5: 2, '2': 3, on: 4}, {<<: *a, -1: 5}]}}"
    options = load(written, "searchSpace.w._value.0.0=9", base="trialCommand: x").spec.search_space["w"]["_value"]
    assert options == [{0: 9, 0.5: 2, "2": 3, "on": 4}, {0: 1, 0.5: 2, "2": 3, "on": 4, -1: 5}]
    twice = "searchSpace: {w: {_type: choice, _value: [{3.1: a, 3.10: b}]}}"
    assert "put them in quotes" in refusal(twice, base="trialCommand: x")


@pytest.mark.parametrize("option", [{1: "a", "1": "b"}, {(1, 2): 3}])
def test_keys_that_json_cannot_hold_are_refused(option):
    with pytest.raises(InputError, match="key"):
        Search({"x": choice(option)}, "Random")
    with pytest.raises(InputError, match="key"):
        load_data({"trialCommand": "true", "searchSpace": {"x": choice(option)}})


def test_what_has_been_through_json_finds_its_option():
    space = Space({"a": choice(2.0, 3.0), "b": choice((1, 2), (3, 4)), "c": choice({0: 1}, {0: 5})})
    given = {"a": 3, "b": [3, 4], "c": {"0": 5}}
    assert repr(space.params(space.complete(given, ()))) == "{'a': 3.0, 'b': (3, 4), 'c': {0: 5}}"


def test_constraints_and_placeholders_reach_into_them():
    space = {"shape": choice((1, 2), (3, 4)), "w": choice({0: 1}, {0: 5})}
    [trial] = Search(space, "GridSearch", constraints=["shape == [3, 4]", "w.0 > 1"])
    assert Command("{{w.0}} {{shape}}", Space(space).names()).render(trial.params) == "5 '[3, 4]'"


def test_text_that_looks_like_another_value_is_shown_in_quotes():
    assert list(map(as_typed, [1, "1", None, "null", "adam"])) == ["1", '"1"', "null", '"null"', "adam"]
    assert text.parameters({"a": 1, "b": 1.0, "c": "1", "d": 1 / 3}) == 'a=1 b=1.0 c="1" d=0.333333'


@pytest.mark.parametrize("number", [-1e-7, -1.2345678901234567e-30, -3e22, -5e-324, -0.25, -7])
@pytest.mark.parametrize("template", ["--x {{x}}", "--x={{x}}", "{{args}}", "--x {{a.b}}", "--x -{{size}}"])
def test_a_negative_number_survives_argparse(template, number):
    parser = argparse.ArgumentParser()
    parser.add_argument("--x", type=type(number))
    values = {"a": {"b": number}, "size": -number}
    line = Command(template, {"x", "a.b", "size"}).render({"x": number}, values)
    assert parser.parse_args(shlex.split(line)).x == number
