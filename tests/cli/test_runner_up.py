"""A better setting that the budget cut short is named, with the command that settles it."""

import shlex

from tests.search.harness import spec_of, unit_cube
from tests.yard import ID, choice
from trialyard.search.source import resolve


def test_run_and_best_give_the_command_that_completes_it(yard):
    yard.write(
        trialCommand="""printf 'trialyard: {"loss": %s}\\n' {{x}}""",
        searchSpace={"x": choice(7, 8, 1)},
        tuner={"name": "GridSearch"},
        objective="loss",
        repeats=2,
        maxTrialNumber=5,
    )
    advice = yard.run().out.partition("\n\nTo run trial")[0].splitlines()[-1]
    assert advice.startswith("Trial 4 (x=1) has a mean of 1 (1 of 2 repeats)")
    assert advice in yard.cli("best", ID).out
    command = shlex.split(advice.partition("trialyard ")[2])
    assert command == ["resume", ID, "--set", "maxTrialNumber=6"]
    assert "\n  x: 1\n\nTo run trial" in yard.cli(*command).out


def test_a_budget_that_cuts_a_setting_short_gets_a_notice():
    (notice,) = resolve(spec_of(unit_cube(1), repeats=4, maxTrialNumber=10))[1]
    assert "only 2 of its 4 repeats. Make it 8 or 12." in notice
    assert resolve(spec_of(unit_cube(1), repeats=4, maxTrialNumber=12))[1] == []
