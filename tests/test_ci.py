"""The parts of the test machinery that could hide a failure."""

import os
import signal
import subprocess
import sys

import pytest

from tests.test_docs import ROOT
from tests.yard import ID, Background, alive, wait_for

SIDE_BY_SIDE = ROOT / ".ci/side-by-side"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="CI and forked commands are for Linux")


def stage(yard, name, script):
    path = yard.file(name, f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return f"./{name}"


@on_linux
@pytest.mark.parametrize(("ending", "code"), [("exit 0", 0), ("exit 3", 1), ("kill -9 $$", 1)])
def test_stages_overlap_and_any_failure_fails_the_whole(yard, ending, code):
    stages = [
        stage(yard, "waits", "until [ -e last-ran ]; do sleep 0.02; done; echo waited"),
        stage(yard, "ends", f"echo its last words >&2; {ending}"),
        stage(yard, "last", "touch last-ran"),
    ]
    done = subprocess.run([SIDE_BY_SIDE, "2", *stages], cwd=yard.project, capture_output=True, text=True)
    assert done.returncode == code
    assert "waited" in done.stdout and "its last words" in done.stdout
    assert ("Failed: ./ends\n" in done.stderr) == bool(code)


@on_linux
def test_an_interrupted_run_ends_its_stages_and_shows_their_output(yard):
    hangs = stage(yard, "hangs", "echo so far; sleep 600 & echo $! >pid.partial; mv pid.partial pid; wait")
    run = Background([SIDE_BY_SIDE, "2", hangs], yard.root / "log", cwd=yard.project)
    wait_for((yard.project / "pid").exists)
    run.signal(signal.SIGTERM)
    assert "so far" in run.finish(130)
    wait_for(lambda: not alive(int((yard.project / "pid").read_text())), "the stage's child to end")


@on_linux
def test_a_forked_command_acts_as_a_fresh_one(yard, monkeypatch):
    yard.start("--version").finish()  # so that the server is older than the variable
    monkeypatch.setenv("SEEN_LATE", "yes")
    refusals = [yard.start("status", ID, fresh=fresh).finish(2) for fresh in (False, True)]
    assert refusals[0] == refusals[1] != ""
    yard.write(["hang"])
    run = yard.start()
    (start,) = yard.wait_starts(1)
    assert (start["env"]["SEEN_LATE"], start["cwd"]) == ("yes", os.path.realpath(yard.project))
    run.signal(signal.SIGKILL)
    run.finish(-signal.SIGKILL)
