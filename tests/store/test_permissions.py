"""Stored work is its owner's alone, or a team's where the folder above is shared on purpose."""

import grp
import os
import pwd
import subprocess
from types import SimpleNamespace

import pytest

from tests.web.searches import losses, search
from tests.yard import ID
from trialyard import permissions
from trialyard.compat.importing.staging import _publish, _staging
from trialyard.runner.transport.relay import Worker
from trialyard.services.shared_storage import SharedFolder
from trialyard.store import home
from trialyard.store.lock import Lock
from trialyard.suites import dates

TEAM, MEMBER, OUTSIDER = 61000, 61001, 61002


@pytest.fixture(autouse=True)
def umask():
    before = os.umask(0o002)
    yield
    os.umask(before)


@pytest.fixture
def group(monkeypatch):
    """The system's record of this user's group, which starts as a personal one."""
    record = SimpleNamespace(gr_name="ada", gr_mem=[])
    monkeypatch.setattr(pwd, "getpwuid", lambda _: SimpleNamespace(pw_name="ada"))
    monkeypatch.setattr(grp, "getgrgid", lambda _: record)
    return record


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize(
    "above, name, members, expected",
    [
        (0o755, "lab", [], 0o700),
        (0o1777, "lab", [], 0o700),
        (0o777, "lab", [], 0o700),
        (0o775, "ada", [], 0o700),
        (0o2775, "ada", ["ada"], 0o700),
        (0o775, "ada", ["bob"], 0o770),
        (0o775, "lab", [], 0o770),
        (0o3770, "lab", [], 0o770),
        (0o2755, "lab", [], 0o750),
    ],
)
def test_a_new_folder_is_private_unless_the_one_above_is_shared(yard, group, above, name, members, expected):
    group.gr_name, group.gr_mem = name, members
    yard.stage.chmod(above)
    with home.make_folder(ID, yard.stage / "runs") as held:
        assert mode(held.folder) == expected
        assert mode(held.folder.parent) == (0o755 if expected == 0o700 else expected)
    assert mode(yard.home) == 0o700


def test_what_an_earlier_release_left_open_is_closed(yard, group):
    old, resumed = search(yard.folder, losses(1)), search(yard.root / "elsewhere" / "resumed", losses(1))
    linked = search(yard.root / "elsewhere" / "linked", losses(1))
    (yard.home / "linked").symlink_to(linked)
    (other := yard.home / "no-experiment").mkdir()
    with home.make_folder("new", None), Lock(resumed):
        assert [mode(folder) for folder in (old, linked, resumed, yard.home / "new")] == [0o700] * 4
    assert mode(other) == mode(yard.home) == 0o775


def test_what_the_owner_has_chosen_for_one_experiment_stays(yard, group):
    group.gr_name = "lab"
    shown, hidden = search(yard.folder, losses(1)), search(yard.stage / "hidden", losses(1))
    for folder, chosen in {yard.home: 0o755, shown: 0o2750, yard.stage: 0o2770, hidden: 0o700}.items():
        folder.chmod(chosen)
    with Lock(shown), Lock(hidden):
        assert (mode(shown), mode(hidden)) == (0o750, 0o700)


def test_a_loaded_experiment_a_suites_home_and_shared_storage_are_private(yard, group, monkeypatch):
    search(yard.folder, losses(1), trialCodeDirectory=str(yard.project))
    yard.cli("nnictl", "experiment", "save", ID)
    monkeypatch.setenv("TRIALYARD_HOME", str(yard.stage / "home"))
    with dates.locked():
        assert mode(home.home()) == 0o700
    yard.cli("nnictl", "experiment", "load", "-p", f"nni_experiment_{ID}.zip", "-c", ".", "-l", yard.stage)
    assert mode(yard.stage / ID) == 0o700

    points = {"local_mount_point": str(yard.stage), "remote_mount_point": "/mnt", "local_mounted": "usermount"}
    share = SharedFolder(SimpleNamespace(storage_type="NFS", nfs_server="nfs", exported_directory="/", **points), "uid")
    share.prepare()
    assert mode(share.local) == 0o700


def test_an_imported_experiment_and_a_workers_folder_are_private(yard, group):
    with _staging(yard.stage / ID) as stage:
        _publish(stage, yard.stage / ID)
    worker = Worker(str(yard.stage / "bundle"), "uid")
    worker.storage("put", "mail/in/0", b"")
    assert mode(yard.stage / ID) == mode(yard.home) == mode(yard.stage / "uid") == 0o700


def test_a_private_experiment_and_another_members_killed_run_are_refused_with_their_user(yard, group, monkeypatch):
    closed = search(yard.home / "closed", losses(1))
    (closed / "experiment.sqlite").unlink()  # Another user would not find it.
    (mailbox := search(yard.folder, losses(1)) / "runners" / "lease-0").mkdir(parents=True)
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, how: path not in (closed, mailbox) and access(path, how))
    assert "private to the user ada" in yard.cli("status", "closed", code=2).err
    assert "The user ada ran exp last" in yard.cli("resume", ID, "--no-ui", code=2).err


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be other users")
@pytest.mark.parametrize("has_acls", [True, False])
def test_a_member_of_the_team_can_use_every_file_and_nobody_else_any(yard, monkeypatch, has_acls):
    if not has_acls:
        monkeypatch.setattr(permissions, "_override_umask", lambda _: None)
    os.umask(0o077)
    yard.home.mkdir()
    os.chown(yard.home, -1, TEAM)
    yard.home.chmod(0o775)
    yard.write(["print:1"])
    yard.run("--no-ui")

    def find(user, groups, *tests):
        argv = ["find", ID, "!", "-type", "l", *tests]
        done = subprocess.run(argv, cwd=yard.home, user=user, group=user, extra_groups=groups, capture_output=True)
        return done.stdout.decode().splitlines()

    everything = find(0, [])
    assert len(everything) > 20 and find(MEMBER, [TEAM], "-readable", "-writable") == everything
    assert find(OUTSIDER, [], "-readable") == []
