"""The manual's examples. Those that need only this machine run; the others go as far as they can without theirs."""

import importlib.metadata
import re
import shlex
import subprocess
import sys

import pytest
import yaml

import trialyard
from tests.test_docs import PAGES, ROOT, blocks
from trialyard.cli.main import COMMANDS, parser_of
from trialyard.spec import plugins

NUMBER = {"_type": "uniform", "_value": [0, 1]}
BASE = {
    "trialCommand": """echo 'trialyard: {"default": 1, "loss": 1}'""",
    "searchSpace": {"lr": NUMBER, "batch": NUMBER, "layers": NUMBER, "optimizer": {"_name": "sgd", "lr": NUMBER}},
    "tuner": "Random",
    "maxTrialNumber": 2,
}


def each(language):
    found = [(page, block) for page in PAGES for block in blocks(page, language)]
    return [pytest.param(block, id=f"{page.parent.name}-{page.stem}") for page, block in found]


def example(page, language, word):
    [block] = [block for block in blocks(ROOT / "docs" / page, language) if word in block]
    return block


def commands(block):
    """The arguments of each `trialyard` in a shell example."""
    lines = (re.sub(r"^(\w+=\S+ )*| >>? .*", "", line) for line in block.replace("\\\n", "").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("trialyard ")]


@pytest.mark.parametrize("block", each("yaml"))
def test_files_load(yard, block):
    keys = yaml.safe_load(block)
    if "podTemplate" in keys:
        keys = {"trainingService": {"platform": "kubernetes", "dockerImage": "train", **keys}}
    yard.file("example.yml", block)
    yard.file("exp.yml", yaml.safe_dump(BASE))
    if "entries" in keys:
        yard.cli("suite", "plan", "example.yml")
    elif "superbench" in keys:
        yard.file("results.jsonl", '{"node": "a", "resnet/throughput": 2}\n{"node": "b", "resnet/throughput": 4}\n')
        assert "p90" in yard.cli("suite", "summary", "results.jsonl", "-r", "example.yml").out
    elif "lab" in keys:
        assert "gpu2" in yard.cli("validate", "exp.yml", "--service", "lab", "--services", "example.yml").out
    elif "className" not in block:  # those need their classes, and run in tests/compat
        yard.file("exp.yml", yaml.safe_dump(BASE | keys))
        assert yard.json("validate", "exp.yml", "--json")


@pytest.mark.parametrize("block", [one for one in each("sh") if commands(one.values[0])])
def test_commands_take_these_options(block):
    for words in commands(block):
        length = 1 if words[0] in COMMANDS else 2
        if COMMANDS[name := " ".join(words[:length])][1]:
            assert parser_of(name).parse_args(words[length:])


def test_changing_and_comparing(yard):
    yard.file("exp.yml", yaml.safe_dump(BASE))
    yard.file("wider.json", '{"lr": {"_type": "uniform", "_value": [0, 2]}}')
    yard.file("config/training_service_v2.yml", "remote: {trainingService: {platform: local, name: remote}}")
    for words in commands(example("running.md", "sh", "--replay")):
        output = yard.cli(*words)
    assert "there" in output.out
    for words in commands(example("running.md", "sh", "update").replace("first", "here")):
        assert "Updated" in yard.cli(*words).err


def test_the_experiment_from_python(yard, monkeypatch):
    yard.file("exp.yml", yaml.safe_dump(BASE))
    monkeypatch.chdir(yard.project)
    exec(example("running.md", "python", "from_file"), names := {})
    assert len(names["result"].trials) == 10


def test_the_trial_runs_by_hand():
    script = "train_one_epoch = lambda lr: lr / 2\n" + example("trials.md", "python", "train_one_epoch")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "0.005" in done.stdout.splitlines()[-1]


def test_ask_and_tell():
    exec(example("tuning.md", "python", "search.ask"), names := {})
    assert names["search"].best.params["x"] == pytest.approx(2, abs=0.5)


def test_the_tuner_of_ones_own(yard, monkeypatch):
    yard.file("redraw.py", example("tuning.md", "python", "class Redraw"))
    monkeypatch.syspath_prepend(yard.project)
    point = importlib.metadata.EntryPoint("Redraw", "redraw:Redraw", "trialyard.tuners")
    monkeypatch.setitem(plugins.installed("tuner"), "redraw", point)
    search = trialyard.Search({"x": NUMBER, "y": NUMBER}, tuner="Redraw", mode="minimize", seed=0)
    for _ in range(60):
        search.tell(trial := search.ask(), sum(trial.params.values()))
    assert search.best.value < 0.3
