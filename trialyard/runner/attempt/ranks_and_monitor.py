"""What only some attempts have: a launch mode or several nodes, the monitor, and the `node/` measurements."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from typing import Any

from trialyard import trial
from trialyard.runner import entry
from trialyard.runner.host.processes import shell_code
from trialyard.runner.launch import rank, rendezvous
from trialyard.runner.metrics.reports import Reports
from trialyard.runner.metrics.source import reads_output
from trialyard.runner.protocol import Configure, EndCause, LaunchPlan, Start

TIMED_OUT = 124  # The exit code of timeout(1).


class RanksAndMonitor:
    """`env` is the trial's environment, which `command` may add to."""

    def __init__(self, order: Start, folder: str, env: dict[str, str], reports: Reports) -> None:
        self._order = order
        self._launch = order.get("launch")
        self._folder = folder
        self._exits = os.path.join(folder, "exits")
        self._env = env
        self._reports = reports
        self._began = time.monotonic()
        self._scratch: str | None = None
        self._monitor: subprocess.Popen[bytes] | None = None
        self._describes = bool(self._launch or order.get("describe"))
        self._first = self._launch["first"] if self._launch else trial._rank(env)
        if self._describes:
            reports.rank = self._first

    def command(self, settings: Configure, sources: list[dict[str, Any]], commands: str) -> str:
        """The command of the attempt's main process. `commands` is the path of the runner's commands."""
        if "findMaster" in self._order:
            given = {name: self._env.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT")}
            if not settings["node"]:
                master = given if all(given.values()) else rendezvous.choose_master(self._env)
                self._env.update(master)
                self._reports.announce(master)
            elif not all(given.values()):
                return shlex.join(entry.argv("launch.rendezvous", commands, self._order["command"]))
        if not self._launch:
            return self._order["command"]
        self._reports.reads_output = False  # Each rank's output is read before the launcher mixes them.
        if self._launch["mode"] == "mpi":  # A socket's path must be short, and mpirun splits ours at spaces.
            usable = len(tempfile.gettempdir()) < 40 and not set(tempfile.gettempdir()) & set(" :")
            self._scratch = tempfile.mkdtemp(prefix="trialyard-", dir=None if usable else "/tmp")
        plan = {
            **self._launch,
            "node": settings["node"],
            "nodes": settings["nodes"],
            "commands": commands,
            "cwd": self._env["PWD"],
            "exits": self._exits,
            "masked": settings.get("masked", []),
            "objectives": settings.get("objectives", []),
            "scratch": self._scratch,
            "sources": [source for source in sources if reads_output(source)],
        }
        path = os.path.join(self._folder, "launch.json")
        with open(path, "w") as file:
            json.dump(plan, file)
        return shlex.join(entry.argv("launch.coordinator", path))

    def started(self) -> None:
        if self._describes:
            ranks = self._launch["ranks"] if self._launch else 1
            facts: dict[str, float | str] = {
                "node/host": socket.gethostname(),
                "node/ranks": float(ranks),
                "node/first_rank": float(self._first),
            }
            self._reports.final(facts)
        if "monitor" in self._order:
            try:
                self._monitor = subprocess.Popen(
                    entry.argv("metrics.monitor", json.dumps({**self._order["monitor"], "rank": self._first})),
                    env=self._env,
                    stdin=subprocess.PIPE,  # When this is closed, the monitor takes a last sample and exits.
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,
                    preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN),
                )
            except OSError as error:
                self._reports.note("monitor", f"its monitor could not be started: {error}")

    @property
    def has_helpers(self) -> bool:
        return bool(self._monitor or self._launch)

    def exited(self) -> None:
        if self._monitor and self._monitor.stdin:
            self._monitor.returncode = 0  # The runner reaps it.
            self._monitor.stdin.close()

    def close(self, cause: EndCause, code: int | None, end_from: float | None) -> None:
        """`end_from` is when the attempt's processes were to be told to end."""
        self.exited()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
        codes, now, limit_s = {}, time.monotonic(), self._order["limit"]
        if self._launch and code is not None:
            # Another node may have reached the time limit a moment before this one.
            late = cause == "timeout" or (limit_s is not None and now - self._began > limit_s)
            codes = self._rank_codes(self._launch, late, time.time() - now + (end_from or now))
        elif self._describes and code is not None and cause in ("exit", "timeout"):
            codes = {self._first: TIMED_OUT if cause == "timeout" else shell_code(code)}
        for number, value in codes.items():
            self._reports.final({"node/return_code": float(value)}, number)

    def _rank_codes(self, launch: LaunchPlan, late: bool, ended_at: float) -> dict[int, int]:
        codes, exits = {}, rank.exits(self._exits)
        for number in range(self._first, self._first + launch["ranks"]):
            runs = [end for end in exits if end["rank"] == number]
            own = [end["code"] for end in runs if not end["told"] and end["time"] < ended_at]
            if any(own) or len(own) == launch["runs"]:
                codes[number] = next(filter(None, own), 0)
            elif late:
                codes[number] = TIMED_OUT
            elif failed := [end["code"] for end in runs if end["code"]]:  # It was ended, as another rank had failed.
                codes[number] = failed[0]
        return codes
