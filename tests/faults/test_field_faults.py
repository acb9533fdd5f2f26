"""Faults of other tuners that no test of a single feature shows. docs/faults.md maps each kind to its tests."""

import errno
import fcntl
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import trialyard
from tests.yard import ID, choice, wait_for
from trialyard.ask_and_tell import NothingToAsk
from trialyard.spec.load import load_file

ROOT = Path(__file__).parents[2]


def test_each_test_that_the_manual_names_exists():
    rows = re.findall(r"^\| `[a-z-]+` \|.*$", (ROOT / "docs/faults.md").read_text(), re.MULTILINE)
    assert len(rows) == 38
    for row in rows:
        named = re.findall(r"\[(\w+)\]\(\.\./(tests/[\w/]+\.py)\)", row)
        assert named, row
        for name, file in named:
            assert f"def test_{name}(" in (ROOT / file).read_text(), (name, file)


def sockets(pid):
    found = set()
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        try:
            found.update(re.findall(r"^socket:\[(\d+)\]", os.readlink(fd)))
        except FileNotFoundError:
            continue
    return found


def listening():
    tables = [path.read_text() for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    return {row[9] for table in tables for row in map(str.split, table.splitlines()) if row[3] == "0A"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ssh_needs_no_way_back_no_proxy_and_no_second_login(yard, sshd, monkeypatch):
    server = sshd()  # it takes keys only
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.setblocking(False)
        proxies = {f"{kind}_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}" for kind in ("http", "https", "all")}
        for name, value in proxies.items():
            monkeypatch.setenv(name, value)
        yard.service = server.service({"workingDirectory": "~/my 'work' \"here\"", "env": proxies})
        yard.write(["steps:1 save wait"])
        run = yard.start("run", "exp.yml", "--id", ID, "--no-ui")
        wait_for(lambda: [trial["intermediate"] for trial in yard.trials()] == [[{"step": 0, "default": 1}]])
        assert sockets(run.process.pid) and not sockets(run.process.pid) & listening()
        assert [sockets(pid) for pid in yard.runners()] == [set()]
        yard.open()
        run.finish()
        assert list(server.home.glob("my 'work' \"here\"/*/trials/*/output/model.txt"))
        yard.cli("delete", ID)
        assert not list(server.home.rglob("model.txt"))
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert "password" not in server.log


def test_two_accounts_on_one_host_keep_out_of_each_others_way(yard, sshd):
    servers = [sshd(guest=True), sshd()]
    for server in reversed(servers):
        yard.service = server.service()
        yard.write([""], trialCommand="""echo 'trialyard: {"default": 1}'""")
        yard.cli("run", "exp.yml", "--id", server.user, "--no-ui")
        assert yard.states(server.user) == ["succeeded"]
    scratch = [(server.home / ".trialyard").stat() for server in servers]
    assert [found.st_mode & 0o777 for found in scratch] == [0o700] * 2
    assert scratch[0].st_uid != scratch[1].st_uid


def test_tpe_trains_each_of_96_combinations_once_and_then_ends():
    space = {name: choice(*range(size)) for name, size in zip("abcd", (2, 3, 4, 4), strict=True)}
    search, seen = trialyard.Search(space, tuner="TPE", mode="minimize", seed=0), []
    for _ in range(96):
        asked = search.ask()
        seen.append(tuple(asked.params.values()))
        search.tell(asked, sum(seen[-1]))
    assert len(set(seen)) == 96
    with pytest.raises(NothingToAsk, match="every point"):
        search.ask()


YAML_SPACE = """
  # a comment
  lr: {_type: loguniform, _value: [1e-5, 1E-1]}  # and another
  decay:
    _type: choice
    _value:
      - 1e-5
      - 5e+2
"""
JSON_SPACE = """// a comment
{"lr": {"_type": "loguniform", "_value": [1e-5, 1E-1]}, "decay": {"_type": "choice", "_value": [1e-5, 5e+2]}}"""


@pytest.mark.parametrize("key", [f"searchSpace:{YAML_SPACE}", "searchSpaceFile: s.yml", "searchSpaceFile: s.json"])
def test_exponents_without_a_point_are_numbers_everywhere(yard, key):
    yard.file("s.yml", YAML_SPACE)
    yard.file("s.json", JSON_SPACE)
    space = load_file(yard.file("exp.yml", f"trialCommand: x\n{key}")).spec.search_space
    assert [parameter["_value"] for parameter in space.values()] == [[0.00001, 0.1], [0.00001, 500.0]]


def test_a_file_system_without_locks_is_refused_with_the_fix(yard, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    yard.write([""])
    monkeypatch.setattr(fcntl, "flock", refuse)
    assert "Mount it with locking" in yard.run(code=2).err
    assert yard.starts() == yard.trials() == []


def test_a_log_is_there_while_its_trial_hangs_and_after_a_kill_or_a_timeout(yard):
    yard.write(["print:first hang", "print:second hang"], trialConcurrency=2)
    run = yard.start("run", "exp.yml", "--id", ID, "--no-ui")
    pids = {start["params"]["x"]: start["pid"] for start in yard.wait_starts(2)}
    yard.wait_states("running", "running")
    wait_for(lambda: [yard.cli("logs", ID, n).out for n in (0, 1)] == ["first\n", "second\n"])
    os.kill(pids[1], signal.SIGKILL)
    yard.wait_states("failed", "running")
    yard.cli("update", ID, "--set", "maxTrialDuration=0.1s")
    run.finish(1)
    assert yard.states() == ["failed", "timed_out"]
    assert [yard.cli("logs", ID, n).out for n in (0, 1)] == ["first\n", "second\n"]


def test_verdicts_are_the_same_in_every_process(yard):
    """A set of names is in another order for each hash seed."""
    benchmarks = ["gemm", "nccl", "disk", "mem"]
    nodes = [{"node": f"n{number}"} for number in range(6)]
    for number, node in enumerate(nodes):
        for index, name in enumerate(benchmarks):
            node |= {f"{name}/bw": 100 - 4 * number, f"{name}/return_code": int(number == index)}
    yard.file("data.jsonl", "".join(json.dumps(node) + "\n" for node in nodes))
    yard.file("baseline.json", json.dumps({f"{name}/bw": 100 for name in benchmarks}))
    codes = {
        "function": "failure_check",
        "criteria": "lambda x: x > 0",
        "metrics": [f"{b}/return_code" for b in benchmarks],
    }
    slow = {"function": "variance", "criteria": "lambda x: x < -0.18", "metrics": [f"{b}/bw" for b in benchmarks]}
    rules = {"codes": codes | {"categories": "Codes"}, "slow": slow | {"categories": "Slow"}}
    yard.file("rules.yml", json.dumps({"superbench": {"rules": rules}}))
    argv = ["suite", "diagnose", "data.jsonl", "-r", "rules.yml", "-b", "baseline.json", "--json"]
    ours = yard.cli(*argv, code=1).out
    assert [row["index"] for row in json.loads(ours)] == ["n5", "n1", "n3", "n0", "n2"]  # As SuperBench sorts them.
    for seed in "12":
        env = os.environ | {"PYTHONHASHSEED": seed}
        theirs = subprocess.run(
            [sys.executable, "-m", "trialyard", *argv], cwd=yard.project, env=env, capture_output=True
        )
        assert theirs.stdout.decode() == ours
