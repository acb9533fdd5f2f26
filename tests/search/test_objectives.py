"""Where an objective's direction comes from, in files, in Python, in suites and on a resume."""

import re

import pytest
import yaml

import trialyard
from tests.yard import ID, choice
from trialyard.errors import InputError, TrialyardError
from trialyard.manager import preflight
from trialyard.spec.load import load_changed, load_data

SPACE = {"x": choice(1, 2, 3)}
BASE = {"trialCommand": "true", "searchSpace": SPACE}


def stating(name, mode):
    return {"name": name, "classArgs": {"optimize_mode": mode}}


def modes(loaded):
    return " ".join(objective.mode for objective in preflight.resolved(loaded).spec.objective)


@pytest.mark.parametrize(
    ("keys", "expected", "notice"),
    [
        ({"objective": "val_rmse"}, "minimize", None),
        ({"objective": "val_rmse", "tuner": "Evolution"}, "minimize", None),
        ({"objective": "eval_f1", "tuner": "TPE"}, "maximize", None),
        ({"objective": ["auc", "latency_ms"]}, "maximize minimize", None),
        ({"objective": ["gain", "latency_ms"], "tuner": stating("TPE", "maximize")}, "maximize minimize", None),
        ({"objective": {"metric": "loss", "mode": "maximize"}}, "maximize", None),
        ({"objective": "loss", "tuner": stating("TPE", "maximize")}, "maximize", "usually one to minimize"),
        ({"objective": "gain", "assessor": stating("Medianstop", "minimize")}, "minimize", None),
        ({"tuner": "TPE"}, "minimize", None),
        ({"tuner": "Anneal"}, "minimize", None),
        ({"tuner": "Evolution"}, "maximize", None),
        ({"tuner": "GridSearch"}, "maximize", None),
        ({"tuner": "Metis"}, "maximize", "Metis"),
        ({"tuner": stating("Random", "minimize")}, "minimize", None),
        ({"tuner": "Evolution", "assessor": stating("Medianstop", "minimize")}, "minimize", None),
        ({"tuner": stating("TPE", "maximize"), "assessor": stating("ASHA", "minimize")}, "maximize", "ASHA has"),
        ({"tuner": stating("TPE", "maximize"), "objective": {"mode": "minimize"}}, "minimize", "TPE has"),
    ],
)
def test_direction(keys, expected, notice):
    loaded = load_data(BASE | keys)
    assert modes(loaded) == expected
    notices = preflight.resolved(loaded).notices
    assert notice in " ".join(notices) if notice else not notices


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "Add `objective: {mode: minimize}`"),
        ({"assessor": "Medianstop"}, "Add `objective: {mode: minimize}`"),
        ({"objective": "gain", "tuner": "TPE"}, "Add `objective: {metric: gain, mode: minimize}`"),
        ({"objective": ["loss", "gain"], "tuner": stating("TPE", "minimize")}, "--set objective.1.mode=minimize"),
        ({"objective": ["latency", "acc"], "tuner": stating("TPE", "maximize")}, "usually one to minimize"),
        ({"objective": "acc", "tuner": stating("GP", "maximize"), "assessor": stating("ASHA", "minimize")}, "unclear"),
    ],
)
def test_refused(keys, words):
    with pytest.raises(InputError, match=re.escape(words)):
        modes(load_data(BASE | keys))


def test_the_line_that_a_refusal_gives_mends_the_file(yard):
    yard.write(objective={"metric": "a, b: c", "use": "best"})
    message = yard.cli("validate", "exp.yml", code=2).err
    assert re.search(r"exp.yml:\d+: objective", message)
    line = yaml.safe_load(message.split("`")[1])
    assert line == {"objective": {"metric": "a, b: c", "use": "best", "mode": "minimize"}}


@pytest.mark.parametrize(
    ("keys", "settings", "expected"),
    [
        ({"objective": "acc"}, ["objective.metric=loss"], "minimize"),
        ({"tuner": "TPE"}, ["objective=auc"], "maximize"),
        ({"objective": "acc"}, ["objective.mode=minimize", "objective.metric=gain"], "minimize"),
        ({"objective": ["acc", "loss"]}, ["objective=[loss, acc]"], "minimize maximize"),
        ({"objective": {"metric": "loss", "mode": "maximize"}}, [], "maximize"),
        ({"objective": {"mode": "minimize"}}, ["objective={use: best}", "tuner=Random"], "minimize"),
        ({"tuner": "TPE"}, ["tuner=Evolution"], "minimize"),
        ({"objective": "acc"}, ["objective.metric=gain"], None),
        ({"tuner": "Random"}, ["objective.metric=gain"], None),
        ({"tuner": stating("TPE", "maximize")}, ["objective.metric=loss"], None),
    ],
)
def test_a_stored_direction_stays_with_its_metric(keys, settings, expected):
    stored = preflight.resolved(load_data(BASE | keys)).spec.to_store()
    if expected:
        assert modes(load_changed(stored, settings)) == expected
    else:
        with pytest.raises(InputError, match=re.escape("--set objective.mode=minimize")):
            modes(load_changed(stored, settings))


def test_a_files_mode_does_not_pass_to_a_metric_of_the_other_kind():
    config = BASE | {"objective": {"metric": "acc", "mode": "maximize"}}
    assert modes(load_data(config, ["objective.metric=gain"])) == "maximize"
    assert modes(load_data(config, ["objective.metric=loss", "objective.mode=maximize"])) == "maximize"
    with pytest.raises(InputError, match="usually one to minimize"):
        load_data(config, ["objective.metric=loss"])


def test_search():
    search = trialyard.Search(SPACE, "GridSearch", objective="val_mae")
    for trial in search:
        search.tell(trial, trial.params["x"])
    assert search.best.params == {"x": 1}
    for keys in ({}, {"objective": "gain", "tuner": "TPE"}):
        with pytest.raises(InputError, match='Pass mode="minimize"'):
            trialyard.Search(SPACE, **keys)


@pytest.mark.parametrize(
    ("keys", "best"), [({"metric": "val_auc"}, 3), ({}, 1), ({"tuner": stating("Random", "maximize")}, 3)]
)
def test_tune(yard, keys, best):
    assert trialyard.tune(lambda params: params["x"], SPACE, **{"tuner": "Random"} | keys).best.value == best


def test_tune_does_not_guess(yard):
    with pytest.raises(InputError, match=r"^metric: the name 'gain' .* Pass mode="):
        trialyard.tune(lambda params: 0, SPACE, metric="gain")
    with pytest.raises(TrialyardError, match=f'again with id="{ID}", metric="accuracy", mode="maximize"'):
        trialyard.tune(lambda params: {"accuracy": params["x"]}, SPACE, tuner="Random", id=ID)
    settings = ["objective.metric=accuracy", "objective.mode=maximize"]
    assert trialyard.Experiment.open(ID).resume(settings).best.value == 3


@pytest.mark.parametrize(("better", "code"), [({"gain*": "lower"}, 0), ({}, 2)])
def test_a_suites_better_states_the_direction(yard, better, code):
    entry = {"command": "true", "searchSpace": SPACE, "maxTrialNumber": 2, "objective": "gain_1", "better": better}
    (yard.project / "suite.yml").write_text(yaml.safe_dump({"entries": {"tuned": entry}}))
    assert ("does not tell" in yard.cli("suite", "plan", "suite.yml", code=code).err) == bool(code)
