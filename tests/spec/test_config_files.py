"""The copies that `{{config:FILE}}` gives, as the real loaders read them."""

import copy
import json
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from ruamel.yaml import YAML

from tests.spec.loading import SPACE, in_empty_folder, load, write  # noqa: F401
from tests.spec.test_arguments import TEXTS, choice
from trialyard.errors import InputError
from trialyard.manager.preflight import resolved
from trialyard.spec.command import Command
from trialyard.spec.configs.config_file import ConfigFile

YAML_FILE = """\
# A comment, with é and 😀.
base: &base
  lr: &lr 0.1   # shared
  sizes: &sizes
  - 1
  - {deep: [2, 3]}
  as_text: 1e-05
  empty:
  odd: a, b
  day: 2024-01-02 03:04:05
more: &more {lr: 5, flag: on, inner: *sizes}
train:
  <<: [*base, *more]
  peak: *lr
  note: |
    two
    lines

  own: !!float 1
same: *base
list:
  - a: 1
    b: 'it''s'
  -
  - [k: v]
last: "x"
"""
JSON_FILE = '{\n\t"a":1e-5, "b": {"c": [1, {"d": "é\\"}"}], "e": null},\n\t"f": [], "g": NaN, "g": -0.0\n}\n'
TOML_FILE = """\
title = "a # b"  # a comment
when = 1979-05-27 07:32:00Z
a.b = 'x]'
"q=r" = [1, [2, 3], # more
  {x = 1, y.z = "}"},
]
text = \"\"\"
[not.a.table]
k = \\\"\"\"\"\"\"

[ model . "in]ner" ]
rate=+1_000.5e-1
raw = '''it's''''

[[stage]]
n = 0x1f
[stage.more]
on = true
[[stage]]
n = -inf
"""
FILES = {"a.yaml": YAML_FILE, "a.json": JSON_FILE, "a.toml": TOML_FILE}
LOADERS = {"a.yaml": yaml.safe_load, "a.json": json.loads, "a.toml": tomllib.loads}


def filled(text, params, name="a.yaml"):
    return ConfigFile(name, text.encode()).text_with(params)


def places(data, path=()):
    for key, item in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield (*path, key)
        yield from places(item, (*path, key))


def with_value(data, path, value):
    """Copies each container on the way, so that what an alias shares stays as it is."""
    if not path:
        return value
    changed = copy.copy(data)
    changed[path[0]] = with_value(data[path[0]], path[1:], value)
    return changed


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("name", FILES)
def test_any_one_value_changes_and_nothing_else(name, line_end):
    text = FILES[name].replace("\n", line_end)
    config, original = ConfigFile(name, text.encode()), LOADERS[name](text)
    tables = {"a", "model", "model.in]ner", "stage", "stage.0", "stage.0.more", "stage.1", "q=r.2.y"}
    for path in places(original):
        dotted = ".".join(map(str, path))
        if name != "a.toml" or dotted not in tables:
            changed = LOADERS[name](config.text_with({dotted: [1e-05]}))
            assert repr(changed) == repr(with_value(original, path, [1e-05])), dotted


def test_comments_tags_and_layout_stay():
    text = "# @package _global_\nnet: !new:models.Net\n  size: !!python/tuple [1, 2]  # w, h\n  lr: !ref <x>\nb: 010\n"
    expected = text.replace("[1, 2]", "[3, 4]").replace("!ref <x>", "1.0e-05")
    assert filled(text, {"net.size": (3, 4), "net": {"lr": 1e-05}}) == expected
    commented = '{"a": 1, // one\n "b": [2,], /* two */}'
    assert filled(commented, {"b.0": 3}, "a.json") == commented.replace("2", "3")


def test_keys_that_share_an_anchor_can_each_be_a_parameter():
    data = yaml.safe_load(filled(YAML_FILE, {"base.lr": 1, "train.lr": 2, "train.peak": 3, "train.inner.1.deep.0": 4}))
    assert [data["base"]["lr"], data["train"]["lr"], data["train"]["peak"], data["same"]["lr"]] == [1, 2, 3, 0.1]
    assert [data["train"][key][1]["deep"][0] for key in ("inner", "sizes")] == [4, 2]


@settings(max_examples=40, deadline=None)
@given(st.lists(st.text() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans(), max_size=6))
def test_every_loader_reads_a_value_back(values):
    value = [*values, {"key": values}, "no", "1:30", "0o7", "2024-01-02", "\x7f\x85\u2028", 1e22]
    texts = {"a.yaml": "x: 0\n", "a.json": '{"x": 0}', "a.toml": "x = 0"}
    for name, text in texts.items():
        assert repr(LOADERS[name](filled(text, {"x": value}, name))) == repr({"x": value})


def test_other_yaml_loaders_agree():
    texts = [text for text in TEXTS if "${" not in text]
    params = {"x": [1e-05, -1e22, None, *texts], "y": {0: 1.5, "on": True}}
    text = filled("x: 0\ny: null\n", params)
    assert YAML(typ="safe").load(text) == OmegaConf.to_container(OmegaConf.create(text)) == params
    assert yaml.safe_load(filled('{"x": 0}', {"x": 1e-05}, "a.json")) == {"x": 1e-05}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_encoding_stays(encoding):
    config = ConfigFile("a.yaml", "é: 1\nx: 2\n".encode(encoding))
    assert config.text_with({"x": 3}).encode(config.encoding) == "é: 1\nx: 3\n".encode(encoding)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{opt: adam, momentum: 0, eps: 1}", '{opt: "sgd", momentum: 0.9, eps: 1}'),
        ("{opt: {name: adam, momentum: 0}}", '{opt: {name: "sgd", momentum: 0.9}}'),
        ("{opt: {name: a, _name: b, momentum: 0}}", '{opt: {name: a, _name: "sgd", momentum: 0.9}}'),
    ],
)
def test_a_nested_choice(text, expected):
    assert filled(text, {"opt": {"_name": "sgd", "momentum": 0.9}}) == expected


def test_what_the_file_lacks_may_go_by_another_placeholder():
    params = {"lr": 0.1, "seed": 1, "config": "big"}
    command = Command("t --cfg={{config:a.yaml}} {{config:argparse}} {{args:argparse}}", set(params))
    command.read_configs(lambda name: ConfigFile(name, b"lr: 1"))
    command.check(params)
    assert command.filled(params, None, {"a.yaml": "COPY"}) == "t --cfg=COPY --config big --seed 1"


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("name", "text", "space", "message"),
    [
        ("a.yaml", "train: {rate: 1}", "train.rte: 1", "a.yaml has no 'train.rte'. Did you mean 'train.rate'?"),
        ("a.yaml", "train: {lr: 1}", "lr: 1", "Did you mean 'train.lr'?"),
        ("a.yaml", "x: [1]", "x.1: 1", "has no 'x.1'"),
        ("a.yaml", "x: a", f"x: {choice('a', '{_name: b, eps: 1}')}", "has no 'eps'"),
        ("a.yaml", "x: {kind: a}", f"x: {choice('{_name: b}')}", "after the key that holds the choice"),
        ("a.yaml", "", "x: 1", "has no 'x'. Add it to the file"),
        ("a.yaml", "x: {y: 1}\nx.y: 2", "x.y: 1", "has 'x.y' twice"),
        ("a.yaml", "x: [1]", "x: 1, x.0: 1", "would both set x"),
        ("a.yaml", "x: 1\n y: 2", "x: 1", "a.yaml:2: not valid YAML"),
        ("a.yaml", "x: 1\n---\nx: 2", "x: 1", "several YAML documents"),
        ("a.yaml", "x: &x [*x]", "x: 1", "*x does not refer"),
        ("a.yaml", BOMB, "a0: 1", "over 500,000 values"),
        ("a.json", '{"x": 1\n"y": 2}', "x: 1", "a.json:2: not valid JSON"),
        ("a.json", "[" * 5000, "x: 1", "nested too deeply"),
        ("a.toml", "x = ", "x: 1", "not valid TOML"),
        ("a.toml", "x = 1", f"x: {choice('1', 'null')}", "TOML has no null"),
        ("a.toml", "[x]\ny = 1", "x: 1", "it is a table there"),
        ("a.ini", "x = 1", "x: 1", "has to end in one of"),
        ("{{x}}.yaml", "x: 1", "x: 1", "has to be the same for all trials"),
        ("conf.yaml", None, "x: 1", "cannot read conf.yaml: No such file or directory. Did you mean 'confs.yaml'?"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refused_before_the_start(name, text, space, message):
    write("confs.yaml" if text is None else name, text or "")
    with pytest.raises(InputError) as caught:
        resolved(load(f"trialCommand: run {{{{config:{name}}}}}\nobjective: loss", base=f"searchSpace: {{{space}}}"))
    assert str(caught.value).startswith("exp.yml:1: trialCommand: ")
    assert message in str(caught.value)


def test_a_secret_is_copied_only_where_the_code_would_go_too(monkeypatch):
    def check(service="local"):
        text = f"trialCommand: run {{{{config:conf/a.yaml}}}}\nobjective: loss\ntrainingService: {service}"
        resolved(load(text, base=SPACE))

    remote = "{platform: remote, machineList: [{host: h}]}"
    write("conf/a.yaml", "x: 1\npad_token: <pad>\nhf_token: ${oc.env:HF}\ndb: {password: tiger-Lily-93x}")
    check(remote)
    write(".gitignore", "conf/")
    check()
    with pytest.raises(InputError, match=r"holds a secret \('password'\) and is not part of the code") as caught:
        check(remote)
    assert "tiger" not in str(caught.value)
    monkeypatch.setenv("DB_PASSWORD", "tiger-Lily-93x")
    with pytest.raises(InputError, match="holds a secret, so it is not copied"):
        check()
    Path(".trialyardignore").write_text("!conf/a.yaml")
    check(remote)
