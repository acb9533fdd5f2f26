"""Runs trials through task-spooler (`tsp`), so that they take turns with the other jobs of a shared machine."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import Field

from trialyard.errors import InputError
from trialyard.runner.transport.storage import FolderStorage
from trialyard.services.base import ServiceError, Status
from trialyard.services.platform import Check
from trialyard.services.storage_platform import StoragePlatform
from trialyard.spec.leases import Lease
from trialyard.spec.sections import Section
from trialyard.spec.values import PathText, Seconds

STATUSES = {
    "queued": Status("pending", "its job waits for a free slot of task-spooler"),
    "running": Status("running"),
    "finished": Status("gone", "its job has ended"),
    "skipped": Status("gone", "its job was skipped"),
}


class TaskSpoolerSection(Section):
    """The keys of `trainingService`, which a file spells in camelCase. Any other key is refused."""

    socket: PathText | None = Field(None, description="Picks the queue. Default: $TS_SOCKET, or the user's own.")
    working_directory: str = "~/.trialyard"
    start_timeout: Seconds | None = Field(None, description="How long a job may wait. Default: no limit.")


class Job(NamedTuple):
    id: str
    state: str


class TaskSpooler(StoragePlatform):
    section: TaskSpoolerSection
    paid = False
    location_keys = ("socket",)

    def request(self) -> dict[str, Any]:
        base = os.path.abspath(os.path.expanduser(self.section.working_directory))
        folder = os.path.join(base, self.context.uid)
        return {"socket": self._socket(), "folder": folder, "command": self.job_command(folder)}

    def submit(self, lease: Lease) -> None:
        socket = lease.request["socket"]
        if lease.id not in jobs(socket):  # A manager that died may have submitted it already.
            tsp(socket, "-L", f"trialyard-{lease.id}", "sh", "-c", lease.filled("command"))

    def poll(self, leases: Sequence[Lease]) -> Mapping[str, Status | None]:
        return {lease: STATUSES.get(job.state) for lease, job in jobs(leases[0].request["socket"]).items()}

    def open(self, lease: Lease) -> FolderStorage:
        return FolderStorage(lease.request["folder"])

    def cancel(self, lease: Lease) -> str | None:
        socket = lease.request["socket"]
        job = jobs(socket).get(lease.id)
        if job is None or job.state in ("finished", "skipped"):
            return None
        if not self.is_exiting(lease):
            # This fails if the job has just started or ended. The next call then sees its new state.
            tsp(socket, "-k" if job.state == "running" else "-r", job.id, check=False)
        return f"job {job.id} of task-spooler is still {job.state}."

    def preflight(self) -> None:
        if not shutil.which("tsp"):
            raise InputError("tsp is not on PATH. Install it: apt-get install task-spooler")
        super().preflight()

    def checks(self) -> dict[str, Check]:
        return {"queue": lambda: f"slots: {tsp(self._socket(), '-S').strip()}"}

    def _socket(self) -> str | None:
        return self.section.socket or os.environ.get("TS_SOCKET")


def jobs(socket: str | None) -> dict[str, Job]:
    """Our jobs in a queue, by the id of their lease."""
    rows = re.findall(r"^(\d+) +(\w+) .*?\[trialyard-(\w+)\]", tsp(socket, "-l"), re.MULTILINE)
    return {lease: Job(number, state) for number, state, lease in rows}


def tsp(socket: str | None, *arguments: str, check: bool = True) -> str:
    env = {name: value for name, value in {**os.environ, "TS_SOCKET": socket}.items() if value is not None}
    # A job is a child of the tsp that submits it. In a session of its own, it outlives the manager and Ctrl-C.
    done = subprocess.run(
        ["tsp", *arguments], env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, start_new_session=True
    )
    if check and done.returncode:
        raise ServiceError(f"tsp failed: {done.stderr.strip()}")
    return done.stdout
