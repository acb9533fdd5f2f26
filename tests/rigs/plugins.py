"""Services and tuners that another package might offer. They reach Trialyard through entry points."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from trialyard.runner import layout, lifecycle
from trialyard.runner.bundle import contents
from trialyard.runner.bundle.install import install
from trialyard.search.tuners.plain import Random
from trialyard.services.base import Status
from trialyard.services.local import Local

ENTRY_POINTS = """
[trialyard.services]
pair = tests.rigs.plugins:Pair
jobs = tests.rigs.plugins:Jobs
[trialyard.tuners]
Stubborn = tests.rigs.plugins:Stubborn
"""


def register(yard, monkeypatch):
    """For commands that `yard.start` runs."""
    info = yard.root / "site" / "trialyard_test_plugins-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: trialyard-test-plugins\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(info.parent), str(Path(__file__).parents[2])]))


class Pair(Local):
    """One lease of two runners."""

    def plan(self, concurrency):
        return [replace(place, nodes=2) for place in super().plan(concurrency)]


class Jobs(Local):
    """A batch system: a lease is a job that runs one trial. It stays in the queue while $STAGE/queue exists."""

    poll_s = 0.05

    def __init__(self, section, context):
        super().__init__(section, context)
        self._jobs = {}

    def plan(self, concurrency):
        (place,) = super().plan(concurrency)
        return [replace(place, name=f"job-{n}", once=True) for n in range(concurrency)]

    def acquire(self, lease):
        name, files = contents.contents()
        root, stage = self.context.folder, self.section.env["STAGE"]
        install(str(root / "runners" / name), files)
        runner = [sys.executable, root / "runners" / name / lifecycle.ENTRY, root, root / layout.mailbox(lease.id, 0)]
        job = 'while [ -e "$0/queue" ]; do sleep 0.02; done; "$@"; echo $? >>"$0/exit-codes"'
        self._jobs[lease.id] = subprocess.Popen(["sh", "-c", job, stage, *runner], start_new_session=True)

    def release(self, lease):
        """A job whose runner has not started yet would start it later."""
        started = (self.context.folder / layout.mailbox(lease.id, 0) / "spool").exists()
        if job := self._jobs.get(lease.id):
            if not started:
                os.killpg(job.pid, signal.SIGKILL)
            super().release(lease)
            job.wait()

    def status(self, leases):
        queued = os.path.exists(f"{self.section.env['STAGE']}/queue")
        return {
            lease.id: Status("pending", "queued behind others") if queued else Status("running") for lease in leases
        }

    def connect(self, lease, node):
        if not (self.context.folder / layout.mailbox(lease.id, node) / "spool").exists():
            raise OSError("the job has not started")
        return super().connect(lease, node)


class Stubborn(Random):
    """Its second suggestion waits for $TUNER_GATE, and its third raises."""

    calls = 0

    def suggest(self):
        self.calls += 1
        while self.calls == 2 and not os.path.exists(os.environ["TUNER_GATE"]):
            time.sleep(0.01)
        if self.calls == 3 and os.environ.get("TUNER_BREAKS"):
            raise ZeroDivisionError("a bug in the tuner")
        return super().suggest()
