"""`{{args:argparse}}` and `{{args:hydra}}`, against the real parsers."""

import argparse
import math
import shlex

import click
import pytest
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import example, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from tests.spec.loading import in_empty_folder, load  # noqa: F401
from tests.spec.test_command import AWKWARD, SHOW, words
from trialyard.errors import InputError
from trialyard.manager.preflight import resolved
from trialyard.runner.preload.python_command import parse
from trialyard.spec.command import Command
from trialyard.spec.space import flatten

TEXTS = [*AWKWARD, "-", "--x", "-1", "-5e-05", "@file", "=", "=a", "-a b", "1", "null", "${x}", "a,b", "[1]", "a\\"]
SGD = {"optimizer": {"_name": "sgd", "momentum": 0.9}}


def argv(template, params):
    rendered = Command(f"python t.py {template}", {*params, *flatten(params)}).render(params)
    return shlex.split(rendered)[2:]


def by_argparse(arguments, option="--x", **kind):
    parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
    parser.add_argument(option, dest="x", **kind)
    return parser.parse_args(arguments).x


def by_click(arguments, option="--x", **kind):
    command = click.Command("t", params=[click.Option([option, "x"], **kind)], callback=lambda x: x)
    return command.main(arguments, standalone_mode=False)


@pytest.mark.parametrize("name", ["x", "-x", "-lr"])
def test_text_reaches_argparse_and_click_as_it_is(name):
    option = name if name.startswith("-") else f"--{name}"
    for text in TEXTS:
        arguments = argv("{{args:argparse}}", {name: text})
        assert by_argparse(arguments, option) == by_click(arguments, option) == text


@pytest.mark.parametrize("value", [[64, 64], [-1, -5e-05, 1e-05], [-1e22, 2], ["a b", "", "-"], ["-a"], ["@a"], []])
def test_a_list_is_several_words(value):
    kind = str if value and isinstance(value[0], str) else float
    arguments = argv("{{x:argparse}}", {"x": value})
    assert by_argparse(arguments, nargs="*", type=kind) == value
    if len(value) > 1:
        assert by_click(arguments, nargs=len(value), type=kind) == tuple(value)


@pytest.mark.parametrize("style", ["argparse", "hydra"])
def test_bash_and_preload_see_the_same_words(style):
    params = {f"p{index}": text for index, text in enumerate(TEXTS)} | {"off": None, "sizes": [1, -2, ""]}
    template = f"{{{{off:argparse}}}} {{{{args:{style}}}}}"
    _, forked = parse(Command(f"python t.py {template}", set(params)).render(params), {})
    assert forked == words(SHOW + template, params) == argv(template, params)


@pytest.mark.parametrize(
    ("template", "params", "expected"),
    [
        ("{{args:argparse}}", {"a_b": 1, "c-d": True, "e": False, "f": None}, "--a_b 1 --c-d"),
        ("{{args:argparse}}", SGD, "--optimizer sgd --momentum 0.9"),
        ("{{args:argparse}}", {"model": {"depth": 2}, "data.size": 3}, "--model.depth 2 --data.size 3"),
        ("{{optimizer.momentum:argparse}}", SGD, "--momentum 0.9"),
        ("-b {{batch}} {{args:argparse}}", {"batch": 8, "lr": 0.1}, "-b 8 --lr 0.1"),
        ("{{optimizer._name}} {{args:argparse}}", SGD, "sgd --momentum 0.9"),
        ("{{lr:argparse}} fit {{args:argparse}}", {"lr": 0.1, "lr2": 1}, "--lr 0.1 fit --lr2 1"),
        ("--net resnet{{depth}} {{args:argparse}}", {"depth": 18}, "--net resnet18"),
        ("--output_dir lr{{lr}} {{args:argparse}}", {"lr": 0.1}, "--output_dir lr0.1 --lr 0.1"),
        ("--log-every={{n}} {{args:argparse}}", {"n": 5}, "--log-every=5"),
        ("{{args:hydra}}", SGD, "optimizer=sgd optimizer.momentum=0.9"),
        ("{{args:hydra}}", {"a.b": 1e-05, "c": None, "d": False}, "a.b=1e-05 c=null d=false"),
        ("{{args:hydra}}", {"+a": {"b": 1}, "c": {"++d": 2}}, "+a.b=1 ++c.d=2"),
        ("{{args:hydra}}", {"db@x.y": {"_name": "sql", "port": 1}}, "db@x.y=sql x.y.port=1"),
        ("--lr 1 {{args:argparse}} && eval --lr 2", {"lr": 0.1}, "--lr 1 --lr 0.1 && eval --lr 2"),
        ("{{lr}} {{args}}", {"lr": 0.1}, "0.1 --lr=0.1"),
    ],
)
def test_what_each_form_gives(template, params, expected):
    assert argv(template, params) == expected.split()


KEYS = st.sampled_from(["a", "b-c", "d.e", "f/g"]) | st.integers(-2, 2)
PIECES = st.sampled_from([*"\\\"'${}[],:= \n#?é", "${a}", "null", "True", "1", "1e5", "inf", "1_0", "a(b)"])
TEXT = (st.lists(PIECES, max_size=6).map("".join) | st.text()).filter(lambda text: text != "???" and "\0" not in text)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=4)


@settings(max_examples=150, deadline=None)
@given(st.lists(VALUES, max_size=3) | SCALARS)
@example(TEXTS)
@example([math.inf, -math.inf, math.nan, 1e-05, 1e22, -0.0, "\\${a}", "\\\\${", '\\"', "????"])
def test_hydra_reads_back_any_value(value):
    (word,) = argv("{{args:hydra}}", {"x": value})
    override = OverridesParser.create().parse_override(word)
    assert not override.is_sweep_override()
    config = OmegaConf.create({"x": override.value()})
    assert repr(OmegaConf.to_container(config, resolve=True, throw_on_missing=True)["x"]) == repr(value)


def test_hydra_composes_groups_and_their_parameters(tmp_path):
    files = {
        "main": "defaults: [{optimizer: adam}, {model/arch: small}, _self_]\nweights: null\nsizes: [1, 2]",
        "optimizer/adam": "eps: 1",
        "optimizer/sgd": "momentum: 0",
        "model/arch/small": "depth: 1",
        "model/arch/18": "depth: 18\nwidth: 1",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.yaml").write_text(text)
    params = SGD | {"model/arch": {"_name": "18", "width": 4, "+drop": 0.5}, "weights": {0: 1, 1: 5}, "sizes.1": 3}
    with initialize_config_dir(str(tmp_path), version_base=None):
        config = compose("main", argv("{{args:hydra}}", params))
    assert OmegaConf.to_container(config) == {
        "optimizer": {"momentum": 0.9},
        "model": {"arch": {"depth": 18, "width": 4, "drop": 0.5}},
        "weights": {0: 1, 1: 5},
        "sizes": [1, 3],
    }


def choice(*options):
    return f"{{_type: choice, _value: [{', '.join(options)}]}}"


@pytest.mark.parametrize(
    ("placeholder", "space", "message"),
    [
        ("{{args:argparse}}", f"x: {choice('a', '[a, -b]')}", "argparse would not read '-b' as a value"),
        ("{{args:argparse}}", f"x: {choice('a', '[a, ' + repr('@b') + ']')}", "would not read '@b'"),
        ("{{args:argparse}}", f"x: {choice('a', '--')}", "argparse drops the text '--'"),
        ("{{args:argparse}}", f"x: {choice('a', '[[1], [2]]')}", "only numbers and text"),
        ("{{args:argparse}}", f"x y: {choice('1')}", "is not the name of an option"),
        (
            "{{args:argparse}}",
            f"a: {choice('p', '{_name: q, lr: 1}')}, b: {choice('p', '{_name: q, lr: 2}')}",
            "'a.lr' and 'b.lr' would both be given as --lr",
        ),
        ("{{args:hydra}}", f"x: {choice('a', repr('???'))}", "means that the value is missing"),
        ("{{args:hydra}}", f"x=: {choice('a')}", "Hydra does not take 'x=' as a key"),
        ("{{args:hydra}}", f"x: {choice('[{' + repr('1') + ': 2}]')}", "as the key of a dict"),
        ("{{args:argparse}} --x=1", f"x: {choice('2')}", "the --x that is written in the command would win"),
        ("--x {{args:argparse}}", f"x: {choice('true', 'false')}", "would win"),
        ("{{args:hydra}} x=1", f"x: {choice('2')}", "would win"),
        ("{{args:argprase}}", f"x: {choice('a')}", "Did you mean 'argparse'?"),
        ("{{xx:hydra}}", f"x: {choice('a')}", "Did you mean 'x'?"),
        ("--x={{x:argparse}}", f"x: {choice('a')}", "Put a space on each side"),
        ("'{{args:hydra}}'", f"x: {choice('a')}", "quoting cannot protect"),
    ],
)
def test_what_would_not_arrive_is_refused_before_the_start(placeholder, space, message):
    with pytest.raises(InputError) as caught:
        resolved(load(f"trialCommand: run {placeholder}\nobjective: loss\nsearchSpace: {{{space}}}", base=""))
    assert str(caught.value).startswith("exp.yml:1: trialCommand: ")
    assert message in str(caught.value)


@pytest.mark.parametrize("point", ["{a.lr: 2, o: sgd, o.m: 4}", "{_name: mine, a: {lr: 2}, o._name: sgd, o.m: 4}"])
def test_names_with_dots_in_starting_points_and_constraints(point):
    sgd = f"{{_name: sgd, m: {choice('3', '4')}}}"
    base = f"searchSpace: {{a.lr: {choice('1', '2')}, o: {choice('adam', sgd)}}}\ntrialCommand: run\nobjective: loss"
    spec = resolved(load(f"startingPoints: [{point}]", base=base)).spec
    params = spec.space.params(spec.space.complete(spec.starting_points[0], ()))
    assert params == {"a.lr": 2, "o": {"_name": "sgd", "m": 4}}
    with pytest.raises(InputError, match="it breaks the constraint"):
        resolved(load(f"startingPoints: [{point}]\nconstraints: [a.lr * o.m < 8]", base=base))


def test_branches_of_one_choice_may_share_a_name():
    space = f"searchSpace: {{a: {choice('{_name: p, lr: 1}', '{_name: q, b: {_name: r, lr: 2}}')}}}"
    loaded = resolved(load("trialCommand: run {{args:argparse}}\nobjective: loss", base=space))
    given = [argv("{{args:argparse}}", params) for params in loaded.spec.space.examples()]
    assert ["--a", "q", "--b", "r", "--lr", "2"] in given
