"""The runner keeps its promises with a fork server, also with one that fails."""

import os
import re
import selectors
import signal
import sys

import pytest

from tests.rigs.gpus import Gpus
from tests.test_docs import ROOT, blocks
from tests.yard import ID, alive, wait_for
from trialyard.runner.attempt.spawn import spawn
from trialyard.runner.bundle import contents
from trialyard.runner.bundle.install import install
from trialyard.runner.host import processes
from trialyard.runner.preload import import_hint
from trialyard.runner.preload import servers as warm
from trialyard.runner.preload.python_command import Program, parse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="trials are forked only on Linux")

RUN = ("run", "exp.yml", "--id", ID, "--no-ui")


def write(yard, acts, heavy="", **keys):
    yard.file("heavy.py", f"import os\npid = os.getpid()\n{heavy}")
    yard.file("warm.py", "import heavy, os\nos.environ['SEEN_SERVER'] = str(heavy.pid)\nimport actor")
    yard.write(acts, trialCommand="python warm.py", preload=["heavy"], **keys)


def servers(yard, count):
    """The server of each trial that has started, or None for a cold one."""
    pids = [(int(start["env"]["SEEN_SERVER"]), start["pid"]) for start in yard.wait_starts(count)]
    return [server if server != own else None for server, own in pids]


def test_a_server_that_dies_or_hangs_costs_no_trial(yard):
    write(yard, ["wait:0", "wait:1", "wait:2", ""])
    run = yard.start(*RUN)
    for number, fault in enumerate([signal.SIGKILL, signal.SIGSTOP, signal.SIGKILL]):
        os.kill(servers(yard, number + 1)[-1], fault)
        yard.open(str(number))
    assert "died or hung 3 times" in run.finish()
    assert [(t["state"], t["attempts"]) for t in yard.trials()] == [("succeeded", 1)] * 4
    assert servers(yard, 4)[-1] is None
    yard.assert_nothing_left()


def test_whole_trees_are_ended_on_time_and_after_a_killed_runner(yard):
    write(yard, ["1/mark:hidden 1/hang hide mark:again hang"])
    # This one never calls exec, so all that it shows of an environment is the server's memory.
    orphan = "import os, time\nif not os.fork():\n    os.setsid()\n    os.fork() or time.sleep(600)\n    os._exit(0)\n"
    yard.file("warm.py", f"{orphan}os.wait()\n{(yard.project / 'warm.py').read_text()}")
    run = yard.start(*RUN)
    wait_for((yard.stage / "hidden").exists)
    first = yard.survivors()
    os.kill(yard.runners()[0], signal.SIGKILL)
    wait_for((yard.stage / "again").exists)
    assert all(servers(yard, 2))
    assert not any(map(alive, first))
    yard.cli("update", ID, "--set", "maxTrialDuration=0.1s")
    run.finish(1)
    assert yard.states() == ["timed_out"]
    yard.assert_nothing_left()


def test_a_slow_import_leaves_the_runner_free_to_stop(yard):
    write(yard, [""], heavy="import time; time.sleep(600)")
    run = yard.start(*RUN)
    wait_for(lambda: any("preloading heavy" in str(t["reason"]) or t["started"] for t in yard.trials()))
    yard.cli("stop", ID)
    run.finish(130)
    yard.assert_nothing_left()


def test_trials_do_not_wait_for_an_import_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "adopt_orphans", lambda: True)
    install(str(tmp_path / "bundle"), contents.contents()[1])
    (tmp_path / "stuck.py").write_text("import time; time.sleep(600)")
    events = []
    order = {"attempt": "a.1", "command": f"{sys.executable} -c pass", "preload": ["stuck"]}
    pool = warm.ForkServers(
        str(tmp_path), str(tmp_path / "bundle"), selectors.DefaultSelector(), lambda *_, **f: events.append(f)
    )
    try:
        assert pool.starter(order, {"cwd": "."}, {}) is None
        monkeypatch.setattr(warm, "IMPORT_S", 0)
        assert pool.starter(order, {"cwd": "."}, {}) is spawn
    finally:
        pool.close()
    assert "stuck is still being imported" in events[-1]["text"]


@pytest.mark.parametrize(("heavy", "forked"), [("", 2), ("os.getenv('CUDA_VISIBLE_DEVICES')", 1)])
def test_each_trial_has_its_own_gpu(yard, monkeypatch, heavy, forked):
    Gpus(yard.root / "gpus", 2).put_on_path(monkeypatch)
    write(yard, ["mark:a wait:b", "mark:b wait:a"], heavy, trialGpuNumber=1, trialConcurrency=2)
    assert ("heavy reads CUDA_VISIBLE_DEVICES" in yard.cli(*RUN).err) == bool(heavy)
    assert sorted(start["env"]["CUDA_VISIBLE_DEVICES"] for start in yard.starts()) == ["0", "1"]
    assert sum(map(bool, servers(yard, 2))) == forked


def test_with_python_3_8(yard, sshd):
    old = os.environ.get("TRIALYARD_TEST_OLD_PYTHON") or pytest.skip("needs TRIALYARD_TEST_OLD_PYTHON, a Python 3.8")
    yard.service = sshd().service({"pythonPath": old})
    write(yard, ["", "fail"], heavy="import sys; assert sys.version_info < (3, 9)")
    yard.cli(*RUN)
    assert [trial["reason"] for trial in yard.trials()] == [None, "exit code 3: the reason it failed"]
    assert all(servers(yard, 2))


@pytest.mark.parametrize(("path", "name"), [("site/library/part.py", "library.part"), ("own.py", "own")])
def test_run_suggests_preload_when_imports_dominate(yard, path, name):
    # Each later import takes as long as all that came before it, so that this holds on a machine of any speed.
    slow = """import os, time
began, again = os.path.getmtime("exp.yml"), os.path.exists("imported")
open("imported", "w").close()
time.sleep(time.time() - began if again else 0.4)"""
    yard.file("site/library/__init__.py", "")
    yard.file("site/library/part.py", "")
    yard.file("own.py", "import json\nfrom library import part")
    yard.file(path, f"from library import part\n{slow}" if name == "own" else slow)
    yard.file("train.py", "import own\n__import__('actor')")
    yard.write(["", "wait"], trialCommand="python train.py", env={"PYTHONPATH": "site"})
    run = yard.start(*RUN)
    wait_for(lambda: re.search(rf"preload: \[(library.part, )?{name}]", run.text), "the hint")
    yard.open()
    run.finish()
    yard.assert_nothing_left()


def test_a_run_that_ends_before_the_imports_are_timed_has_the_hint_too(yard):
    # The first trial's import is slow, and the next one, which is the timed one, never ends.
    slow = """import os, time
if not os.path.exists("imported"):
    open("imported", "w").close()
    time.sleep(0.4)
elif "TRIALYARD_TRIAL" not in dict(os.environ):
    open("timing", "w").close()
    time.sleep(600)
else:
    while not os.path.exists("timing"):
        time.sleep(0.01)
    time.sleep(os.path.getmtime("timing") - os.path.getmtime("exp.yml"))"""
    yard.file("own.py", slow)
    yard.file("train.py", "import own\n__import__('actor')")
    yard.write(["", ""], trialCommand="python train.py", maxTrialNumber=2)
    assert "preload: [own]" in yard.cli(*RUN).err
    yard.assert_nothing_left()


@pytest.mark.parametrize(("imports_s", "trial_s"), [(0.1, 0.15), (2, 5)])
def test_no_hint_where_imports_matter_little(imports_s, trial_s):
    assert import_hint.hint({"numpy": imports_s}, trial_s) is None


def test_the_manuals_example(yard):
    page = ROOT / "docs/preload.md"
    yard.file("exp.yml", blocks(page, "yaml")[0])
    yard.file("train.py", blocks(page, "python")[0])
    said = yard.run("--no-ui", "--set", "maxTrialNumber=3").err
    assert "cold in spite" not in said or "still being imported" in said
    assert all(0.3 < trial["value"] <= 1 for trial in yard.trials())


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("/env/bin/python3.12 -u a.py -u", (("/env/bin/python3.12", "-u"), "script", "a.py", ["-u"])),
        ("python -X dev -Bmpkg.a x\n", (("python", "-X", "dev", "-B"), "-m", "pkg.a", ["x"])),
        ("""python -c 'a  "$V"' "${V}/x" --y="$V" """, (("python",), "-c", 'a  "$V"', ["it's $W/x", "--y=it's $W"])),
    ],
)
def test_plain_python_commands(command, expected):
    assert parse(command, {"V": "it's $W"}) == (Program(*expected[:3]), expected[3])


@pytest.mark.parametrize(
    "rest",
    ["", "-", "-m", "-i a.py", "-V", "a.py $V", 'a.py "$RANDOM"', 'a.py "$(id)"', "a.py | cat", "a.py\nls", "a\\ b"],
)
def test_commands_that_are_not(rest):
    assert parse(f"python {rest}", {"V": "a b"}) is None
