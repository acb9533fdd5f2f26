"""Runs the function of a script that the trial's parameter names, and stores what that says the trial should have."""

import json
import os
import sys

import trialyard


def run(cases):
    expected = cases[trialyard.trial.params()["case"]]()
    assert "trialyard.errors" not in sys.modules, "The callbacks must need no more than what a worker is sent."
    with open(os.path.join(trialyard.trial.output_dir(), "expected.json"), "w") as file:
        json.dump(expected, file)
    print('trialyard: {"default": 1}')  # The cases have no metric in common that could be the objective.
