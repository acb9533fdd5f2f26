"""Decides how each trial starts: forked from a server that has its `preload` modules, or cold."""

from __future__ import annotations

import contextlib
import functools
import os
import selectors
import sys
import time
from typing import Any, Callable, Hashable

from trialyard.runner.attempt.attempt import Process, Start, shared_by_trials
from trialyard.runner.attempt.spawn import spawn
from trialyard.runner.host import processes
from trialyard.runner.preload import import_hint, python_command
from trialyard.runner.preload.python_command import Program
from trialyard.runner.preload.server_link import Child, Server
from trialyard.runner.preload.wire import GPUS, OWN_VARIABLES
from trialyard.runner.secrets import masking

IMPORT_S = 30.0  # that trials wait for the imports. Then they start cold until those are over
MAX_SERVERS = 4  # a suite's entries may each need their own
MAX_LOSSES = 3  # of a server for one program

_RANKED = frozenset(["launch", "findMaster"])


class _CannotFork(Exception):
    """Why a trial cannot be forked."""


class ForkServers:
    """`emit` writes an event to the spool."""

    def __init__(self, root: str, bundle: str, selector: selectors.BaseSelector, emit: Callable[..., None]) -> None:
        self._root = root
        self._bundle = bundle
        self._selector = selector
        self._emit = emit
        self._adopts = processes.adopt_orphans()
        self._servers: dict[Hashable, Server] = {}  # the latest to be used comes last
        self._refusals: dict[Hashable, str] = {}
        self._losses: dict[Hashable, int] = {}
        self._said: set[str] = set()
        self._survey: tuple[Server, list[str], float] | None = None  # with its modules, and the trial's seconds

    @property
    def labels(self) -> dict[str, int]:
        """What each server's processes have in place of an attempt's id, and its pid."""
        return {server.label: server.pid for server in self._servers.values() if not server.closed}

    def close(self) -> bool:
        """True if there was a server, whose imports may have left processes."""
        servers, self._servers = self._servers, {}
        for server in servers.values():
            server.close()
        return bool(servers)

    def survey(self, order: dict[str, Any], settings: dict[str, Any], env: dict[str, str], trial_s: float) -> None:
        """Suggests `preload`, in a while, if imports were most of a cold trial's time and forking is safe."""
        env = {**shared_by_trials(order, self._root, settings, env), GPUS: ""}
        parsed = plain_python(order["command"], env) if self._adopts and _RANKED.isdisjoint(order) else None
        if not parsed:
            return
        program = parsed[0]
        guesses = import_hint.guesses(program, env["PWD"], self._bundle)

        def surveyed(answer: dict[str, Any]) -> None:
            self._survey = None
            if text := import_hint.hint(answer.get("seconds", {}), trial_s):
                self._say(text)
            elif guesses and "unsafe" not in answer:
                with contextlib.suppress(OSError, ValueError):
                    server = Server(program, modules := guesses.pop(0), env, self._bundle, self._selector, surveyed)
                    self._servers[server.label] = server
                    self._survey = server, modules, trial_s

        surveyed({})

    def end_survey(self) -> None:
        """As the last trial ends: no manager would be there to hear a later answer."""
        if self._survey:
            server, modules, trial_s = self._survey
            text = import_hint.early_hint(modules, time.monotonic() - server.began, trial_s)
            if text and not server.closed:
                self._say(text)
                server.close()

    def starter(self, order: dict[str, Any], settings: dict[str, Any], env: dict[str, str]) -> Start | None:
        """What starts the order's process. None if that has to wait: the runner is woken, and asks again."""
        try:
            return self._starter(order, shared_by_trials(order, self._root, settings, env))
        except _CannotFork as why:
            self._say(f"Trials start cold in spite of preload: {str(why).rstrip('.')}.")
            return spawn

    def _starter(self, order: dict[str, Any], env: dict[str, str]) -> Start | None:
        if not self._adopts:
            raise _CannotFork(
                f"forking is safe only on Linux, with a runner that can adopt orphans (this is {sys.platform})"
            )
        if not _RANKED.isdisjoint(order):
            raise _CannotFork("the ranks of a launch mode, or of several nodes, need fresh processes")
        program, arguments = plain_python(order["command"], env) or (None, [])
        if not program:
            raise _CannotFork(
                "the command is not plain Python, such as `python train.py ARGUMENTS` or `python -m train`. "
                "For `cd` use trialCodeDirectory, and for variables `env`"
            )
        key = program, tuple(order["preload"]), frozenset(item for item in env.items() if item[0] != GPUS)
        server = self._server(key, program, order["preload"], env)
        if server.answer is None:
            self._wait(order, server)
            return None
        differs = {"sys.argv": bool(arguments), GPUS: env.get(GPUS) != server.gpus}
        for what, module in server.answer["reads"].items():
            if differs[what]:
                raise _CannotFork(f"{module} reads {what} as it is imported, and that differs between trials")
        child = server.child()
        return functools.partial(_start, child, program, server.output) if child else None

    def _server(self, key: Hashable, program: Program, modules: list[str], env: dict[str, str]) -> Server:
        server = self._servers.pop(key, None)
        if server and (server.closed or "unsafe" in (server.answer or {})):
            server.close()
            self._lost(key, server, masking.of_environment(env))
            server = None
        if key in self._refusals:
            raise _CannotFork(self._refusals[key])
        if not server and len(self._servers) >= MAX_SERVERS:
            self._servers.pop(next(iter(self._servers))).close()
        try:
            self._servers[key] = server or Server(program, modules, env, self._bundle, self._selector)
        except (OSError, ValueError) as error:
            raise _CannotFork(f"the fork server could not be started: {error}") from None
        return self._servers[key]

    def _lost(self, key: Hashable, server: Server, secrets: masking.Secrets) -> None:
        self._losses[key] = self._losses.get(key, 0) + 1
        if server.answer is None:
            last = secrets.quoted(server.output[2].decode(errors="replace").strip().rpartition("\n")[2])[:300]
            self._refusals[key] = f"the fork server died while importing{': ' if last else ''}{last}"
        elif "unsafe" in server.answer:
            self._refusals[key] = secrets.text(server.answer["unsafe"])
        elif self._losses[key] >= MAX_LOSSES:
            self._refusals[key] = f"the fork server died or hung {MAX_LOSSES} times"
        else:
            self._say("The fork server of preload died or hung, and is started again. No trial is lost.")

    def _wait(self, order: dict[str, Any], server: Server) -> None:
        modules = ", ".join(order["preload"])
        if time.monotonic() - server.began > IMPORT_S:
            raise _CannotFork(
                f"after {IMPORT_S:g} s, {modules} is still being imported. They start warm once it has been"
            )
        if not order.get("waitsForImports"):
            order["waitsForImports"] = True
            self._emit("waiting", attempt=order["attempt"], reason=f"preloading {modules}")

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._emit("notice", text=text)


def plain_python(command: str, env: dict[str, str]) -> tuple[Program, list[str]] | None:
    """Before the trial's own variables are known, which the arguments may use."""
    parsed = python_command.parse(command, {**env, **dict.fromkeys(OWN_VARIABLES, "?")})
    if parsed and parsed[0].kind == "script":
        path = os.path.join(env["PWD"], parsed[0].target)
        if not os.path.isfile(path) or path.endswith((".pyc", ".pyz", ".zip", ".pex")):
            return None
    return parsed


def _start(
    child: Child,
    program: Program,
    printed: dict[int, bytes],
    command: str,
    cwd: str,
    env: dict[str, str],
    stdout: int,
    stderr: int,
) -> Process:
    parsed = python_command.parse(command, env)
    if parsed and parsed[0] == program:
        own = {name: env[name] for name in (*OWN_VARIABLES, GPUS) if name in env}
        texts = [printed[stream].decode("latin-1") for stream in (1, 2)]
        if child.start({"arguments": parsed[1], "env": own, "printed": texts}, stdout, stderr):
            return child
    return spawn(command, cwd, env, stdout, stderr)
