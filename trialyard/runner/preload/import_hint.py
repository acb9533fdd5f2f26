"""Finds out whether a trial spends most of its time importing, by timing its imports once in a process apart."""

from __future__ import annotations

import ast
import os
import sys
from importlib.machinery import PathFinder
from typing import Iterator

from trialyard.runner.preload.python_command import Program

LEAST_S = 0.25  # of imports, below which nobody would care
START_S = 0.1  # of the process that times them
MAX_FILES = 50


def guesses(program: Program, cwd: str, bundle: str) -> list[list[str]]:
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
    for count, path in enumerate(files):  # which grows
        for name in _imports(path, home) if count < MAX_FILES else ():
            top = name.partition(".")[0]
            if own := _own_files(home, name):
                files += [file for file in own if file not in files]
                modules.update({} if count else {name: None})
            elif not (top in sys.builtin_module_names or PathFinder.find_spec(top, [*known, home])):
                libraries[name] = None
    return [[*libraries]] * bool(libraries) + [[*libraries, *modules]] * bool(modules)


def hint(seconds: dict[str, float], trial_s: float) -> str | None:
    """`seconds` has the modules that could be imported."""
    total = sum(seconds.values())
    if total < max(LEAST_S, trial_s / 2):
        return None
    costly = {name.partition(".")[0] for name, took in seconds.items() if took > total / 50}
    names = [name for name in seconds if name.partition(".")[0] in costly]
    names = [name for name in names if not any(other.startswith(f"{name}.") for other in names)]
    return _words(f"about {min(total, trial_s):.1f} s", trial_s, names)


def early_hint(guessed: list[str], so_far_s: float, trial_s: float) -> str | None:
    """For a run that ends while the imports are still being timed."""
    if so_far_s < max(LEAST_S, trial_s / 2) + START_S:
        return None
    return _words("over half", trial_s, [name for name in guessed if name.rpartition(".")[0] not in guessed])


def _words(share: str, trial_s: float, names: list[str]) -> str:
    return (
        f"Imports take {share} of a trial's {trial_s:.1f} s. "
        f"To pay for them once, add to the experiment file: preload: [{', '.join(names)}]"
    )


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
