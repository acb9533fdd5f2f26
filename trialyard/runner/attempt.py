"""One attempt at a trial on this worker: its folders, its environment and its process."""

from __future__ import annotations

import json
import os
import signal
import time
from typing import Any

from trialyard.runner import layout
from trialyard.runner.output import Output
from trialyard.runner.reports import Emit, Reports
from trialyard.runner.spawn import spawn


class Attempt:
    """Started on construction, which raises OSError or ValueError if that cannot be done."""

    def __init__(
        self, order: dict[str, Any], root: str, settings: dict[str, Any], env: dict[str, str], emit: Emit
    ) -> None:
        self.id: str = order["attempt"]
        self.limit_s: float | None = order.get("limit")
        self.gpus: list[str] = []
        self.code: int | None = None  # below 0 for a signal
        self.cause = "exit"
        self.end_from: float | None = None  # when its processes are to be told to end
        self.told = False
        self.recorded = False  # its pid is in the spool, for whoever has to clean up after the runner
        self.pipes: dict[int, int] = {}  # fd to stream number

        trial, node = order["trial"], settings["node"]
        folder = os.path.join(root, layout.attempt_folder(trial, order["number"], node))
        output = os.path.join(os.path.expanduser(settings.get("outputRoot") or root), layout.output(trial))
        cwd = os.path.join(root, os.path.expanduser(settings["cwd"]))
        os.makedirs(output, exist_ok=True)
        os.makedirs(folder, exist_ok=True)
        params = json.dumps(order["params"])
        with open(os.path.join(folder, "parameter.cfg"), "wb", buffering=0) as file:  # for the genuine `nni`
            record = f'"parameter_id": {order["sequence"]}, "parameter_source": "algorithm", "parameter_index": 0'
            file.write(f'{{{record}, "parameters": {params}}}'.encode())
        self.reports = Reports(folder, output, settings["metrics"], emit)
        env = {
            **env,
            "PWD": cwd,
            "TRIALYARD_ATTEMPT": self.id,
            "TRIALYARD_TRIAL": trial,
            "TRIALYARD_SEQUENCE": str(order["sequence"]),
            "TRIALYARD_REPEAT": str(order.get("repeat", 0)),
            "TRIALYARD_PARAMS": params,
            "TRIALYARD_OUTPUT_DIR": output,
            "TRIALYARD_REPORTS": self.reports.path,
            "NNI_TRIAL_JOB_ID": trial,
            "NNI_TRIAL_SEQ_ID": str(order["sequence"]),
            "NNI_SYS_DIR": folder,
            "NNI_OUTPUT_DIR": output,
            "NNI_CODE_DIR": cwd,
        }
        log = os.path.join(root, layout.log(trial, order["number"], node))
        self.output = Output(log, settings["maxLogBytes"], self.reports, order.get("logFrom", 0))
        self._start(order["command"], cwd, env)

    def _start(self, command: str, cwd: str, env: dict[str, str]) -> None:
        ends = []
        try:
            for stream in (1, 2):
                ours, theirs = os.pipe()
                os.set_blocking(ours, False)
                self.pipes[ours] = stream
                ends.append(theirs)
            self.process = spawn(command, cwd, env, *ends)
        except BaseException:
            ends += self.pipes
            self.output.close()
            raise
        finally:
            for fd in ends:
                os.close(fd)
        self.began = time.monotonic()

    def pump(self, fd: int) -> bool | None:
        """Moves what is waiting in a pipe. True if there was something, None at its end."""
        try:
            data = os.read(fd, 1 << 16)
        except BlockingIOError:
            return False
        if data:
            self.output.take(self.pipes[fd], data)
        return True if data else None

    def end(self, cause: str) -> None:
        """Has no effect on one that is ending already, or has exited by itself."""
        if self.end_from is None and self.code is None:
            self.cause, self.end_from = cause, time.monotonic()
        elif self.killed_from_outside and cause != "timeout":
            self.cause = cause

    @property
    def killed_from_outside(self) -> bool:
        """A shutdown or a job's time limit signals every process, and may reach the trial before the runner."""
        return self.cause == "exit" and self.code in (-signal.SIGTERM, -signal.SIGKILL, 128 + signal.SIGTERM)

    def group_is_gone(self) -> bool:
        try:
            os.killpg(self.process.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
        return False


def base_environment(inherited: dict[str, str], settings: dict[str, Any], bundle: str, mark: str) -> dict[str, str]:
    """What all trials of this runner share."""
    env = {"PYTHONUNBUFFERED": "1", **inherited, **settings["env"]}
    if env["PYTHONUNBUFFERED"] == "0" and "PYTHONUNBUFFERED" not in settings["env"]:
        env["PYTHONUNBUFFERED"] = "1"  # Kubeflow's PyTorch operator sets 0, which would hold reports back
    for name in ("NNI_TRIAL_COMMAND_CHANNEL", "SDK_PROCESS", "MULTI_PHASE"):  # each would mislead `nni`
        env.pop(name, None)
    return {
        **env,
        "PATH": search_path(env, settings, bundle),
        "PYTHONPATH": os.pathsep.join(filter(None, [bundle, env.get("PYTHONPATH")])),
        "TRIALYARD_RUNNER": mark,
        "TRIALYARD_EXPERIMENT": settings["experiment"],
        "TRIALYARD_NODE": str(settings["node"]),
        "TRIALYARD_NODES": str(settings["nodes"]),
        "NNI_EXP_ID": settings["experiment"],
        "NNI_PLATFORM": "local",
        "REUSE_MODE": "false",  # keeps the genuine `nni` from taking over stdout
    }


def search_path(env: dict[str, str], settings: dict[str, Any], bundle: str) -> str:
    return os.pathsep.join([env.get("PATH") or os.defpath, settings.get("fallbackPath") or os.path.join(bundle, "bin")])
