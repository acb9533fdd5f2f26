"""Keeps track of which process belongs to which attempt."""

from __future__ import annotations

import contextlib
import os

from trialyard.runner.host import processes
from trialyard.runner.host.processes import Process


class ProcessOwners:
    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._adopts = processes.adopt_orphans()
        # The attempts that a process may belong to: exactly one, unless it hid before it was first seen.
        self._owners: dict[tuple[int, str], frozenset[str]] = {}

    def has_only(self, leaders: dict[str, int]) -> bool:
        """Whether it is certain, without a scan, that no ended attempt has left a process: that would be our child."""
        with contextlib.suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children", "rb") as file:
            return self._adopts and set(map(int, file.read().split())) <= set(leaders.values())
        return False

    def scan(self, leaders: dict[str, int], spare: int | None, idle: dict[str, int]) -> dict[Process, frozenset[str]]:
        """Every process that trials started, with its owners. `leaders` are the running attempts' pids.

        `spare` is a process of the runner's own, which is left out. `idle` has the labels and pids of fork servers.
        Their processes are left out too, and are not remembered, as each of their children will become a trial.
        """
        table = processes.table()
        if self._adopts:
            ours = processes.with_descendants(table, [os.getpid()]) - {os.getpid()}
            ours -= processes.with_descendants(table, [spare] if spare else [])
        else:
            marked = [pid for pid, mark in processes.variable(table, "TRIALYARD_RUNNER").items() if mark == self._mark]
            known = [p.pid for p in table.values() if p.session in leaders.values() or (p.pid, p.born) in self._owners]
            ours = processes.with_descendants(table, marked + known)
        by_session = {pid: attempt for attempt, pid in {**idle, **leaders}.items()}
        new = [pid for pid in ours if (pid, table[pid].born) not in self._owners]
        labels = processes.variable([p for p in new if table[p].session not in by_session], "TRIALYARD_ATTEMPT")

        def owners(process: Process) -> frozenset[str]:
            label = None
            while True:  # The oldest ancestor's label counts, as a trial may itself run Trialyard.
                if (process.pid, process.born) in self._owners:
                    return self._owners[process.pid, process.born]
                if process.session in by_session:
                    return frozenset([by_session[process.session]])
                label = labels.get(process.pid, label)
                if process.parent not in ours:
                    return frozenset([label] if label else leaders)
                process = table[process.parent]

        found = {table[pid]: names for pid in ours if idle.keys().isdisjoint(names := owners(table[pid]))}
        self._owners = {(process.pid, process.born): names for process, names in found.items()}
        return found
