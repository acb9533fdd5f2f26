"""Whole runs of scripts that take their parameters from their arguments and config files."""

import pytest

from tests.analysis.test_next_steps import run_again
from tests.yard import ID, choice, wait_for

WITH_CONFIG = """\
import json, os, sys, time
while not os.path.exists(os.environ["STAGE"] + "/gate"):
    time.sleep(0.02)
def read(path):
    config = json.load(open(path))
    base = config.pop("base", None)
    return {**(read(os.path.join(os.path.dirname(path), base)) if base else {}), **config}
config = read(sys.argv[1].partition("=")[2])
loss = config["opt"]["lr"] + config["offset"] + config["extra"]
print("trialyard:", {"loss": loss, "forked": int("wave" in sys.modules)})
"""
CONFIG = '{"base": "../shared/base.json", "opt": {"lr": 0}, "extra": 10}'


def write_with_config(yard, **keys):
    yard.file("train.py", WITH_CONFIG)
    yard.file("configs/shared/base.json", '{"offset": 100}')
    yard.file("configs/runs/my run.json", CONFIG)
    command = "python train.py --config={{config:configs/runs/my run.json}}"
    space = {"opt.lr": choice(1, 2, 3)}
    yard.write(trialCommand=command, searchSpace=space, tuner="GridSearch", objective="loss", **keys)


def copies(yard):
    return sorted(path.read_text() for path in yard.folder.glob("trials/*/attempt-1/config-*/configs/runs/*"))


def test_trials_get_the_config_file_that_their_run_began_with(yard):
    write_with_config(yard, preload=["wave"], maxTrialNumber=2, startingPoints=[{"opt": {"lr": 2}}])
    run = yard.start()
    wait_for(lambda: "running" in yard.states())
    yard.file("configs/runs/my run.json", CONFIG.replace("10", "20"))
    yard.file("configs/shared/base.json", '{"offset": 200}')
    assert "has no 'lr'" in yard.cli("add", ID, "--anywhere", '{"opt.lr": 1, "lr": 1}', code=2).err
    yard.open()
    assert "leaves out" not in run.finish()
    resumed = yard.cli("resume", ID, "--set", "maxTrialNumber=3")

    assert "configs/runs/my run.json (edited)" in resumed.err
    assert [trial["metrics"] for trial in yard.trials()] == [{"loss": loss, "forked": 1} for loss in (112, 111, 223)]
    assert copies(yard)[0] == CONFIG.replace('"lr": 0', '"lr": 1')
    assert not [path for path in (yard.folder / "trials").rglob("*") if path.is_symlink()]


def test_a_worker_gets_its_copy_and_the_manager_keeps_one(yard, sshd):
    yard.service = sshd().service()
    write_with_config(yard, maxTrialNumber=1, isolate=True, launch={"mode": "local", "procNum": 1})
    yard.open()
    yard.run()
    assert yard.trials()[0]["value"] == 111
    assert copies(yard) == [CONFIG.replace('"lr": 0', '"lr": 1')]
    assert run_again(yard)["loss"] == 111


def test_a_suite_sets_its_matrix_in_a_config_file(yard):
    yard.file("a.toml", "size = 0\n")
    command = "sed 's/size = \\(.*\\)/trialyard: {\"size\": \\1}/' {{config:a.toml}}"
    yard.file("suite.yml", f"entries:\n  one:\n    matrix: {{size: [1, 2]}}\n    command: |-\n      {command}\n")
    yard.cli("suite", "run", "suite.yml", "--id", ID)
    assert [trial["metrics"]["size"] for trial in yard.trials()] == [1, 2]
    yard.file("a.toml", "sizes = 0\n")
    assert "a.toml has no 'size'. Did you mean 'sizes'?" in yard.cli("suite", "run", "suite.yml", code=2).err


@pytest.mark.parametrize(
    ("command", "program", "is_said"),
    [
        ("python t.py {{a}}", "from trialyard import trial", True),
        ("python t.py {{a}}", "from trialyard import trial; trial.params()", False),
        ("python t.py {{a}}", "import nni; getattr(nni, 'get_next_' + 'parameter')()", False),
        ("sh ../outside.sh {{a}} && python t.py", "", False),
    ],
)
def test_a_parameter_that_reaches_no_script_is_named_once(yard, command, program, is_said):
    (yard.root / "outside.sh").write_text('echo "$TRIALYARD_PARAMS"')
    yard.file("t.py", f"{program}\nprint('trialyard:', {{'loss': 1}})")
    space = {"a": choice(1, 2), "b": choice({"_name": "label", "c": 1})}
    yard.write(trialCommand=command, searchSpace=space, objective="loss", maxTrialNumber=1 + is_said)
    said = [line for line in yard.run().err.splitlines() if "leaves out" in line]
    assert len(said) == is_said
    assert all("leaves out 'b.c', trial 0 did not ask" in line for line in said)
