"""The runner keeps its promises with a fork server, also with one that fails."""

import os
import selectors
import signal
import sys

import pytest

from tests.rigs.gpus import Gpus
from tests.test_docs import ROOT, blocks
from tests.yard import ID, alive, wait_for
from trialyard.runner.attempt.spawn import spawn
from trialyard.runner.bundle import contents
from trialyard.runner.host import processes
from trialyard.runner.preload.python_command import Program, parse
from trialyard.runner.preload.servers import ForkServers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="trials are forked only on Linux")

RUN = ("run", "exp.yml", "--id", ID, "--no-ui")


def write(yard, acts, heavy="", **keys):
    yard.file("heavy.py", f"import os\npid = os.getpid()\n{heavy}")
    yard.file("forked.py", "import heavy, os\nos.environ['SEEN_SERVER'] = str(heavy.pid)\nimport actor")
    yard.write(acts, trialCommand="python forked.py", preload=["heavy"], **keys)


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
    yard.file("forked.py", f"{orphan}os.wait()\n{(yard.project / 'forked.py').read_text()}")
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
    (tmp_path / "stuck.py").write_text("import time; time.sleep(600)")
    events = []
    order = {"attempt": "a.1", "command": f"{sys.executable} -c pass", "preload": ["stuck"]}
    pool = ForkServers(contents.install_here(str(tmp_path)), selectors.DefaultSelector(), events.append)
    try:
        assert pool.spawner(order, {"PWD": str(tmp_path)}) is None
        monkeypatch.setattr("trialyard.runner.preload.servers.IMPORT_S", 0)
        assert pool.spawner(order, {"PWD": str(tmp_path)}) is spawn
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


def write_imports(yard, path, source, **keys):
    yard.file("site/library/__init__.py", "")
    yard.file("site/library/part.py", "")
    yard.file("own.py", "import json\nfrom library import part")
    yard.file(path, f"open('imported', 'a').write('.')\n{source}")
    yard.file("train.py", "import own\n__import__('actor')")
    yard.write(trialCommand="python train.py --x {{x}}", env={"PYTHONPATH": "site"}, **keys)


@pytest.mark.parametrize(("path", "name"), [("site/library/part.py", "library.part"), ("own.py", "own")])
def test_doctor_suggests_preload_for_slow_imports(yard, path, name):
    write_imports(yard, path, "import time; time.sleep(0.3)")
    assert f"preload: [{name}]" in yard.cli("doctor", "exp.yml").out


@pytest.mark.parametrize(
    ("source", "keys"),
    [("import sys; sys.argv[1:]; open('trained', 'w')", {}), ("", {"preload": ["own"]})],
    ids=["it would do the trial's work", "preload is set"],
)
def test_doctor_does_not_suggest_preload_in_vain(yard, source, keys):
    write_imports(yard, "own.py", f"import time; time.sleep(0.3)\n{source}", **keys)
    assert "preload" not in yard.cli("doctor", "exp.yml").out.replace(str(yard.root), "")
    assert not (yard.project / "trained").exists()


def test_a_run_imports_only_for_its_trials(yard):
    write_imports(yard, "own.py", "import time; time.sleep(0.3)")
    yard.write(["", ""], trialCommand="python train.py", env={"PYTHONPATH": "site"})
    yard.cli(*RUN)
    assert (yard.project / "imported").read_text() == ".."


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
