"""For `doctor`: times a trial's imports in a fork server, and suggests `preload` if that would save much."""

from __future__ import annotations

import ast
import os
import re
import selectors
import sys
import tempfile
import time
from importlib.machinery import PathFinder
from typing import Any, Iterator

from trialyard.runner.attempt.environment import search_path
from trialyard.runner.bundle import contents
from trialyard.runner.preload.python_command import Program
from trialyard.runner.preload.server_link import Server
from trialyard.runner.preload.servers import IMPORT_S, plain_python
from trialyard.runner.preload.wire import GPUS

LEAST_S = 0.25  # Nobody would care about imports that take less.
MAX_FILES = 50


def hint(command: str, settings: dict[str, Any]) -> str | None:
    """None if imports are quick, or if trials could not be forked. `settings` are those of `Configure`."""
    env = {**os.environ, **settings["env"], "PWD": settings["cwd"], GPUS: ""}
    parsed = plain_python(re.sub(r"\{\{.*?\}\}", "0", command), env)
    if not parsed or sys.platform != "linux":
        return None
    with tempfile.TemporaryDirectory(prefix="trialyard-") as scratch:
        bundle = contents.install_here(scratch)
        env["PATH"] = search_path(env, settings.get("fallbackPath"), bundle)
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [bundle, env.get("PYTHONPATH")]))
        for modules in _guesses(parsed[0], env["PWD"], bundle):
            seconds = _timed(parsed[0], modules, env, bundle)
            if seconds is None:
                return None
            if sum(seconds.values()) >= LEAST_S:
                return _advice(seconds)
    return None


def _timed(program: Program, modules: list[str], env: dict[str, str], bundle: str) -> dict[str, float] | None:
    """The seconds for each module that could be imported. None if the imports hang, or are not safe to fork."""
    with selectors.DefaultSelector() as selector:
        try:
            server = Server(program, modules, env, bundle, selector, survey=True)
        except (OSError, ValueError):
            return None
        while server.answer is None and not server.closed and time.monotonic() - server.began < IMPORT_S:
            for key, _ in selector.select(1):
                key.data()
        server.close()
    os.waitpid(server.pid, 0)
    return server.answer.get("seconds") if server.answer else None


def _guesses(program: Program, cwd: str, bundle: str) -> list[list[str]]:
    """What to time: the libraries that the program and its own modules import at their top level, and next, if those
    are not the cause, its own modules too. `from a import b` gives both `a` and `a.b`, which may be no module.
    """
    standard = os.path.dirname(os.__file__)
    known = [standard, os.path.join(standard, "lib-dynload"), bundle]
    home = os.path.dirname(os.path.join(cwd, program.target)) if program.kind == "script" else cwd
    if program.kind == "script":
        files = [os.path.join(cwd, program.target)]
    else:
        files = _own_files(home, f"{program.target}.__main__") if program.kind == "-m" else []
    libraries: dict[str, None] = {}
    modules: dict[str, None] = {}
    for count, path in enumerate(files):  # The list grows as modules of its own are found.
        for name in _imports(path, home) if count < MAX_FILES else ():
            top = name.partition(".")[0]
            if own := _own_files(home, name):
                files += [file for file in own if file not in files]
                modules.update({} if count else {name: None})
            elif not (top in sys.builtin_module_names or PathFinder.find_spec(top, [*known, home])):
                libraries[name] = None
    return [[*libraries]] * bool(libraries) + [[*libraries, *modules]] * bool(modules)


def _advice(seconds: dict[str, float]) -> str:
    total = sum(seconds.values())
    costly = {name.partition(".")[0] for name, took in seconds.items() if took > total / 50}
    names = [name for name in seconds if name.partition(".")[0] in costly]
    names = [name for name in names if not any(other.startswith(f"{name}.") for other in names)]
    return f"they take {total:.1f} s of each trial. To pay for them once, add: preload: [{', '.join(names)}]"


def _own_files(home: str, name: str) -> list[str]:
    parts = name.split(".")
    stems = [os.path.join(home, *parts[:depth]) for depth in range(1, len(parts) + 1)]
    return [path for stem in stems for path in (f"{stem}.py", f"{stem}/__init__.py") if os.path.isfile(path)]


def _imports(path: str, home: str) -> Iterator[str]:
    try:
        with open(path, "rb") as file:
            statements = ast.parse(file.read()).body
    except (OSError, SyntaxError, ValueError, RecursionError):
        return
    package = os.path.relpath(path, home).split(os.sep)
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            above = package[: -statement.level] if statement.level else []
            if module := ".".join(filter(None, [*above, statement.module])):
                yield module
                yield from (f"{module}.{alias.name}" for alias in statement.names if alias.name != "*")
