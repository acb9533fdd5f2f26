"""What the guide says of its example. The conformance suite covers the rest."""

import importlib
import re
from pathlib import Path

import pytest

import trialyard
from tests.rigs.task_spooler import EXAMPLE
from tests.yard import ID, wait_for

pytestmark = [pytest.mark.tsp, pytest.mark.rig]

GUIDE = Path(__file__).parents[2] / "docs" / "adding-a-service.md"


def test_the_guide_names_each_import_of_the_example_and_all_of_them_exist():
    rows = re.findall(r"^\| `(trialyard\.[\w.]+)` \| ([^|]*) \|", GUIDE.read_text(), re.MULTILINE)
    public = {(module, name) for module, names in rows for name in re.findall(r"`(\w+)`", names)}
    assert all(hasattr(importlib.import_module(module), name) for module, name in public)
    source = (EXAMPLE / "trialyard_tsp.py").read_text()
    imports = re.findall(r"^from (trialyard\S*) import (.*)", source, re.MULTILINE)
    assert {(module, name) for module, names in imports for name in names.split(", ")} <= public
    assert len(source.splitlines()) < 200


def test_its_keys_are_checked_like_any_other(yard, task_spooler):
    yard.write([""], trainingService=task_spooler.service(sockett="x"))
    said = yard.cli("validate", "exp.yml", code=2).err
    assert "exp.yml:" in said
    assert "Did you mean 'socket'?" in said
    yard.write([""], trainingService=task_spooler.service(startTimeout="soon"))
    assert "startTimeout" in yard.cli("validate", "exp.yml", code=2).err
    yard.write([""], trainingService=task_spooler.service())
    assert task_spooler.socket in yard.run("--dry-run").out
    assert "slots: 8" in yard.cli("doctor", "exp.yml").out


def test_a_trial_waits_for_a_slot_and_a_stop_takes_its_job_from_the_queue(yard, task_spooler):
    task_spooler.tsp("-S", "1")
    other = task_spooler.tsp("sleep", "600").strip()
    yard.write([""], trainingService=task_spooler.service())
    run = yard.start()
    wait_for(lambda: any("waits for a free slot" in (trial["reason"] or "") for trial in yard.trials()))
    yard.cli("stop", ID)
    run.finish(130)
    assert task_spooler.leftovers() == [other]
    task_spooler.tsp("-k", other)


def test_its_experiments_open_without_it(yard, task_spooler, monkeypatch):
    yard.write([""], trainingService=task_spooler.service())
    yard.run()
    monkeypatch.delenv("PYTHONPATH")
    assert "succeeded" in yard.start("status", ID).finish()


def test_the_function_of_tune_runs_there_and_its_best_model_comes_back(yard, task_spooler, monkeypatch):
    def train(params):
        return params["step"](params["sizes"]), {"sizes": params["sizes"]}

    monkeypatch.chdir(yard.project)
    space = {"step": sum, "sizes": [(64,), (64, 64)]}
    result = trialyard.tune(train, space, mode="maximize", tuner="GridSearch", service=task_spooler.service())
    assert (result.best.value, result.load_model()) == (128, {"sizes": (64, 64)})
