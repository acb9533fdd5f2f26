"""What the leases of one service share."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from trialyard.manager.runtime import Executor, Job, Runtime
from trialyard.services.base import Service
from trialyard.store.writer import Writer

if TYPE_CHECKING:
    from trialyard.manager.leases.held_lease import HeldLease

# Each kind of call has threads of its own, so that calls that wait for hours cannot hold up a release.
# A "message" is a send, or a look at a mailbox. A "stream" is a read that waits for the runner.
Call = Literal["acquire", "interrupt", "connect", "message", "stream", "supply", "fetch", "release", "status", "renew"]
MAX_THREADS = 128  # For each kind of call, unless such a call may last for hours.


@dataclass
class LeaseContext:
    service: Service
    runtime: Runtime
    store: Writer
    # A lease enters itself in these when it changes or has something to send, so the pool never looks at the others.
    changed: dict["HeldLease", None] = field(default_factory=dict)
    unflushed: dict["HeldLease", None] = field(default_factory=dict)
    leases: dict[str, "HeldLease"] = field(default_factory=dict)  # By id.
    _executors: dict[Call, Executor] = field(default_factory=dict)

    def submit(self, kind: Call, job: Job) -> None:
        if kind not in self._executors:
            may_last_hours = kind == "stream" or (kind in ("acquire", "release") and self.service.waits_for_jobs)
            max_threads = math.inf if may_last_hours else MAX_THREADS
            self._executors[kind] = self.runtime.executor(f"{self.service.name}-{kind}", max_threads)
        self._executors[kind].submit(job)

    def close(self) -> None:
        for executor in self._executors.values():
            executor.close()
        self.service.close()
