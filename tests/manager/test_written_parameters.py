"""A Python trial gets its parameters as they were written, also after a resume and in a replay."""

import ast
import json

import trialyard
from tests.yard import ID, choice

SCRIPT = """
import os, nni
from trialyard import trial
assert repr(nni.get_next_parameter()) == repr(trial.params())
with open(os.environ["SEEN"], "a") as file:
    print((trial.params(), os.environ["TRIALYARD_PARAMS"]), file=file)
trial.report(1)
"""


def test_tune_and_its_resume(yard):
    options = [1, 1.0, True, "1", (1, 2), [1, 2], {0: (1,)}, {"0": [1]}]
    names = list(map(repr, options))

    def place(params):
        return -names.index(repr(params["x"]))

    trialyard.tune(place, {"x": choice(*options)}, trials=5, tuner="GridSearch", id=ID)
    result = trialyard.Experiment.open(ID).resume(["maxTrialNumber=20"])
    assert [repr(trial.params["x"]) for trial in result.trials] == names
    assert [trial.value for trial in result.trials] == [-n for n in range(len(options))]
    assert repr(yard.trials()[6]["params"]) == "{'x': {'0': [1]}}"


def test_a_file_with_add_resume_and_replay(yard):
    yard.file("train.py", SCRIPT)
    seen = yard.root / "seen"
    space = {"w": choice({0: 1, 1: 5}, {0: 2, 1.5: 5})}
    yard.write(trialCommand="python train.py", searchSpace=space, tuner="GridSearch", env={"SEEN": str(seen)})
    yard.run("--set", "maxTrialNumber=1")
    yard.cli("update", ID, "--set", "maxTrialNumber=5")
    yard.cli("add", ID, "{w: {7: 7}}", "--anywhere")
    yard.cli("resume", ID)
    yard.cli("run", "exp.yml", "--id", "again", "--replay", ID)
    lines = list(map(ast.literal_eval, seen.read_text().splitlines()))
    assert [params["w"] for params, _ in lines] == [{0: 1, 1: 5}, {7: 7}, {0: 2, 1.5: 5}] * 2
    assert json.loads(lines[0][1]) == {"w": {"0": 1, "1": 5}}


def test_a_new_metric_on_resume_does_not_inherit_the_direction(yard):
    command = """echo 'trialyard: {"acc": '{{x}}', "loss": '{{x}}', "gain": 1}'"""
    yard.write(trialCommand=command, searchSpace={"x": choice(1, 2)}, objective="acc")
    assert "x: 2" in yard.run().out
    assert "--set objective.mode=" in yard.cli("resume", ID, "--set", "objective.metric=gain", code=2).err
    assert "x: 1" in yard.cli("resume", ID, "--set", "objective.metric=loss").out
