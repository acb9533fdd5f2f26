"""The search's options, through a whole run."""

from collections import Counter

import pytest

from tests.yard import ID, choice
from trialyard.store.writer import Writer

UNIT = {"_type": "uniform", "_value": [0, 1]}
HEAD = "import os\nfrom trialyard import trial\np = trial.params()\n"


def write(yard, script, **keys):
    yard.file("train.py", HEAD + script)
    yard.write(trialCommand="python train.py", **keys)


def test_the_default_tuner_homes_in_and_best_names_what_matters(yard):
    keys = {"searchSpace": {"x": UNIT, "idle": UNIT}, "objective": {"metric": "loss", "mode": "minimize"}}
    write(yard, "trial.report(loss=(p['x'] - 0.83) ** 2)", tuner=None, maxTrialNumber=30, seed=0, **keys)
    assert "Auto will minimize 'loss'" in yard.run().err
    best = yard.json("best", ID, "--json")
    assert best["params"]["x"] == pytest.approx(0.83, abs=0.01)
    assert best["importance"]["x"] > 0.8
    assert "Importance" in yard.cli("best", ID).out


def test_direction_is_the_experiments_even_for_random(yard):
    yard.write(searchSpace={"x": choice(2, 1, 3)}, tuner={"name": "Random", "classArgs": {"optimize_mode": "minimize"}})
    assert "default=1\n" in yard.run().out
    assert yard.json("list", "--json")[0]["best"]["value"] == 1


def test_several_objectives_give_a_front_and_constraints_narrow_it(yard):
    objective = [{"metric": "a", "mode": "maximize"}, {"metric": "b", "mode": "minimize"}]
    keys = {"objective": objective, "constraints": ["x != 5"], "metricConstraints": ["b < 4"]}
    write(
        yard, "trial.report(a=p['x'], b={2: 9}.get(p['x'], p['x']))", searchSpace={"x": choice(1, 2, 3, 4, 5)}, **keys
    )
    assert "Pareto front" in yard.run().out
    assert len(yard.trials()) == 4
    assert [trial["params"]["x"] for trial in yard.json("best", ID, "--json")["front"]] == [3, 1]


def test_repeats_are_ranked_by_their_mean(yard):
    script = "trial.report({1: [9, 0], 2: [5, 6]}[p['x']][int(os.environ['TRIALYARD_REPEAT'])])"
    write(yard, script, searchSpace={"x": choice(1, 2)}, repeats=2, trialConcurrency=2)
    yard.run()
    best = yard.json("best", ID, "--json")
    assert (best["params"], best["value"]) == ({"x": 2}, 5.5)


def test_a_starting_point_that_meets_the_target_ends_the_run(yard):
    yard.write(startingPoints=[{"x": 0.95}], objective={"mode": "maximize", "target": 0.9})
    assert "target" in yard.run().err
    assert [trial["value"] for trial in yard.trials()] == [0.95]


def test_a_warm_start_is_copied_in_and_outlives_its_source(yard):
    yard.write(searchSpace={"x": choice(1, 2, 3, 4)}, maxTrialNumber=2, tuner="TPE")
    yard.cli("run", "exp.yml", "--id", "earlier")
    known = {trial["value"] for trial in yard.trials("earlier")}
    assert "Did you mean 'earlier'" in yard.run("--set", "warmStart=earlyer", code=2).err
    assert "2 of its 2 results" in yard.run("--set", "warmStart=earlier", "--set", "maxTrialNumber=1").err
    yard.cli("delete", "earlier")
    yard.cli("resume", ID, "--set", "maxTrialNumber=2")
    assert {trial["value"] for trial in yard.trials()} == {1, 2, 3, 4} - known


def test_a_warm_start_from_another_script_begins_with_its_best_setting(yard):
    write(yard, "trial.report(accuracy=-abs(p['x'] - 2))", searchSpace={"x": choice(1, 2, 3)}, objective="accuracy")
    yard.cli("run", "exp.yml", "--id", "earlier")
    keys = {"objective": "loss", "warmStart": "earlier", "maxExperimentDuration": "1h", "tuner": None}
    write(yard, "trial.report(loss=p['x'])", searchSpace={"x": choice(1, 2, 3)}, **keys)
    assert "Its accuracy (maximize) stands for loss." in yard.run().err
    values = [trial["value"] for trial in yard.trials()]
    assert values[0] == 2 and sorted(values) == [1, 2, 3]


def test_the_warm_start_that_an_earlier_release_stored_still_counts(yard):
    yard.write(searchSpace={"x": choice(1, 2, 3)}, maxTrialNumber=1, tuner="GridSearch")
    yard.run()
    with Writer(yard.folder) as store:
        row = {"id": "old", "sequence": 0, "params": {"x": 2}, "metrics": {"default": 2.0}, "values": [2.0]}
        store.set_facts(earlier=[row], spec=store.fact("spec") | {"warmStart": ["deleted"]})
        store.commit()
    yard.cli("resume", ID, "--set", "maxTrialNumber=3")
    assert [trial["value"] for trial in yard.trials()] == [1, 3]


def test_hyperband_promotes_across_a_resume(yard):
    tuner = {"name": "Hyperband", "classArgs": {"R": 3, "eta": 3}}
    yard.write(tuner=tuner, trialCommand="python actor.py {{TRIAL_BUDGET}}", maxTrialNumber=2, trialConcurrency=1)
    yard.run()
    yard.cli("resume", ID, "--set", "maxTrialNumber=4")
    *rung, promoted = yard.trials()
    assert Counter(float(start["argv"][0]) for start in yard.starts()) == {1: 3, 3: 1}
    assert promoted["value"] == max(trial["value"] for trial in rung)


@pytest.mark.parametrize("platform", ["local", pytest.param("remote", marks=pytest.mark.ssh)])
def test_pbt_passes_checkpoints_on(yard, request, platform):
    if platform == "remote":
        yard.service = request.getfixturevalue("sshd")().service()
    script = """
load, save = p["load_checkpoint_dir"] + "/age", p["save_checkpoint_dir"]
age = int(open(load).read()) + 1 if os.path.exists(load) else 1
os.makedirs(save, exist_ok=True)
open(save + "/age", "w").write(str(age))
trial.report(default=p["x"], age=age)
"""
    write(
        yard, script, tuner={"name": "PBT", "classArgs": {"population_size": 3}}, maxTrialNumber=9, trialConcurrency=2
    )
    yard.run()
    assert [trial["metrics"]["age"] for trial in yard.trials()] == [1, 1, 1, 2, 2, 2, 3, 3, 3]


def test_pbt_is_refused_on_machines_that_share_no_folder(yard):
    yard.write(tuner="PBT", trainingService={"platform": "remote", "machineList": [{"host": "a"}, {"host": "b"}]})
    assert "add sharedStorage" in yard.run(code=2).err
