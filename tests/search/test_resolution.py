import subprocess
import sys

import pytest

from tests.search.harness import of
from trialyard.errors import InputError
from trialyard.search.source import added_parameters, resolve
from trialyard.spec.search import SearchSpec

SPACE = {"x": of("uniform", 0, 1), "opt": of("choice", {"_name": "a"}, {"_name": "b", "m": of("randint", 0, 5)})}


def algorithm(name, **args):
    return {"name": name, "classArgs": args}


def resolved(**fields):
    return resolve(SearchSpec.model_validate({"searchSpace": SPACE, "objective": [{"mode": "minimize"}]} | fields))


def test_spelling_is_forgiven_and_the_result_is_stable():
    args = {"OptimizeMode": "MAXIMIZE", "seed": "7", "tpeArgs": {"nStartupJobs": "5", "gamma": None}}
    spec, _ = resolved(objective=[], tuner=algorithm("tpe", **args), assessor=algorithm("MEDIAN_STOP", startStep="2"))
    clean = {"optimize_mode": "maximize", "seed": 7, "tpe_args": {"n_startup_jobs": 5}}
    assert spec.tuner.to_json() == algorithm("TPE", **clean)
    assert spec.assessor.to_json() == algorithm("Medianstop", start_step=2)
    assert spec.seed == 7
    assert resolve(SearchSpec.model_validate(spec.to_json())) == (spec, [])


def test_a_drawn_seed_is_kept():
    spec, _ = resolved()
    assert spec.seed is not None and resolve(spec)[0].seed == spec.seed


@pytest.mark.parametrize("name", ["Metis", "MetisTuner", "smac", "DNGOTuner"])
def test_auto_stands_in_with_a_notice(name):
    spec, notices = resolved(objective=[], tuner=algorithm(name, optimize_mode="minimize", sample_size=3))
    assert (spec.tuner.name, spec.objective[0].mode) == ("Auto", "minimize")
    assert notices == [f"{name} runs as Auto, which does not use sample_size."]


@pytest.mark.parametrize(
    "block",
    [
        algorithm("GPTuner", utility="UCB", kappa=5, xi=0, nu=2.5, alpha="1e-6", cold_start_num=10),
        algorithm("GP", selection_num_warm_up=100000, selection_num_starting_points=250),
        algorithm("TPE", tpe_args={"constant_liar_type": None, "linear_forgetting": 25, "prior_weight": 1}),
        algorithm("Anneal", parallel_optimize=False, constant_liar_type="mean"),
        algorithm("PBTTuner", all_checkpoint_dir="/c", factor=0.2, resample_probability=0.25, fraction=0.2),
        algorithm("GP", nu=float("inf")),
        algorithm("PBT", factor=1.2, fraction=0.6),
        algorithm("BOHB", min_points_in_model=0, min_bandwidth=0.0),
        algorithm("Hyperband", R=60, eta=3, exec_mode="serial"),
        algorithm("BOHB", min_budget=1, max_budget=27, top_n_percent=15, num_samples=64, min_bandwidth=0.001),
    ],
)
def test_nnis_class_args_are_kept(block):
    spec, notices = resolved(tuner=block)
    assert (spec.tuner.class_args.keys(), notices) == (block["classArgs"].keys(), [])


def test_a_scheduler_adds_parameters_and_drops_the_assessor():
    spec, notices = resolved(tuner=algorithm("hyperband"), assessor=algorithm("Medianstop"))
    assert added_parameters(spec) == {"TRIAL_BUDGET"}
    assert spec.assessor is None and "assessor is not used" in notices[0]


ARGS = ("tuner", "classArgs")


@pytest.mark.parametrize(
    ("fields", "key", "words"),
    [
        ({"tuner": algorithm("Randon")}, ("tuner", "name"), "Did you mean 'Random'"),
        ({"tuner": algorithm("PPOTuner")}, ("tuner", "name"), "out of scope"),
        ({"assessor": algorithm("TPE")}, ("assessor", "name"), "Medianstop"),
        ({"tuner": algorithm("TPE", sed=1)}, (*ARGS, "sed"), "Did you mean 'seed'"),
        ({"tuner": algorithm("TPE", Seed=-1)}, (*ARGS, "Seed"), "not -1"),
        ({"tuner": algorithm("TPE", seed=1, SEED=2)}, (*ARGS, "SEED"), "twice"),
        ({"tuner": algorithm("TPE", optimize_mode="minimise")}, (*ARGS, "optimize_mode"), "'minimize'?"),
        ({"tuner": algorithm("TPE", tpeArgs={"gamma": "x"})}, (*ARGS, "tpeArgs", "gamma"), "number"),
        ({"tuner": algorithm("BOHB", min_budget=5)}, ARGS, "above max_budget"),
        ({"tuner": algorithm("BOHB", config_space="a.pcs")}, ARGS, "nested choices"),
        ({"tuner": algorithm("Optuna", sampler="TPSampler")}, (*ARGS, "sampler"), "Did you mean"),
        ({"tuner": algorithm("Optuna", sampler="json.loads")}, (*ARGS, "sampler"), "not an Optuna sampler"),
        ({"tuner": algorithm("Optuna", sampler_args={"no": 1})}, (*ARGS, "sampler_args"), "'no'"),
        ({"tuner": algorithm("Batch")}, ("searchSpace",), "GridSearch"),
        ({"tuner": algorithm("PBT"), "repeats": 2}, ("repeats",), "checkpoints"),
        ({"tuner": algorithm("PBT"), "objective": [{}, {"metric": "loss"}]}, ("objective",), "one objective"),
        ({"objective": [{"metric": "loss"}] * 2}, ("objective", 1), "twice"),
        ({"repeats": 3, "maxTrialNumber": 2}, ("repeats",), "maxTrialNumber"),
        ({"constraints": ["x > 0", "opt.n < 3"]}, ("constraints", 1), "Did you mean 'opt.m'"),
        ({"constraints": ["opt == 'a'"]}, ("constraints", 0), "opt._name"),
        ({"constraints": ["x > 2"], "searchSpace": {"x": of("randint", 0, 3)}}, ("constraints",), "no point"),
        ({"metricConstraints": ["latency"] * 2 + ["a <"]}, ("metricConstraints", 2), "not an expression"),
        ({"startingPoints": [{"x": 2}]}, ("startingPoints", 0, "x"), "from 0 to 1"),
        ({"startingPoints": [{"x": 1}], "constraints": ["x < 1"]}, ("startingPoints", 0), "x < 1"),
    ],
)
def test_bad_input_names_its_key(fields, key, words):
    with pytest.raises(InputError) as error:
        resolved(**fields)
    assert error.value.key == key and words in error.value.message


def test_the_plain_tuners_and_ranking_load_no_numpy():
    script = """
import sys, trialyard, trialyard.analysis.ranking
for tuner in ("Random", "GridSearch", "Batch"):
    space = {"x": {"_type": "choice", "_value": [1, 2]}}
    trialyard.Search(space, tuner, assessor="Medianstop").ask()
print("numpy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
