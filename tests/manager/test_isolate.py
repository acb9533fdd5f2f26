"""`isolate: true`, with real runners and scripts that were not written for it."""

import os
import signal
import subprocess
import sys

import pytest

from tests.runner.ranks import on_hosts
from tests.yard import ID, alive, choice, wait_for

LARGE = b"user" * (1 << 19)  # This is too large to be copied for each trial.
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs file leases and forking")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def outputs(yard):
    return [contents(yard.folder / "trials" / trial["id"] / "output") for trial in yard.trials()]


def write(yard, script, values=(1, 2), **keys):
    yard.file("train.py", f"import os, sys, time\nx = sys.argv[1]\n{script}\nprint('trialyard:', {{'default': x}})")
    keys = {"trialCommand": "python train.py {{x}}", **keys}
    yard.write(searchSpace={"x": choice(*values)}, tuner="GridSearch", isolate=True, **keys)


def test_what_trials_write_is_their_output_and_the_users_files_stay(yard):
    for name in ["log.csv", "out/old.txt", "notes.txt", "data/train.csv", "model.pt", "results/checkpoint-500/state"]:
        yard.file(name, "user")
    yard.file(".env", "KEY=abc")
    (yard.project / "pretrained.pt").write_bytes(LARGE)
    (yard.root / "models").mkdir()
    (yard.root / "models" / "m.txt").write_text("user")
    git = ["git", "-C", yard.project, "-c", "user.name=n", "-c", "user.email=n@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "m"], check=True)
    script = """
import shutil, subprocess
from pathlib import Path
assert not os.path.exists("model.pt") and os.listdir("results") == [], "it would resume from the user's checkpoint"
assert os.path.islink("pretrained.pt") and Path("pretrained.pt").read_bytes().startswith(b"user")
assert os.path.islink(".env") and Path(".env").read_text() == "KEY=abc"
assert Path("data/train.csv").read_text() == Path("../models/m.txt").read_text() == "user"
assert not os.path.exists("data/cache")
subprocess.run(["git", "rev-parse", "HEAD"], check=True)
shutil.rmtree("out")
os.mkdir("out")
for path in ["out/new.txt", "model.pt", "data/cache", "../models/m.txt", Path(__file__).resolve().parent / "beside"]:
    Path(path).write_text(x)
os.symlink("model.pt", "last.pt")
with open("log.csv", "a") as log:
    log.write(x)
Path("same").write_text("here")
Path(os.environ["TRIALYARD_OUTPUT_DIR"], "same").write_text("there")
if x == "2":
    os.kill(os.getpid(), 11)
"""
    write(yard, script)
    before = contents(yard.project) | contents(yard.root / "models")
    run = yard.run()
    assert "Trials start without what earlier runs left: " in run.out + run.err
    assert yard.states() == ["succeeded", "failed"]
    assert contents(yard.project) | contents(yard.root / "models") == before
    for x, output in zip([b"1", b"2"], outputs(yard), strict=True):
        names = ["out/new.txt", "model.pt", "last.pt", "data/cache", "parent-folder/models/m.txt", "beside"]
        others = {"log.csv": b"user" + x, "same": b"there", "from-working-folder/same": b"here"}
        assert output == dict.fromkeys(names, x) | others
    assert not list(yard.folder.glob("trials/*/work"))


@linux_only
def test_a_large_file_survives_whatever_writes_to_it(yard):
    yard.file("data/small", "")
    for name in ["weights.pt", "data/features.h5", "renamed.bin", "resolved.bin"]:
        (yard.project / name).write_bytes(LARGE)
    script = """
os.system(f"printf {x} > weights.pt; printf {x} >> data/features.h5")
open("data/small", "r+").close()
open("new", "w").write(x)
os.replace("new", os.path.realpath("renamed.bin"))
os.system(f'printf {x} > "$(readlink -f resolved.bin)"')
"""
    write(yard, script, values=(1, 2, 3), trialConcurrency=2)
    before = contents(yard.project)
    yard.run()
    assert yard.states() == ["succeeded"] * 3
    assert contents(yard.project) == before
    replaced = dict.fromkeys(["weights.pt", "renamed.bin", "resolved.bin"], b"3")
    assert outputs(yard)[2] == {**replaced, "data/features.h5": LARGE + b"3"}


def test_a_checkpoint_that_is_an_input_is_given_but_never_in_place_of_the_trials_own(yard):
    yard.file("model.pt", "user")
    yard.file("best.pt", "user")
    script = """
assert open("model.pt").read() == "user"
if x == "2":
    open("best.pt", "w").close()
open("best.pt").read()
"""
    write(yard, script)
    yard.run()
    assert [(trial["state"], trial["attempts"]) for trial in yard.trials()] == [("failed", 2), ("succeeded", 1)]
    assert "it started without your best.pt" in yard.trials()[0]["reason"]
    assert outputs(yard) == [{}, {"best.pt": b""}]


@pytest.mark.parametrize("preload", [[], pytest.param(["json"], marks=linux_only)])
def test_no_result_counts_that_was_got_without_an_input_that_the_script_can_do_without(yard, preload):
    inputs = ["model.pt", "weights/best.pt", "checkpoints/resnet.pth"]
    for name in [*inputs, "checkpoints/epoch-1.pt", "last.ckpt", "unused_model.pt"]:
        yard.file(name, "user")
    script = """
from pathlib import Path
found = os.path.exists("model.pt") + Path("weights/best.pt").is_file()
try:
    found += bool(open("checkpoints/resnet.pth").read())
except OSError:
    print("Training from scratch.")
state = Path(os.environ["TRIALYARD_OUTPUT_DIR"], "state")
assert not any(map(os.path.exists, ["checkpoints/epoch-1.pt", "checkpoints/epoch-2.pt", "last.ckpt", state]))
assert "unused_model.pt" not in os.listdir()
Path("checkpoints/epoch-2.pt").write_text(str(found))
state.write_text("")
if not found:
    print('trialyard: {"scratch": 1}')
"""
    write(yard, script, preload=preload)
    said = yard.run().err
    assert "The script reads checkpoints/resnet.pth, model.pt, weights/best.pt, so trials now get that" in said
    assert [(trial["state"], trial["attempts"]) for trial in yard.trials()] == [("succeeded", 2), ("succeeded", 1)]
    assert outputs(yard) == [{"checkpoints/epoch-2.pt": b"3", "state": b""}] * 2
    assert "scratch" not in yard.trials()[0]["metrics"]


def test_a_file_that_the_script_saves_only_at_times_is_not_taken_for_an_input(yard):
    yard.file("best.pt", "user")
    script = """
had = os.path.exists("best.pt")
if x == "1":
    print('trialyard: {"loss": NaN}')
if x == "3":
    open("best.pt", "w").write(str(had))
"""
    write(yard, script, values=(1, 2, 3, 4))
    said = yard.run().err
    assert "The script also writes best.pt" in said
    assert [trial["attempts"] for trial in yard.trials()] == [1, 2, 2, 1]
    assert outputs(yard)[2] == {"best.pt": b"False"}


def test_a_killed_runner_loses_no_file_and_the_next_attempt_finds_it(yard):
    (yard.project / "weights.pt").write_bytes(LARGE)
    script = """
with open("state", "a") as state:
    state.write(os.environ["TRIALYARD_ATTEMPT"][-1])
if os.environ["TRIALYARD_ATTEMPT"].endswith(".1"):
    open(os.environ["STAGE"] + "/pid", "w").write(str(os.getpid()))
    time.sleep(100)
"""
    write(yard, script, values=[1])
    run = yard.start()
    wait_for(lambda: (yard.stage / "pid").exists() and (yard.stage / "pid").read_text())
    run.kill()
    for pid in yard.runners():
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not yard.runners())
    yard.cli("stop", ID)
    assert not alive(int((yard.stage / "pid").read_text()))
    assert outputs(yard) == [{"state": b"1"}]
    yard.cli("resume", ID)
    assert outputs(yard) == [{"state": b"12"}]
    yard.cli("delete", ID)
    assert (yard.project / "weights.pt").read_bytes() == LARGE


@linux_only
def test_forked_trials_have_their_own_folder_and_the_code_as_it_was(yard):
    yard.file("package/__init__.py", "import os\npid = os.getpid()")
    yard.file("package/late.py", "value = 'old'")
    yard.file("prompt.txt", "old")
    script = """
import package.late
assert package.pid != os.getpid()
assert os.getcwd() == sys.path[0] == os.path.dirname(__file__) == os.environ["PWD"]
assert package.late.__file__ == os.getcwd() + "/package/late.py"
open("seen", "w").write(x + package.late.value + open("prompt.txt").read())
open(os.environ["STAGE"] + "/began", "w").close()
while not os.path.exists(os.environ["STAGE"] + "/gate"):
    time.sleep(0.01)
"""
    write(yard, script, preload=["package"])
    run = yard.start()
    wait_for((yard.stage / "began").exists)
    yard.file("package/late.py", "value = 'new'")
    yard.file("prompt.txt", "new")
    yard.open()
    run.finish()
    assert outputs(yard) == [{"seen": b"1oldold"}, {"seen": b"2oldold"}]


def test_a_suite_can_be_isolated(yard):
    yard.file("suite.yml", "isolate: true\nentries: {one: {command: 'touch made', launch: local}}")
    yard.cli("suite", "run", "suite.yml", "--id", ID)
    assert [path.name for path in yard.folder.glob("trials/*/output/*")] == ["made"]
    assert not (yard.project / "made").exists()


@linux_only
def test_a_module_that_keeps_its_own_place_is_not_preloaded(yard):
    yard.file("paths.py", "import pathlib\nclass Paths:\n    out = pathlib.Path(__file__).parent / 'out'")
    write(yard, "import paths\npaths.Paths.out.write_text(x)", values=[1], preload=["paths"])
    assert "paths may keep the path of the working folder" in yard.run().err
    assert outputs(yard) == [{"out": b"1"}]


@pytest.mark.ssh
def test_two_nodes_on_shared_storage_keep_their_files_apart_and_both_get_an_input(yard, sshd):
    yard.file("model.pt", "user")
    (yard.root / "share").mkdir()
    storage = {"storageType": "NFS", "nfsServer": "files.invalid", "exportedDirectory": "/export"}
    storage |= dict.fromkeys(["localMountPoint", "remoteMountPoint"], str(yard.root / "share"))
    script = """
name = os.environ["MINE"] + open("model.pt").read()
open("out.txt", "x").write(name)
open(f"{os.environ['STAGE']}/{name}", "w").close()
while not os.path.exists(f"{os.environ['STAGE']}/host-1user"):  # The end of node 0 ends the other.
    time.sleep(0.01)
"""
    on_hosts(yard, [sshd(), sshd()])
    write(yard, script, values=[1], sharedStorage=storage)
    yard.run()
    assert yard.states() == ["succeeded"]
    assert outputs(yard) == [{"out.txt": b"host-0user", "node-1/out.txt": b"host-1user"}]


@pytest.mark.ssh
def test_pbt_passes_checkpoints_on_by_a_relative_path(yard, sshd):
    yard.service = sshd().service()
    yard.file(
        "train.py",
        """
import os, sys
load, save = sys.argv[1:]
age = int(open(f"{load}/age").read()) + 1 if os.path.exists(f"{load}/age") else 1
os.makedirs(save, exist_ok=True)
open(f"{save}/age", "w").write(str(age))
print("trialyard:", {"default": age})
""",
    )
    command = "python3 train.py {{load_checkpoint_dir}} {{save_checkpoint_dir}}"
    tuner = {"name": "PBT", "classArgs": {"population_size": 2}}
    yard.write(trialCommand=command, searchSpace={"x": choice(1, 2, 3)}, tuner=tuner, maxTrialNumber=4, isolate=True)
    yard.run()
    assert [trial["value"] for trial in yard.trials()] == [1, 1, 2, 2]
