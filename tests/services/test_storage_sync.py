"""Mail through a shared folder: a real sync process and runner, and the manager's side."""

import contextlib
import errno
import subprocess
import sys

import pytest

from tests.yard import wait_for
from trialyard.runner.bundle import contents
from trialyard.runner.bundle.install import install
from trialyard.runner.jobs.storage_sync import StorageSync
from trialyard.runner.protocol import decode, encode
from trialyard.runner.transport.storage import FolderStorage, spool_piece, state_file
from trialyard.services.base import NotReady
from trialyard.services.job_record import JobRecord
from trialyard.services.storage_channel import StorageChannel

MAILBOX = "runners/lease-0"


def read_all(storage):
    channel, events, ended = StorageChannel(storage, MAILBOX, None, JobRecord(0)), [], None

    def poll(call):
        with contextlib.suppress(NotReady):
            return [call()]

    wait_for(lambda: poll(lambda: channel.follow(0)))
    while ended is None:
        ((lines, ended),) = wait_for(lambda: poll(channel.receive))
        events += decode(lines)
    return events, ended


@pytest.fixture
def job(yard, tmp_path, monkeypatch):
    """Starts a sync process, which waits that long for a first word. The yard ends what it leaves."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    install(str(tmp_path / "bundle"), contents.contents()[1])
    argv = [sys.executable, tmp_path / "bundle" / contents.SYNC_ENTRY, tmp_path, MAILBOX]
    started = []
    yield lambda patience_s: started.append(subprocess.Popen([*argv, str(patience_s)])) or started[-1]
    for process in started:
        process.terminate()
        process.wait()


def test_a_job_that_nobody_speaks_to_leaves_and_its_spool_stays(job, tmp_path):
    assert job(0).wait() == 0
    events, _ = read_all(FolderStorage(str(tmp_path)))
    assert [event["type"] for event in events] == ["ready", "leaving", "exit"]


def test_a_job_that_is_started_anew_gets_no_second_runner(job, tmp_path):
    storage, first = FolderStorage(str(tmp_path)), job(600)
    wait_for(lambda: storage.get(state_file(MAILBOX)) and storage.get(spool_piece(MAILBOX, 0)))
    first.kill()
    first.wait()
    assert job(600).wait() == 1
    events, ended = read_all(storage)
    assert ([event["type"] for event in events], ended) == (["ready"], "the platform started its job anew")


def test_a_day_of_reports_makes_few_files_and_an_end_is_not_held_back(monkeypatch):
    class Spool:
        now, seconds = 0, 86400

        def receive(self, timeout_s):
            self.now += 1
            kind = {"type": "report", "step": self.now} if self.now % 1000 else {"type": "ended"}
            return encode([kind]), "it has left" if self.now > self.seconds else None

    spool, pieces = Spool(), {}
    monkeypatch.setattr("trialyard.runner.jobs.storage_sync.time", type("Clock", (), {"monotonic": lambda: spool.now}))
    sync = StorageSync(None, MAILBOX, "", "", 0)
    monkeypatch.setattr(sync, "publish", lambda offset, lines: lines and pieces.update({offset: lines}))
    sync._upload_events(spool)
    assert len(pieces) < 15_000
    text = bytearray()
    for offset, lines in pieces.items():
        assert offset == len(text) and b"ended" not in b"".join(lines.splitlines()[:-1])
        text += lines
    assert text.count(b"\n") == spool.now


def test_a_file_that_nfs_says_was_just_replaced_is_read_again(tmp_path, monkeypatch):
    storage, errors = FolderStorage(str(tmp_path)), [OSError(errno.ESTALE, "Stale file handle")]
    storage.put("a/state", b"new")

    def stale_once(*arguments):
        if errors:
            raise errors.pop()
        return open(*arguments)

    monkeypatch.setattr("trialyard.runner.transport.storage.open", stale_once, raising=False)
    assert (storage.get("a/state"), storage.get("b/c/state")) == (b"new", None)
