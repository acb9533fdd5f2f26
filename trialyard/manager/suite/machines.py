"""Which runs of a suite may share a machine."""

import re
import socket
from collections import defaultdict
from collections.abc import Iterable

from trialyard.manager.leases.held_lease import HeldLease
from trialyard.spec.suite import Run

LOCAL = "localhost"


class MachineUse:
    """The runs that are on each machine, or are the next in line for it."""

    def __init__(self) -> None:
        self._users: dict[str, list[Run]] = defaultdict(list)

    def take(self, machines: Iterable[str], run: Run) -> None:
        for machine in machines:
            self._users[machine].append(run)

    def admits(self, run: Run, lease: HeldLease) -> bool:
        return not self.in_the_way(machines_of(lease), run)

    def in_the_way(self, machines: Iterable[str], run: Run) -> Run | None:
        """Another run on one of the machines, if either of the two has to be alone."""
        for machine in machines:
            for name in self._users if machine == LOCAL else (machine, LOCAL):
                for user in self._users.get(name, []) if are_one_machine(machine, name) else []:
                    if user.id != run.id and (user.exclusive or run.exclusive):
                        return user
        return None


def machines_of(lease: HeldLease) -> Iterable[str]:
    """On a platform, a lease stands for its machines."""
    return (lease.place and lease.place.machines) or [lease.record.id]


def are_one_machine(first: str, second: str) -> bool:
    """SSH to this host leads to the local machine. Two ports of it may be tunnels to two others."""
    if LOCAL not in (first, second):
        return first == second
    here = rf"({LOCAL}|127(\.\d+){{3}}|::1|{re.escape(socket.gethostname())})(:\d+)?"
    return all(re.fullmatch(here, name) for name in (first, second))
