"""`init SCRIPT`, with scripts that know nothing of Trialyard."""

import json
import os
from unittest.mock import ANY

import pytest
import yaml

from tests.yard import ID
from trialyard.runner import layout

RECORD = """
import json
def train(**settings):
    json.dump(settings, open("settings.json", "w"), default=str, indent=2)
    for epoch in range(5):
        print(f"epoch {epoch} train_loss={1 / (epoch + 2)} val_loss={settings['lr'] + 1 / (epoch + 1)}")
"""

ARGPARSE = """
import argparse, json
from record import train
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1)
parser.add_argument("--seed", type=int, default=42)
parser.add_argument("--no-bias", dest="bias", action="store_false")
commands = parser.add_subparsers(dest="command", required=True)
fit = commands.add_parser("fit")
fit.add_argument("-b", type=int, default=32, help="batch size")
fit.add_argument("--hidden", type=int, nargs="+", default=[8, 8])
fit.add_argument("--shuffle", action=argparse.BooleanOptionalAction, default=True)
fit.add_argument("--residual", type=bool, default=True)
fit.add_argument("--act", choices=["on", "$(false)", "a 'b'", "1e-3"], default="on")
fit.add_argument("--momentum", default=0.9)
fit.add_argument("--note")
fit.add_argument("--filters", type=json.loads, default="[4, 8]")
train(**vars(parser.parse_args()))
"""

CLICK = """
import click
from record import train
@click.command()
@click.option("--lr", default=0.5, type=click.FloatRange(0, 1))
@click.option("--bias/--no-bias", default=True)
@click.option("--act", type=click.Choice(["relu", "tanh"]), default="relu")
def main(**settings):
    train(**settings)
main()
"""

TYPER = """
import enum, typer
from record import train
class Act(str, enum.Enum):
    RELU = "relu"
    TANH = "tanh"
def main(lr: float = typer.Option(0.5, max=1), bias: bool = True, act: Act = Act.RELU):
    train(lr=lr, bias=bias, act=act.value)
typer.run(main)
"""

ABSL = """
from absl import app, flags
from record import train
lr, bias = flags.DEFINE_float("lr", 0.5, ""), flags.DEFINE_bool("bias", True, "")
app.run(lambda _: train(lr=lr.value, bias=bias.value))
"""

FIRE = """
import fire, record
fire.Fire(lambda lr=0.5, bias=True: record.train(lr=lr, bias=bias))
"""

JSONARGPARSE = """
import jsonargparse, record
def fit(lr: float = 0.5, bias: bool = True):
    record.train(lr=lr, bias=bias)
jsonargparse.auto_cli(fit)
"""

TYRO = """
import dataclasses, record, tyro
@dataclasses.dataclass
class Args:
    lr: float = 0.5
    bias: bool = True
record.train(**vars(tyro.cli(Args)))
"""

PARSER = """
import argparse, json, os, sys, time
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
"""
PARSED = PARSER + "args = parser.parse_args()\n"


def init(yard, source, *arguments, code=0, name="train.py"):
    yard.file("record.py", RECORD)
    yard.file(name, source)
    return yard.cli("init", name, *arguments, code=code)


def written(yard, name="exp.yml"):
    return yaml.safe_load((yard.project / name).read_text())


def run(yard, *points):
    """Runs the defaults and then those points, and gives what the script got in each trial."""
    settings = [f"--set=startingPoints[{at + 1}]={json.dumps(point)}" for at, point in enumerate(points)]
    yard.run(*settings, f"--set=maxTrialNumber={len(points) + 1}", "--set=assessor=")
    return [json.loads(output(yard, trial, "settings.json").read_text()) for trial in yard.trials()]


def output(yard, trial, name):
    return yard.folder / layout.output(trial["id"]) / name


def test_argparse_gets_every_value_as_it_was_proposed(yard):
    shown = init(yard, ARGPARSE, "--", "--lr=0.25", "fit", "--note", "a $b {{c}}").out
    assert "minimize val_loss" in shown and "no type=, so they would arrive as text: momentum" in shown
    assert written(yard)["assessor"] == "Forecast"
    assert sorted(path.name for path in yard.project.iterdir()) == ["actor.py", "exp.yml", "record.py", "train.py"]
    assert yard.json("list", "--json") == []

    changed = {"lr": 0.5, "no-bias": True, "-b": 64, "hidden": [4, 4], "no-shuffle": True, "residual": ""}
    changed["filters"] = "[2, 4]"
    first, *others = run(yard, *({**changed, "act": act} for act in ["$(false)", "a 'b'", "1e-3"]))
    common = {"seed": 0, "command": "fit", "momentum": 0.9, "note": "a $b {{c}}"}
    on = dict.fromkeys(["bias", "shuffle", "residual"], True)
    assert first == {**common, **on, "lr": 0.25, "b": 32, "hidden": [8, 8], "filters": [4, 8], "act": "on"}
    assert [one.pop("act") for one in others] == ["$(false)", "a 'b'", "1e-3"]
    off = dict.fromkeys(on, False)
    assert others[0] == {**common, **off, "lr": 0.5, "b": 64, "hidden": [4, 4], "filters": [2, 4]}
    assert [trial["metrics"]["val_loss"] for trial in yard.trials()] == [0.25 + 0.2, *[0.5 + 0.2] * 3]


@pytest.mark.parametrize("source", [CLICK, TYPER], ids=["click", "typer"])
def test_click_and_typer(yard, source):
    init(yard, source)
    assert written(yard)["searchSpace"]["lr"]["_value"] == [0.05, 1]
    got = run(yard, {"lr": 1.0, "no-bias": True, "act": "tanh"})
    assert got == [{"lr": 0.5, "bias": True, "act": "relu"}, {"lr": 1.0, "bias": False, "act": "tanh"}]


@pytest.mark.parametrize(
    ("source", "without_bias"),
    [(ABSL, {"nobias": True}), (FIRE, {"bias": "False"}), (JSONARGPARSE, {"bias": "false"}), (TYRO, {"no-bias": True})],
    ids=["absl", "fire", "jsonargparse", "tyro"],
)
def test_other_libraries(yard, source, without_bias):
    init(yard, source)
    assert list(written(yard)["searchSpace"]) == ["lr", *without_bias]
    assert run(yard, {"lr": 1.0, **without_bias}) == [{"lr": 0.5, "bias": True}, {"lr": 1.0, "bias": False}]


def test_the_values_of_a_config_file_are_tuned(yard):
    yard.file("conf/base.json", '{"optim": {"lr": 1e-3, "wd": 0.01}, "epochs": 5}')
    source = "import argparse, json, record\nparser = argparse.ArgumentParser()\nparser.add_argument('config')\n"
    init(yard, source + "record.train(**json.load(open(parser.parse_args().config))['optim'])", "--", "conf/base.json")
    assert run(yard, {"optim.lr": 0.01, "optim.wd": 0.1}) == [{"lr": 1e-3, "wd": 0.01}, {"lr": 0.01, "wd": 0.1}]


def test_a_file_whose_name_holds_a_setting_is_read_in_every_trial_and_goes_before_the_output(yard):
    source = """
os.makedirs(f"runs/lr{args.lr}", exist_ok=True)
with open(f"runs/lr{args.lr}/log.jsonl", "w") as file:
    for epoch in range(4):
        print(json.dumps({"epoch": epoch, "val_acc": args.lr / (6 - epoch)}), file=file)
        print(f"val_acc: {args.lr / (6 - epoch):.2f} val_loss: 0.5")
print(json.dumps({"lr": args.lr}), file=open("settings.json", "w"))
"""
    init(yard, PARSED + source)
    run(yard, {"lr": 0.2})
    assert [trial["metrics"]["val_acc"] for trial in yard.trials()] == [0.1 / 3, 0.2 / 3]


def test_output_that_would_go_elsewhere_stays_in_the_trials_folder(yard):
    (outside := yard.root / "models").mkdir()
    source = f"""parser.add_argument("--save-dir", default={str(outside)!r})
args = parser.parse_args()
json.dump(args.lr, open(args.save_dir + "/settings.json", "w"))
print("val_loss:", args.lr / 3)
"""
    assert "each trial's own folder" in init(yard, PARSER + source).out
    assert run(yard, {"lr": 0.2}) == [0.1, 0.2] and list(outside.iterdir()) == []
    assert "assessor" not in written(yard)


def test_a_file_elsewhere_is_never_overwritten(yard):
    (model := yard.root / "model.pt").write_text("mine")
    os.utime(model, (0, 0))
    source = f"parser.add_argument('--to', default={str(model)!r})\nargs = parser.parse_args()\nprint('loss: 0.5')\n"
    refused = init(yard, PARSER + source + f"open({str(model)!r}, 'w')", "--", "--to", "x", code=1)
    assert f"was about to overwrite {model}" in refused.err
    init(yard, PARSER + source + "open(args.to, 'w')")
    assert "--to model.pt" in written(yard)["trialCommand"] and model.read_text() == "mine"


def test_a_script_that_refuses_its_earlier_runs_folder_gets_a_new_one_and_its_json_is_read(yard):
    yard.file("runs/first/notes.txt", "mine")
    source = """parser.add_argument("--name", default="first")
args = parser.parse_args()
os.makedirs(f"runs/{args.name}")
json.dump({"val": {"f1": args.lr}}, open(f"runs/{args.name}/results.json", "w"), indent=2)
"""
    init(yard, PARSER + source)
    yard.run("--set", "maxTrialNumber=1")
    assert yard.trials()[0]["metrics"] == {"val.f1": 0.1}


def test_a_script_that_is_run_from_its_projects_folder_with_packages_and_ignored_data(yard):
    yard.file(".gitignore", "data/\nruns/\n")
    yard.file("data/raw/x.txt", "0.5")
    yard.file("requirements.txt", "numpy\n")
    init(yard, PARSED + "print('val_loss:', open('data/raw/x.txt').read())", name="src/train.py")
    file = written(yard, "src/exp.yml")
    assert (file["trialCodeDirectory"], file["requirements"], file["data"]) == ("..", "../requirements.txt", ["data"])
    yard.cli("run", "src/exp.yml", "--id", ID, "--set", "maxTrialNumber=1")
    assert yard.trials()[0]["metrics"] == {"val_loss": 0.5}


def test_data_lists_pretrained_models_and_nothing_that_the_script_may_resume_from(yard):
    yard.file(".gitignore", "checkpoints/\nout/\nmodels/\n")
    for name in ["checkpoints/resnet.pth", "checkpoints/last.pt", "out/checkpoint-500/state", "models/yolo.pt"]:
        yard.file(name, "user")
    source = """import os
os.listdir("out"), os.listdir("checkpoints"), os.path.exists("checkpoints/resnet.pth")
open("models/tuned.pt", "w").write(open("models/yolo.pt").read())
print("val_loss: 0.5")
"""
    init(yard, PARSED + source)
    assert written(yard)["data"] == ["checkpoints/resnet.pth", "models/yolo.pt"]


def test_a_module_of_a_package(yard):
    yard.file("pkg/__init__.py", "LOSS = 0.5")
    init(yard, PARSED + "from . import LOSS\nprint('loss:', LOSS)", name="pkg/train.py")
    assert written(yard, "pkg/exp.yml")["trialCommand"] == "python -m pkg.train {{args:argparse}}"


def test_no_trial_is_stopped_by_a_curve_whose_length_depends_on_the_batch_size(yard):
    source = """parser.add_argument("--batch-size", type=int, default=10)
parser.add_argument("--epochs", type=int, default=2)
args = parser.parse_args()
for step in range(args.epochs * 100 // args.batch_size):
    print(f"step {step} loss {1 / (step + 1):.3f}")
"""
    assert "depends on the batch size" in init(yard, PARSER + source).out
    assert "assessor" not in written(yard)


def test_a_script_that_takes_long_is_ended_and_what_it_gave_is_used(yard):
    source = "print('epoch 1 val_acc: 0.5')\ntime.sleep(600)"
    for limit in ("2s", "10s", "60s"):  # On a busy machine, Python may need more than the first to start.
        (yard.project / "exp.yml").unlink(missing_ok=True)
        if (done := init(yard, PARSED + source, "--time-limit", limit, code=ANY)).code == 0:
            break
    assert "still running" in done.out
    assert written(yard)["objective"] == {"metric": "val_acc", "mode": "maximize"} and yard.runners() == []


@pytest.mark.parametrize(
    ("source", "arguments", "code", "said"),
    [
        (PARSER + "parser.add_argument('--data', required=True)\nparser.parse_args()", [], 2, "-- --data VALUE"),
        (PARSED + "raise KeyError('boom')", [], 1, "| KeyError: 'boom'"),
        ("import absent_package", [], 1, "which lacks absent_package"),
        ("import time\ntime.sleep(600)", ["--time-limit", "1s"], 1, "--time-limit"),
        ("print('loss: 0.5')", [], 2, "reads no options"),
        (PARSER + "parser.parse_args([])\nprint('loss: 0.5')", [], 2, "reads no options"),
        (PARSED.replace("--lr", "--timeout"), [], 2, "The length of training: timeout"),
    ],
    ids=["required", "crash", "import", "hang", "no options", "ignores its arguments", "nothing to tune"],
)
def test_a_script_that_cannot_be_tuned_gets_a_clear_answer(yard, source, arguments, code, said):
    assert said in init(yard, source, *arguments, code=code).err
    assert not (yard.project / "exp.yml").exists()


def test_a_script_that_reads_its_config_from_a_fixed_path_is_told_what_to_add(yard):
    yard.file("params.yaml", "lr: 0.1")
    assert '"--config", default="params.yaml"' in init(yard, "open('params.yaml').read()", code=2).err


def test_a_direction_is_left_to_fill_in_and_never_guessed(yard):
    line = "objective: {metric: value, mode: minimize}"
    assert line in init(yard, PARSED + "print('value =', args.lr / 2)", code=1).err
    yard.run(code=2)
    file = yard.project / "exp.yml"
    file.write_text(file.read_text().replace(f"# {line}", line))
    yard.run("--set", "maxTrialNumber=1")
    assert yard.trials()[0]["metrics"] == {"value": 0.05}


def test_refusals_before_the_script_runs(yard):
    yard.file("run.sh", "#!/bin/sh\n")
    assert "no Python script" in yard.cli("init", "run.sh", code=2).err
    assert "There is no script" in yard.cli("init", "trian.py", code=2).err
    assert "--time-limit" in init(yard, PARSED, "--time-limit", "soon", code=2).err
    mine = yard.file("exp.yml", "mine")
    assert "would be overwritten" in init(yard, PARSED, code=2).err and mine.read_text() == "mine"
    with pytest.raises(SystemExit):
        init(yard, PARSED, "--lr", "0.1")
