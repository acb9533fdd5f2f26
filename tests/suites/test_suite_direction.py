"""The `--set` that a suite's refusal of an objective advises can be pasted."""

import re

import pytest

TUNED = "command: 'echo {{x}}', maxTrialNumber: 2, searchSpace: {x: {_type: choice, _value: [1, 2]}}"


@pytest.mark.parametrize(
    ("defaults", "own", "path"),
    [
        ("", "objective: foo", "entries.tuned.objective.mode"),
        ("", "", "entries.tuned.objective.mode"),
        ("", "objective: [loss, foo]", "entries.tuned.objective.1.mode"),
        ("objective: foo", "", "objective.mode"),
    ],
)
def test_the_advice_works(yard, defaults, own, path):
    yard.file("s.yml", f"{defaults}\nentries: {{tuned: {{{TUNED}, {own}}}}}")
    refusal = yard.cli("suite", "plan", "s.yml", code=2).err
    assert re.findall(r"--set (\S+)\.", refusal) == [f"{path}=minimize"]
    yard.cli("suite", "plan", "s.yml", "--set", f"{path}=minimize")
