"""One attempt at a trial on this worker: its folders, its environment and its process."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import time
from typing import TYPE_CHECKING, Any, Callable, Dict, Protocol

from trialyard.runner import layout
from trialyard.runner.attempt import pipelines
from trialyard.runner.attempt.output import Output
from trialyard.runner.attempt.spawn import spawn
from trialyard.runner.metrics.reports import Emit, Reports
from trialyard.runner.secrets import masking

if TYPE_CHECKING:
    from trialyard.runner.attempt.ranks_and_monitor import RanksAndMonitor

_EXTRAS = frozenset(["launch", "monitor", "describe", "findMaster"])


class Process(Protocol):
    pid: int
    returncode: Any


Start = Callable[[str, str, Dict[str, str], int, int], Process]  # as `spawn`


class Attempt:
    """Started on construction, or by `begin` if `start` is None. Both raise OSError or ValueError if they fail."""

    def __init__(
        self,
        order: dict[str, Any],
        root: str,
        settings: dict[str, Any],
        env: dict[str, str],
        emit: Emit,
        start: Start | None = spawn,
    ) -> None:
        self.order = order
        self.id: str = order["attempt"]
        self.limit_s: float | None = order.get("limit")
        self.gpus: list[str] = []
        self.code: int | None = None  # below 0 for a signal
        self.cause = "exit"
        self.discarded: str | None = None  # why its results must not count
        self.end_from: float | None = None  # when its processes are to be told to end
        self.told = False
        self.recorded = False  # its pid is in the spool, for whoever has to clean up after the runner
        self.watched = False  # its pipes wake the runner
        self.pipes: dict[int, int] = {}  # fd to stream number
        self.extras: RanksAndMonitor | None = None

        trial, node = order["trial"], settings["node"]
        folder = os.path.join(root, layout.attempt_folder(trial, order["number"], node))
        output = os.path.join(os.path.expanduser(settings.get("outputRoot") or root), layout.output(trial))
        env = shared_by_trials(order, root, settings, env)
        cwd = env["PWD"]
        os.makedirs(output, exist_ok=True)
        os.makedirs(folder, exist_ok=True)
        params = json.dumps(order["params"])
        with open(os.path.join(folder, "parameter.cfg"), "wb", buffering=0) as file:  # for the genuine `nni`
            record = f'"parameter_id": {order["sequence"]}, "parameter_source": "algorithm", "parameter_index": 0'
            file.write(f'{{{record}, "parameters": {params}}}'.encode())
        sources = order.get("metrics", settings["metrics"])
        shared = _claim(output, self.id, node, sources) if settings["nodes"] > 1 else None
        secrets = masking.of_environment(env, settings.get("masked", ()), settings.get("objectives", ()))
        self.reports = Reports(folder, output, sources, emit, shared=shared, secrets=secrets)
        env = {  # fork_wire.OWN_VARIABLES lists these
            **env,
            "TRIALYARD_ATTEMPT": self.id,
            "TRIALYARD_TRIAL": trial,
            "TRIALYARD_SEQUENCE": str(order["sequence"]),
            "TRIALYARD_REPEAT": str(order.get("repeat", 0)),
            "TRIALYARD_PARAMS": params,
            "TRIALYARD_PARAMS_PYTHON": order.get("paramsPython", ""),
            "TRIALYARD_OUTPUT_DIR": output,
            "TRIALYARD_REPORTS": self.reports.path,
            "NNI_TRIAL_JOB_ID": trial,
            "NNI_TRIAL_SEQ_ID": str(order["sequence"]),
            "NNI_SYS_DIR": folder,
            "NNI_OUTPUT_DIR": output,
        }
        command = order["command"]
        if not is_plain(order):
            from trialyard.runner.attempt.ranks_and_monitor import RanksAndMonitor

            self.extras = RanksAndMonitor(order, folder, env, self.reports)
            command = self.extras.command(settings, sources)
        log = os.path.join(root, layout.log(trial, order["number"], node))
        self.output = Output(log, settings["maxLogBytes"], self.reports, order.get("logFrom", 0), secrets)
        self._plan = command, cwd, env
        if start:
            self.begin(start)

    def begin(self, start: Start) -> None:
        self.limit_s = self.order.get("limit")
        self._start(*self._plan, start)
        if self.extras:
            self.extras.started()

    def _start(self, command: str, cwd: str, env: dict[str, str], start: Start = spawn) -> None:
        ends = []
        try:
            for stream in (1, 2):
                ours, theirs = os.pipe()
                os.set_blocking(ours, False)
                self.pipes[ours] = stream
                ends.append(theirs)
            self.process = start(command, cwd, env, ends[0], ends[1])
        except BaseException:
            ends += self.pipes
            self.close()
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

    def exited(self, code: int) -> None:
        self.code = self.process.returncode = code
        if self.extras:
            self.extras.exited()

    def close(self) -> None:
        """Takes in the last reports."""
        self.reports.read_files(to_end=True)
        self.reports.mask_files()
        self.output.close()
        if self.reports.verdict:  # ranks that are ended after it may have had the last word
            self.output.error_tail = self.reports.verdict.encode()
        if self.extras:
            self.extras.close(self.cause, self.code, self.limit_s, self.end_from)

    def end(self, cause: str) -> None:
        """Has no effect on one that is ending already, or has exited by itself."""
        if self.end_from is None and self.code is None:
            self.cause, self.end_from = cause, time.monotonic()
        elif self.killed_from_outside and cause != "timeout":
            self.cause = cause

    def discard(self, why: str) -> None:
        """Ends it, to be run again. One that was ending for another cause is left to that."""
        if self.cause == "exit":
            self.discarded = why
            self.end("discarded")

    @property
    def killed_from_outside(self) -> bool:
        """A shutdown or a job's time limit signals every process, and may reach the trial before the runner."""
        return self.cause == "exit" and self.code in (-signal.SIGTERM, -signal.SIGKILL, 128 + signal.SIGTERM)

    def group_is_gone(self) -> bool:
        if self.extras and self.extras.has_helpers:  # they lead groups of their own
            return False
        try:
            os.killpg(self.process.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
        return False


def is_plain(order: dict[str, Any]) -> bool:
    return _EXTRAS.isdisjoint(order)


def base_environment(inherited: dict[str, str], settings: dict[str, Any], bundle: str, mark: str) -> dict[str, str]:
    """What all trials of this runner share."""
    env = {"PYTHONUNBUFFERED": "1", **inherited, **settings["env"]}
    if env["PYTHONUNBUFFERED"] == "0" and "PYTHONUNBUFFERED" not in settings["env"]:
        env["PYTHONUNBUFFERED"] = "1"  # Kubeflow's PyTorch operator sets 0, which would hold reports back
    for name in ("NNI_TRIAL_COMMAND_CHANNEL", "SDK_PROCESS", "MULTI_PHASE", "TRIALYARD_RANK"):  # each would mislead
        env.pop(name, None)
    own_folders = [bundle]
    if "keptCode" in settings:
        own_folders.append(os.path.join(bundle, "startup"))  # for its sitecustomize.py
        env["TRIALYARD_KEPT_CODE"] = f"{os.path.realpath(settings['cwd'])}\n{settings['keptCode']}"
    return {
        **env,
        **pipelines.variables_for_scripts(env, bundle),
        "PATH": search_path(env, settings, bundle),
        "PYTHONPATH": os.pathsep.join(filter(None, [*own_folders, env.get("PYTHONPATH")])),
        "TRIALYARD_RUNNER": mark,
        "TRIALYARD_EXPERIMENT": settings["experiment"],
        "TRIALYARD_NODE": str(settings["node"]),
        "TRIALYARD_NODES": str(settings["nodes"]),
        "NNI_EXP_ID": settings["experiment"],
        "NNI_PLATFORM": "local",
        "REUSE_MODE": "false",  # keeps the genuine `nni` from taking over stdout
    }


def shared_by_trials(order: dict[str, Any], root: str, settings: dict[str, Any], env: dict[str, str]) -> dict[str, str]:
    """The environment of a task's trials, without the variables in which they differ."""
    cwd = os.path.join(root, os.path.expanduser(settings["cwd"]))
    return {**(_with_own(env, order["env"]) if "env" in order else env), "PWD": cwd, "NNI_CODE_DIR": cwd}


def _claim(output: str, attempt: str, node: int, sources: list[dict[str, Any]]) -> Callable[[], bool] | None:
    """Nodes may share the output folder, and its files must count once. So node 0 marks it, and others look."""
    path = os.path.join(output, ".read-by-node-0")

    def marked() -> bool:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read() == attempt.encode()
        return False

    if not node and any("tensorboard" in source or source.get("jsonl", "-") != "-" for source in sources):
        with contextlib.suppress(OSError), open(path, "w") as file:
            file.write(attempt)
    return marked if node else None


def _with_own(env: dict[str, str], own: dict[str, str]) -> dict[str, str]:
    """With one task's variables. The bundle stays first on PYTHONPATH, and the fallback last on PATH."""
    merged = {**env, **own}
    if "PYTHONPATH" in own:
        folders = env["PYTHONPATH"].split(os.pathsep)
        of_bundle = [folder for folder in folders if folder.startswith(folders[0])]
        merged["PYTHONPATH"] = os.pathsep.join([*of_bundle, own["PYTHONPATH"]])
    if "PATH" in own:
        merged["PATH"] = os.pathsep.join([own["PATH"], env["PATH"].split(os.pathsep)[-1]])
    return merged


def search_path(env: dict[str, str], settings: dict[str, Any], bundle: str) -> str:
    return os.pathsep.join([env.get("PATH") or os.defpath, settings.get("fallbackPath") or os.path.join(bundle, "bin")])
