"""Today's manager takes over from the last release, whose real manager and runner come from the git history.

In a checkout without that commit, such as a shallow clone or a source archive, those tests skip.
"""

import configparser
import subprocess

import pytest

from tests.test_docs import ROOT
from tests.yard import ID, wait_for
from trialyard.runner import protocol
from trialyard.runner.bundle import contents

RELEASE = "03d26d6"
SERVICES = ["local", pytest.param("remote", marks=pytest.mark.ssh)]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder for PYTHONPATH, with the released package and its entry points."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE, "trialyard", "setup.cfg"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE} in the git history: git fetch --unshallow")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    setup = configparser.ConfigParser(interpolation=None)
    setup.read(folder / "setup.cfg")
    (info := folder / "trialyard-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: trialyard\nVersion: 0.1.0\n")
    groups = setup["options.entry_points"].items()
    (info / "entry_points.txt").write_text("".join(f"[{group}]{points}\n" for group, points in groups))
    return folder


@pytest.fixture(params=SERVICES)
def orphans(request, yard, release, monkeypatch):
    """The release has started two of four trials, and its manager has been killed."""
    if request.param == "remote":
        yard.service = request.getfixturevalue("sshd")().service({})
    yard.write(["wait:first mark:done", "wait:second", "", ""], trialConcurrency=2)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(release))
        manager = yard.start("run", "exp.yml", "--id", ID, "--no-ui")
    yard.wait_starts(2)
    manager.kill()


def has_todays_runner(start):
    return contents.contents()[0] in start["env"].get("TRIALYARD_BASH_ENV", "")


def test_its_trials_finish_and_count_once_and_new_ones_get_a_new_runner(yard, orphans):
    yard.open("first")  # This trial ends while no manager is there.
    wait_for((yard.stage / "done").exists)
    manager = yard.start("resume", ID, "--no-ui")
    wait_for(lambda: "trial 0 succeeded" in manager.text)
    yard.open("second")
    manager.finish()

    results = [(trial["state"], trial["attempts"], trial["value"]) for trial in yard.trials()]
    assert results == [("succeeded", 1, value) for value in (1, 2, 3, 4)]
    assert [has_todays_runner(start) for start in yard.starts()] == [False, False, True, True]
    yard.assert_nothing_left()


def test_its_trials_can_be_stopped(yard, orphans):
    yard.cli("stop", ID)
    assert len(yard.starts()) == 2
    yard.assert_nothing_left()


def test_a_runner_of_a_newer_protocol_is_refused(yard, monkeypatch):
    files = dict(contents.contents()[1])
    files["trialyard/runner/protocol.py"] += f"VERSION = {protocol.VERSION + 1}\n"
    monkeypatch.setattr(contents, "contents", lambda: ("bundle-newer", files))
    yard.write([""])
    assert "is from a newer Trialyard. Upgrade" in yard.run("--no-ui", code=1).err
    assert len(yard.runners()) == 1  # It is left for a manager that can talk to it.


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        ({"type": "ready"}, {"version": 1}),
        ({"type": "capacity", "version": 7}, {"version": 7}),
        ({"type": "leaving", "reason": "its disk is full"}, {"reason": "disk_full"}),
        ({"type": "exit", "reason": "idle"}, {"reason": "idle"}),
        ({"type": "ended", "cause": "its disk is full"}, {"cause": "disk_full"}),
        ({"type": "started"}, {"code": None}),
    ],
)
def test_the_events_of_version_1_are_read_in_todays_form(sent, read):
    assert list(protocol.decode_events(protocol.encode([sent]))) == [sent | read]
