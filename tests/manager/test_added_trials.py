"""A trial that the user adds has to meet the constraints."""

from tests.yard import ID, choice


def test_add_checks_constraints_as_it_checks_ranges(yard):
    space = {"a": choice(1, 2, 3), "b": {"_type": "uniform", "_value": [0, 4]}}
    command = """echo 'trialyard: {"default": 1}'"""
    yard.write(trialCommand=command, searchSpace=space, constraints=["a > b"], maxTrialNumber=1)
    yard.run()
    yard.cli("update", ID, "--set", "maxTrialNumber=9")
    for params in ("{a: 1, b: 3}", "{a: 2}"):  # the second breaks it with the median of b
        assert "break the constraint 'a > b'" in yard.cli("add", ID, params, code=2).err
    yard.cli("add", ID, "{a: 3}")
    yard.cli("add", ID, "{a: 1, b: 3}", "--anywhere")
    assert [trial["params"] for trial in yard.trials()[1:]] == [{"a": 3, "b": 2}, {"a": 1, "b": 3}]
