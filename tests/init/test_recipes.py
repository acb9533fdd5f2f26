"""The manual's recipes, with the real libraries: from `init` to a best trial."""

import csv
import json
import pickle
import re
import shutil
import zipfile
from importlib.util import find_spec

import pytest
import yaml

from tests.test_docs import ROOT
from tests.test_examples import commands
from tests.yard import ID
from trialyard.runner import layout


def stack(library):
    return lambda test: pytest.mark.stack(pytest.mark.skipif(not find_spec(library), reason=f"needs {library}")(test))


def follow(yard, example, epochs):
    """Follows the recipe for two trials. Gives each with its objective's curve, its output folder and its log."""
    shutil.copytree(ROOT / "examples" / example, yard.project, dirs_exist_ok=True)
    recipe = (ROOT / "docs/recipes.md").read_text().partition(f"[examples/{example}]")[2]
    init, run = commands(re.search(r"```sh\n(.*?)```", recipe, re.DOTALL)[1])
    yard.cli(*init[:2], "--time-limit", "6m", *init[2:])
    before = sorted(yard.project.rglob("*"))
    file = yaml.safe_load((yard.project / "exp.yml").read_text())
    assert file["assessor"] == "Forecast" and file["preload"]

    # Whether a trial of seconds is stopped in time is a race, so both run to their end here.
    done = yard.cli(*run, "--id", ID, "--set", "maxTrialNumber=2", "--set", "assessor=", "--set", "seed=0")
    assert sorted(yard.project.rglob("*")) == before
    trials = yard.trials()
    assert [trial["state"] for trial in trials] == ["succeeded"] * 2, done.err
    metric = file["objective"]["metric"]
    for trial in trials:
        curve = [row[metric] for row in trial["intermediate"] if metric in row]
        assert len(curve) == epochs and trial["metrics"][metric] == curve[-1]
        yield trial["params"], curve, yard.folder / layout.output(trial["id"]), yard.cli("logs", ID, trial["id"]).out


def printed(pattern, log):
    return [float(text) for text in re.findall(pattern, log)]


def test_hydra(yard):
    for params, curve, output, _ in follow(yard, "hydra", epochs=30):
        [history] = output.glob("outputs/*/*/history.csv")
        assert curve == [float(row["val_mse"]) for row in csv.DictReader(history.read_text().splitlines())]
        model = pickle.loads(history.with_name("model.pkl").read_bytes())
        assert (model.solver, model.hidden_layer_sizes) == (params["optimizer"]["_name"], params["model.hidden"])
        assert model.learning_rate_init == params["optimizer"]["learning_rate_init"]


@stack("torch")
def test_argparse(yard):
    import torch

    for params, curve, output, log in follow(yard, "argparse", epochs=10):
        assert curve == printed(r"val accuracy: (\S+)", log)
        saved = torch.load(output / "model.pt")["args"]
        assert {name: saved[name.replace("-", "_")] for name in params} == params


@stack("lightning")
def test_lightning(yard):
    import torch
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for params, curve, output, _ in follow(yard, "lightning", epochs=8):
        logged = EventAccumulator(str(output / "lightning_logs/version_0")).Reload().Scalars("val_loss")
        assert curve == [point.value for point in logged]
        [checkpoint] = output.rglob("*.ckpt")
        assert torch.load(checkpoint)["hyper_parameters"].items() <= params.items()


@stack("transformers")
def test_hugging_face(yard):
    for params, curve, output, log in follow(yard, "huggingface", epochs=5):
        assert list(params) == ["per_device_train_batch_size", "learning_rate", "warmup_steps", "weight_decay"]
        [state] = [json.loads(path.read_text()) for path in output.glob("out/checkpoint-*/trainer_state.json")]
        assert curve == printed(r"'eval_loss': '?([\d.]+)", log)
        assert curve[0] == pytest.approx(state["log_history"][0]["eval_loss"], abs=1e-4)
        assert state["train_batch_size"] == params["per_device_train_batch_size"]


@stack("keras")
def test_keras(yard, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    for params, curve, output, log in follow(yard, "keras", epochs=8):
        assert curve == printed(r"val_accuracy: (\S+)", log)
        saved = json.loads(zipfile.ZipFile(output / "model.keras").read("config.json"))
        rate = saved["compile_config"]["optimizer"]["config"]["learning_rate"]
        assert rate == pytest.approx(params["learning-rate"])
