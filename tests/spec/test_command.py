import subprocess
from pathlib import Path
from typing import Any

import pytest

from tests.spec.loading import SPACE, in_empty_folder, load  # noqa: F401
from trialyard.errors import InputError
from trialyard.manager.preflight import resolved
from trialyard.manager.trials.placeholders import commands
from trialyard.spec.command import Command

SHOW = r"printf '%s\0' "
AWKWARD = [
    *("", " ", "a b", "it's", '"', "\\", "a\nb", "*", "~", "-n", "é 実", "{a,b}", "{{x}}", "#", "!!", "a=b"),
    *("$HOME", "$(touch ran)", "`touch ran`", "; touch ran", "' ; touch ran ; '", "> ran"),
]


def words(template: str, params: dict[str, Any], names: tuple[str, ...] = ()) -> list[str]:
    command = Command(template, {*params, *names}).render(params)
    return subprocess.check_output(["bash", "-c", command]).decode().split("\0")[:-1]


@pytest.mark.parametrize("value", AWKWARD)
def test_a_value_is_one_word_of_text(value: str) -> None:
    found = words(SHOW + '{{x}} --x={{ x }} {{args}} "it\'s"{{x}}', {"x": value})
    assert found == [value, f"--x={value}", f"--x={value}", f"it's{value}"]
    assert not Path("ran").exists()


def test_other_values_are_json() -> None:
    params = {"a": 1e-5, "b": True, "c": None, "d": [1, "x"], "e": {"f": 2}}
    assert words(SHOW + "{{a}} {{b}} {{c}} {{d}} {{e}}", params) == [*("1e-05", "true", "null", '[1, "x"]', '{"f": 2}')]


def test_nested_names_use_dots_and_are_null_in_another_branch() -> None:
    params = {"opt": {"_name": "sgd", "m": 0.5}}
    found = words(SHOW + "{{opt.m}} {{opt.beta}} {{args}}", params, ("opt.m", "opt.beta"))
    assert found == ["0.5", "null", "--opt._name=sgd", "--opt.m=0.5"]


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("A=a; " + SHOW + "$A{{x}}", "b", "ab"),
        (SHOW + "{{x}}>out; cat out", 2, "2"),
        (SHOW + "{{{x}}}", "a,b", "{a,b}"),
        ("# don't\n" + SHOW + "{{x}}", "a b", "a b"),
        (": <<END\nit's\nEND\n" + SHOW + "{{x}}", "a b", "a b"),
        ("n=1; : $((n<<n)); (" + SHOW + "{{x}})", "a b", "a b"),
        (SHOW + "'{{.Names}}'", 1, "{{.Names}}"),
    ],
)
def test_beside_other_shell_syntax(template: str, value: object, expected: str) -> None:
    assert words(template, {"x": value}) == [expected]


@pytest.mark.parametrize(
    "template",
    ["a '{{x}}'", 'a "{{x}}"', "a `b {{x}}`", "a $'{{x}}'", "a ${{x}}", "a $(({{x}}))", "a <<E\n{{x}}\nE"],
)
def test_refused_where_quoting_cannot_protect_it(template: str) -> None:
    with pytest.raises(InputError, match="quoting cannot protect"):
        Command(template, {"x"})


def test_placeholders_are_checked_before_a_run() -> None:
    with pytest.raises(InputError) as caught:
        resolved(load("trialCommand: run {{xx}}\nobjective: loss", base=SPACE))
    assert str(caught.value) == "exp.yml:1: trialCommand: {{xx}} is not in the search space. Did you mean 'x'?"


@pytest.mark.parametrize("command", ["run --x {x}", "run model.x={x} && done"])
def test_single_braces_are_refused(command: str) -> None:
    with pytest.raises(InputError, match=r"exp.yml:1: trialCommand: \{x\} would reach .* write \{\{x\}\}"):
        resolved(load(f"trialCommand: {command}\nobjective: loss", base=SPACE))


@pytest.mark.parametrize("words", ["'a {x} b'", "${x}", "runs/{x}", "{y}", "{x} {{x}}", "{x} {{args:argparse}}"])
def test_single_braces_that_may_be_meant_are_left_alone(words: str) -> None:
    resolved(load(f"trialCommand: run {words}\nobjective: loss", base=SPACE))


def test_a_name_that_the_tuner_adds_is_a_placeholder_too() -> None:
    loaded = resolved(load("trialCommand: run {{TRIAL_BUDGET}}\ntuner: Hyperband", base=SPACE))
    assert commands(loaded.spec)["local"][0].render({"x": 0.5, "TRIAL_BUDGET": 9}) == "run 9"
