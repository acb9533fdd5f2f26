import contextlib
import errno
import fcntl
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.yard import ID, Background, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's prlimit and mount namespaces")

# While the disk is full, one trial reports and one fails to save a file. Two are yet to start.
ACTS = ["steps:1 wait:first steps:2:1 wait mark:reports steps:300:2", "1/wait 1/mark:saves save", "", ""]
CURVE = [{"step": step, "default": 1} for step in range(300)]


class SmallDisk:
    """A tmpfs that only commands started with `prefix` see."""

    def __init__(self, point):
        point.mkdir()
        own, enter = (["--map-root-user"], ["--user", "--preserve-credentials"]) if os.geteuid() else ([], [])
        script = 'mount -t tmpfs -o size=8m small "$0" && echo mounted && exec cat'
        argv = ["unshare", *own, "--mount", "--propagation", "private", "sh", "-c", script, point]
        self._holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self._holder.stdout.readline():
            self.close()
            pytest.skip("needs the right to mount a tmpfs in a private namespace")
        self.point = point
        self.prefix = ["nsenter", f"--target={self._holder.pid}", *enter, "--mount"]
        self._filler = Path(f"/proc/{self._holder.pid}/root{point}/filler")

    def fill(self):
        """The runner's probe takes some room for an instant, and that must not be left over."""
        with self._filler.open("ab", buffering=0) as file:
            wait_for(lambda: _fill(file))

    def free(self):
        self._filler.unlink()
        wait_for_runners_to_see_room(self._filler.parent)

    def close(self):
        self._holder.communicate()


def wait_for_runners_to_see_room(folder):
    """On a slow machine, a resume could be paused again before they have looked."""
    for spool in folder.glob("*/runners/*/spool"):
        with contextlib.suppress(FileNotFoundError), spool.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)


def _fill(file):
    try:
        while True:
            file.write(bytes(4096))
    except OSError as error:
        assert error.errno == errno.ENOSPC
    probing = any("room" in names for _, _, names in os.walk(Path(file.name).parent))
    return not probing and os.statvfs(file.fileno()).f_bfree == 0


@pytest.fixture
def disk(yard):
    disk = SmallDisk(yard.root / "small")
    yield disk
    yard.close()
    disk.close()


def wait_for_the_trials_to_meet_it(yard):
    yard.open("first")
    yard.open()
    wait_for(lambda: {"reports", "saves"} <= set(os.listdir(yard.stage)), "the trials to go on")


def assert_whole(trials):
    assert [(trial["state"], trial["value"]) for trial in trials] == [("succeeded", x) for x in (1, 2, 3, 4)]
    assert (trials[0]["attempts"], trials[0]["intermediate"]) == (1, CURVE)


def test_the_managers_disk_fills_up(yard, disk):
    def start(*argv):
        command = [*disk.prefix, "env", f"TRIALYARD_HOME={disk.point}", sys.executable, "-m", "trialyard", *argv]
        yard._started.append(Background(command, yard.root / f"{len(yard._started)}.log"))
        return yard._started[-1]

    yard.write(ACTS, trialConcurrency=2)
    run = start("run", yard.project / "exp.yml", "--id", ID, "--no-ui")
    yard.wait_starts(2)
    disk.fill()
    wait_for_the_trials_to_meet_it(yard)
    said = run.finish(1)
    assert f"disk of {disk.point / ID} is full, so the run is paused" in said
    assert f"Free some room, then: trialyard resume {ID}" in said
    disk.fill()  # with what the store's log has given back
    assert "is full, so the run is paused" in start("resume", ID, "--no-ui").finish(1)
    disk.free()
    start("resume", ID, "--no-ui").finish()
    subprocess.run([*disk.prefix, "cp", "-r", disk.point, yard.home], check=True)
    assert_whole(yard.trials())
    yard.assert_nothing_left()


def test_a_workers_disk_fills_up(yard, disk, sshd):
    if os.geteuid():
        pytest.skip("needs root, as sshd cannot run in a user namespace")
    yard.service = sshd(prefix=disk.prefix).service({"workingDirectory": str(disk.point)})
    yard.write(ACTS, trialConcurrency=2)
    run = yard.start("run", "exp.yml", "--id", ID, "--no-ui")
    yard.wait_starts(2)
    disk.fill()
    wait_for_the_trials_to_meet_it(yard)
    error = run.finish(1).partition("error: ")[2]
    assert error.startswith("remote 127.0.0.1")
    assert f"the disk of {disk.point}" in error
    assert f"Free some room, then: trialyard resume {ID}" in error
    assert "failed" not in yard.states()
    disk.free()
    yard.cli("resume", ID, "--no-ui")
    assert_whole(yard.trials())
    yard.assert_nothing_left()


def limit_files(pid, size):
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_store_and_a_spool_that_cannot_grow(yard):
    """A limit on the size of files stands in for a full disk, and needs no root."""
    yard.write(ACTS, trialConcurrency=2)
    run = yard.start("run", "exp.yml", "--id", ID, "--no-ui")
    yard.wait_starts(2)
    limit_files(run.process.pid, 4096)
    yard.open("first")
    assert "Check that the disk has room" in run.finish(1)
    [runner] = yard.runners()
    limit_files(runner, 0)
    wait_for_the_trials_to_meet_it(yard)
    wait_for(lambda: not yard.survivors(), "the trials to end, with their results only in the runner's memory")
    # An idle runner would soon leave, were it not for those results.
    said = yard.cli("resume", ID, "--no-ui", "--set", "trainingService.orphanTimeout=0.1", code=1).err
    assert f"local: the disk of {yard.folder} is full, so the run is paused" in said
    limit_files(runner, resource.RLIM_INFINITY)
    wait_for_runners_to_see_room(yard.home)
    yard.cli("resume", ID, "--no-ui", "--set", "trainingService.orphanTimeout=")
    assert_whole(yard.trials())
    assert len(yard.starts()) == 4
    yard.assert_nothing_left()
