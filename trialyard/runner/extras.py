"""What only some attempts have: a launch mode or several nodes, the monitor, and the `node/` measurements."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from typing import Any

from trialyard import trial
from trialyard.runner import helper, meeting, rank
from trialyard.runner.reports import Reports

TIMED_OUT = 124  # as timeout(1) has it


class Extras:
    """`order` is the `start` command, and `env` the trial's environment, which `command` may add to."""

    def __init__(self, order: dict[str, Any], folder: str, env: dict[str, str], reports: Reports) -> None:
        self._order = order
        self._launch: dict[str, Any] | None = order.get("launch")
        self._folder = folder
        self._exits = os.path.join(folder, "exits")
        self._env = env
        self._reports = reports
        self._scratch: str | None = None
        self._monitor: subprocess.Popen[bytes] | None = None
        self._describes = bool(self._launch or order.get("describe"))
        self._first: int = self._launch["first"] if self._launch else trial._rank(env)
        if self._describes:
            reports.rank = self._first

    def command(self, settings: dict[str, Any], sources: list[dict[str, Any]]) -> str:
        """The attempt's main process."""
        if "findMaster" in self._order and not {"MASTER_ADDR", "MASTER_PORT"} <= self._env.keys():
            if settings["node"]:
                return shlex.join(helper.argv("meeting", settings["commands"], self._order["command"]))
            master = meeting.choose_master(self._env)
            self._env.update(master)
            self._reports.announce(master)
        if not self._launch:
            return str(self._order["command"])
        self._reports.reads_output = False  # each rank's is read before the launcher mixes them
        if self._launch["mode"] == "mpi":  # a socket's path must be short, and mpirun splits ours at spaces
            usable = len(tempfile.gettempdir()) < 40 and not set(tempfile.gettempdir()) & set(" :")
            self._scratch = tempfile.mkdtemp(prefix="trialyard-", dir=None if usable else "/tmp")
        plan = {
            **self._launch,
            **{key: settings[key] for key in ("node", "nodes", "commands")},
            "cwd": self._env["PWD"],
            "exits": self._exits,
            "scratch": self._scratch,
            "sources": [source for source in sources if "regex" in source or source.get("jsonl") == "-"],
        }
        path = os.path.join(self._folder, "launch.json")
        with open(path, "w") as file:
            json.dump(plan, file)
        return shlex.join(helper.argv("conductor", path))

    def started(self) -> None:
        if self._describes:
            ranks = self._launch["ranks"] if self._launch else 1
            facts = {
                "node/host": socket.gethostname(),
                "node/ranks": float(ranks),
                "node/first_rank": float(self._first),
            }
            self._reports.final(facts)
        if "monitor" in self._order:
            try:
                self._monitor = subprocess.Popen(
                    helper.argv("monitor", json.dumps({**self._order["monitor"], "rank": self._first})),
                    env=self._env,
                    stdin=subprocess.PIPE,  # its end tells the monitor to take a last sample and go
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
            self._monitor.returncode = 0  # the runner reaps it
            self._monitor.stdin.close()

    def close(self, cause: str, code: int | None) -> None:
        self.exited()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
        for number, value in self._return_codes(cause, code).items():
            self._reports.final({"node/return_code": float(value)}, number)

    def _return_codes(self, cause: str, code: int | None) -> dict[int, int]:
        if not self._launch:
            if not self._describes or code is None or cause not in ("exit", "timeout"):
                return {}
            return {self._first: TIMED_OUT if cause == "timeout" else code if code >= 0 else 128 - code}
        codes, exits = {}, rank.exits(self._exits)
        for number in range(self._first, self._first + self._launch["ranks"]):
            runs = [end for end in exits if end["rank"] == number]
            own = [end["code"] for end in runs if not end["told"]]
            if any(own):
                codes[number] = next(filter(None, own))
            elif len(own) == self._launch["runs"]:
                codes[number] = 0
            elif cause == "timeout":
                codes[number] = TIMED_OUT
            else:
                with contextlib.suppress(StopIteration):  # its launcher ended it, as another rank had failed
                    codes[number] = next(end["code"] for end in runs if end["code"])
        return codes
