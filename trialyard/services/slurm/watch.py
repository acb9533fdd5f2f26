"""The status of leases, from listings that grow rarer while nothing changes."""

import math
import time
from collections.abc import Sequence

from trialyard.services.base import Status
from trialyard.services.slurm import job
from trialyard.services.slurm.cluster import Cluster, Listing
from trialyard.services.slurm.states import Job, end_of, status_of
from trialyard.spec.leases import Lease, LeaseState

# Results and a job's start and orderly end come through the shared folder, and do not wait for these.
SHORTEST_S = 2.0
LONGEST_S = 30.0
LOG_TAIL = 4000


class Watch:
    """For one thread."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._since: dict[str, float] = {}  # when each lease was first known to have a job
        self._known: dict[str, Status] = {}
        self._has_run: set[str] = set()
        self._pause = SHORTEST_S
        self._asked_at = self._read = -math.inf

    def statuses(self, leases: Sequence[Lease]) -> dict[str, Status]:
        """After a failure, what was known stands until the next listing."""
        active = [lease for lease in leases if lease.state is LeaseState.ACTIVE]
        for lease in active:
            if lease.id not in self._since:
                self._since[lease.id], self._pause = time.monotonic(), SHORTEST_S
        if active and time.monotonic() > max(self._asked_at, self._cluster.latest.began) + self._pause:
            self._pause = min(1.5 * self._pause, LONGEST_S)
            try:
                self._cluster.listing(patience_s=0)
            finally:
                self._asked_at = time.monotonic()
        if (listing := self._cluster.latest).began > self._read:  # a release may have asked for it
            self._read = listing.began
            self._take(listing, [lease for lease in active if self._since[lease.id] < listing.began])
        submitting = Status("pending", "its job is being submitted")
        found = {lease.id: submitting for lease in leases if lease.state is LeaseState.REQUESTED}
        return found | {lease.id: self._known[lease.id] for lease in active if lease.id in self._known}

    def _take(self, listing: Listing, leases: list[Lease]) -> None:
        leases = [lease for lease in leases if self._known.get(lease.id, Status("pending")).state != "gone"]
        ids = {lease.id: self._cluster.id_of(lease.id) for lease in leases if not listing.of(lease.id)}
        asked = list(filter(None, ids.values()))
        history = self._cluster.history(asked) if asked else {}
        for lease in leases:
            number = ids.get(lease.id) or job.name(lease.id)
            recalled = Job(number, "", history.get(number, ""))  # accounting lags, so it may still say RUNNING
            ended = recalled if recalled.over else recalled._replace(state="COMPLETED")
            one = min(listing.of(lease.id), key=lambda one: one.over, default=ended)
            if one.state == "RUNNING":
                self._has_run.add(lease.id)
            if one.over:
                log = self._cluster.gateway.storage.get(job.log_file(lease.id))
                secrets = self._cluster.gateway.secrets
                text = None if log is None else secrets.text(log.decode(errors="replace"))[-LOG_TAIL:]
                self._known[lease.id] = end_of(one, text, once=not lease.request["reuseMode"])
            elif status := status_of(one, lease.id in self._has_run):
                self._known[lease.id] = status
            else:
                self._known.pop(lease.id, None)
