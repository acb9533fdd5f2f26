"""A service's section laid over an experiment, and --set."""

import contextlib
import json

from hypothesis import example, given
from hypothesis import strategies as st

from tests.properties.drawing import DATA, ODD, TEXT, examples, soup
from trialyard.errors import InputError
from trialyard.spec import overrides
from trialyard.spec.load import load_data
from trialyard.spec.node import Node, fold
from trialyard.spec.patch import patch

BASE = {"trialCommand": "true", "searchSpace": {"x": {"_type": "uniform", "_value": [0, 1]}}}
PLAIN = ["maxTrialNumber", "experimentName", "objective", "trialConcurrency"]
LEAVES = st.integers() | st.booleans() | st.sampled_from(["a", "b"])


def spelt(name):
    snake = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)
    return st.sampled_from([name, name.upper(), snake, snake.replace("_", "-")])


def trees(leaves, depth=2):
    """The same key holds the same kind of thing in every tree, as in a real file."""
    keys = dict.fromkeys(["maxTrialNumber", "experimentName"], leaves)
    keys |= {name: trees(leaves, depth - 1) for name in ("blockA", "blockB") if depth}
    return st.fixed_dictionaries({}, optional=keys)


def respelt(tree, data):
    return {data.draw(spelt(k)): respelt(v, data) for k, v in tree.items()} if isinstance(tree, dict) else tree


def leaves(tree, path=()):
    if not isinstance(tree, dict):
        return {} if tree in (None, "") else {path: tree}
    return {key: value for name, part in tree.items() for key, value in leaves(part, (*path, fold(name))).items()}


@examples
@given(trees(LEAVES), trees(LEAVES | st.sampled_from([None, ""])), st.data())
def test_a_section_wins_where_it_says_something_in_any_spelling(experiment, section, data):
    under, over = Node.of(experiment), Node.of(respelt(section, data))
    merged = patch(under, over)
    assert leaves(merged.plain()) == leaves(experiment) | leaves(section)
    assert leaves(patch(merged, over).plain()) == leaves(merged.plain())
    assert under.plain() == experiment


MACHINES = st.lists(st.sampled_from("abc"), min_size=1, unique=True)


@examples
@given(MACHINES, MACHINES)
def test_a_password_never_moves_to_another_machine(own, given):
    def remote(machines):
        return Node.of({"trainingService": {"platform": "remote", "machineList": machines}})

    merged = patch(remote([{"host": h, "password": f"of {h}"} for h in own]), remote([{"host": h} for h in given]))
    machines = merged.plain()["trainingService"][0]["machineList"]
    assert [(m["host"], m.get("password")) for m in machines] == [(h, f"of {h}" if h in own else None) for h in given]


@examples
@given(trees(LEAVES), st.lists(trees(LEAVES), max_size=3), st.data())
def test_set_changes_only_its_key_and_the_last_one_wins(experiment, changes, data):
    root, expected = Node.of(respelt(experiment, data)), leaves(experiment)
    for change in changes:
        for path, value in leaves(change).items():
            root = overrides.apply(root, overrides.parse(f"{'.'.join(path)}={json.dumps(value)}"))
            expected[path] = value
    assert leaves(root.plain()) == expected


@examples
@given(TEXT, DATA)
@example("\U0001f600", None)
def test_a_value_written_as_json_arrives_whole(text, value):
    spec = load_data(
        BASE | {"tuner": "TPE"}, [f"env.A={json.dumps(f'<{text}>')}", f"tuner.classArgs.a={json.dumps([value])}"]
    ).spec
    stored = spec.to_store()
    assert (stored["env"]["A"], stored["tuner"]["classArgs"]["a"]) == (f"<{text}>", [value])


KEYS = [*PLAIN, "searchSpace", "x", "_value", "_type", "trainingService", "platform", "machineList", "host", "env"]
KEYS += ["tuner", "classArgs", "name", "assessor", "metrics", "regex", "launch", "constraints", "startingPoints"]
KEYS += ["maxTrialDuration", "gpuIndices", "searchSpaceFile", "trialCodeDirectory", "sharedStorage", "0", "1"]
VALUES = soup("local", "remote", "TPE", "1", "-1", "1e400", ".nan", "null", "[1, 2]", "{a: 1}", "x", "${env:A}")
SETTINGS = st.builds(
    lambda key, value: f"{'.'.join(key)}={value}",
    st.lists(st.sampled_from(KEYS) | st.sampled_from(KEYS + ODD), min_size=1, max_size=3),
    VALUES | DATA.map(json.dumps),
)


@examples
@given(st.lists(SETTINGS, min_size=1, max_size=2))
def test_any_setting_is_refused_or_gives_an_experiment_that_can_be_stored(settings):
    spec = None
    with contextlib.suppress(InputError):
        spec = load_data(BASE, settings).spec
    if spec:
        stored = json.loads(json.dumps(spec.to_store()))
        assert json.dumps(load_data(stored).spec.to_store()) == json.dumps(stored)
