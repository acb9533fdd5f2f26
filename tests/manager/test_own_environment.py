"""An experiment goes on in the environment that it ran in, and its store holds none of that environment's secrets."""

import os

import pytest

from tests.yard import ID, wait_for
from trialyard.errors import InputError
from trialyard.manager.control import detach
from trialyard.store import lock

SECRETS = {"HUB_TOKEN": "hunter1", "SEEN_LOGIN": "hunter2-again", "DB_PATH": "pg://me:hunter3@db", "PIN": "9876543210"}


def run_once(yard, monkeypatch):
    for name, value in {**SECRETS, "SEEN_DATA": str(yard.stage), "CUDA_VISIBLE_DEVICES": "2,3"}.items():
        monkeypatch.setenv(name, value)
    yard.write(maxTrialNumber=1)
    yard.run()
    yard.cli("update", ID, "--set", "maxTrialNumber=2")


def test_the_dashboard_resumes_with_the_experiments_own_variables(yard, monkeypatch):
    run_once(yard, monkeypatch)
    monkeypatch.setenv("SEEN_DATA", "/")
    monkeypatch.setenv("SEEN_OF_THE_SERVER", "another run's")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    detach.resume(yard.folder, from_server=True)
    wait_for(lambda: not lock.is_held(yard.folder))
    first, second = ({k: v for k, v in one["env"].items() if k[:4] in ("SEEN", "CUDA")} for one in yard.starts())
    assert second == first
    stored = b"".join(path.read_bytes() for path in yard.folder.glob("experiment.sqlite*"))
    assert not [name for name, value in SECRETS.items() if value.encode() in stored]


def test_it_refuses_where_it_cannot_and_a_shell_names_the_differences(yard, monkeypatch):
    run_once(yard, monkeypatch)
    monkeypatch.delenv("SEEN_LOGIN")
    with pytest.raises(InputError, match=f"SEEN_LOGIN.*trialyard resume {ID}"):
        detach.resume(yard.folder, from_server=True)
    assert len(yard.starts()) == 1
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("SEEN_NEW", "hunter4")
    monkeypatch.setenv("TMUX_PANE", f"%{os.getpid()}")
    said = yard.cli("resume", ID).err
    assert ": CUDA_VISIBLE_DEVICES (another value), SEEN_LOGIN (no longer set), SEEN_NEW (new)." in said
    assert "hunter" not in said
    assert "differ" not in yard.cli("resume", ID).err
