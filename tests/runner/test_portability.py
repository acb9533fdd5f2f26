"""The runner on the oldest Python that it supports, and without /proc as on macOS."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.yard import ID, wait_for
from trialyard.runner.attempt.spawn import plain_words, spawn
from trialyard.runner.host import processes
from trialyard.runner.host.process_owners import ProcessOwners


def test_a_worker_with_only_python_3_8(yard, sshd):
    old = os.environ.get("TRIALYARD_TEST_OLD_PYTHON") or pytest.skip("needs TRIALYARD_TEST_OLD_PYTHON, a Python 3.8")
    yard.service = sshd().service({"pythonPath": old})
    yard.file("train.py", "import nni, nni.utils, sys\nprint('acc=3')\nnni.report_final_result(sys.version_info[1])")
    yard.file("data/set.csv", "")
    metrics = [{"name": "acc", "regex": r"acc=(\d)"}]
    yard.write(trialCommand="python train.py < data/set.csv", maxTrialNumber=1, metrics=metrics, data=["data"])
    yard.cli("doctor", "exp.yml")
    yard.run()
    assert yard.trials()[0]["metrics"] == {"default": 8, "acc": 3}
    yard.cli("delete", ID)


def test_ranks_on_two_workers_with_only_python_3_8(yard, sshd):
    old = os.environ.get("TRIALYARD_TEST_OLD_PYTHON") or pytest.skip("needs TRIALYARD_TEST_OLD_PYTHON, a Python 3.8")
    yard.service = {"platform": "remote", "nodes": 2, "machineList": [sshd().machine(pythonPath=old)] * 2}
    shutil.copy(Path(__file__).with_name("events") / "tensorflow.tfevents", yard.project)
    command = """cp *.tfevents "$TRIALYARD_OUTPUT_DIR/$NODE_RANK"-tfevents
        python -c 'import trialyard.runner.launch.mpi, trialyard.runner.metrics.monitor' &&
        python -c 'import trialyard; trialyard.callbacks.LightGBMCallback()'"""
    keys = {"launch": "local", "monitor": True, "metrics": {"tensorboard": "."}, "objective": "perf/time"}
    yard.write(trialCommand=command, maxTrialNumber=1, **keys)
    yard.run()
    assert yard.trials()[0]["value"] == 4


def test_without_proc_ps_finds_a_process_that_left_its_session(monkeypatch, tmp_path):
    monkeypatch.setattr(processes, "HAS_PROC", False)
    monkeypatch.setattr(processes, "adopt_orphans", lambda: False)
    env = {**os.environ, "TRIALYARD_RUNNER": tmp_path.name, "TRIALYARD_ATTEMPT": "a.1"}
    with subprocess.Popen(
        [sys.executable, "-c", "input()"], env=env, stdin=subprocess.PIPE, start_new_session=True
    ) as child:
        found = wait_for(lambda: ProcessOwners(tmp_path.name).scan({"a.1": -1, "b.1": -2}, None, {}))
        child.communicate(b"\n")
    assert {process.pid: set(owners) for process, owners in found.items()} == {child.pid: {"a.1"}}


@pytest.mark.parametrize(
    "command",
    ["prog a 'b c' \"d e\" --x=1e-5", "prog 'it'\"'\"'s' é", "prog  a", "prog ''", "prog '' 'a'", "prog a,b @c %d +e"],
)
def test_a_command_that_skips_the_shell_gets_the_words_that_bash_would_give(command):
    words = plain_words(command, {})
    by_bash = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"], text=True).split("\0")[:-1]
    assert words in ([], by_bash)


@pytest.mark.parametrize(
    "command", ["A=1 prog", "echo x", "prog *", "prog ~", 'prog "$A"', "a; b", "a\nb", "a #b", "a>b"]
)
def test_anything_that_bash_would_interpret_goes_to_bash(command):
    assert plain_words(command, {}) == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_trial_starts_in_its_own_session_with_default_signals(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/probe").write_text(
        "#!/bin/sh\npwd; readlink /proc/$$/fd/0; echo $A\n"
        "set -- $(cat /proc/$$/stat); [ $6 = $$ ] && echo leader\n"
        "echo $(( 0x$(awk '/SigIgn/ {print substr($2, 10)}' /proc/$$/status) & 0x1001000 ))\n"  # SIGXFSZ, SIGPIPE
    )
    (tmp_path / "bin/probe").chmod(0o755)
    process = spawn("probe", str(tmp_path), {"PATH": "bin:/usr/bin:/bin", "A": "a b"}, subprocess.PIPE, 2)
    printed = process.communicate()[0].decode()
    assert printed.splitlines() == [str(tmp_path.resolve()), "/dev/null", "a b", "leader", "0"]


@pytest.mark.parametrize(("command", "code"), [("exit 3", 3), ("eval exit 4", 4), (". /dev/null", 0), ("export A", 0)])
def test_a_built_in_that_is_no_program_reaches_bash(command, code):
    assert spawn(command, "/", {"PATH": os.defpath}, 1, 2).wait() == code
