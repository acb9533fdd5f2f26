"""A script for `doctor`, run by the trials' own Python: `import_probe.py script FILE`, or `... module NAME`.

It reads the program and its own modules without running them, and imports the libraries that they always import.
It imports nothing of ours, and prints lines of JSON after MARK.
"""

from __future__ import annotations

import ast
import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Iterator, NamedTuple, Sequence

MARK = "trialyard-import: "
MAX_FILES = 2000
_MAIN_GUARD = ast.dump(ast.parse('__name__ == "__main__"', mode="eval").body)


class Import(NamedTuple):
    module: str
    names: list[str]  # Those after `from MODULE import`.
    where: str  # The file and the line.


class Program:
    """`kind` is "script" or "module". Own modules are looked for beside the script, and in `folders`.

    Raises OSError or SyntaxError for a file that trials could not run either.
    """

    def __init__(self, kind: str, target: str, cwd: str, folders: Sequence[str] = ()) -> None:
        self.libraries: list[Import] = []
        self.changes_path = False  # It uses `sys.path`, so it may find modules that we do not.
        self._cwd = cwd
        self._seen: set[str] = set()
        script = os.path.join(cwd, target)
        self._folders = [os.path.dirname(os.path.realpath(script)) if kind == "script" else cwd, *folders]
        self._waiting: list[tuple[str, str, bool]] = []  # Each file with its package, and whether it is the main one.
        if kind == "script" and os.path.isdir(script):
            self._folders[0] = script
            self._follow(Import("__main__", [], target), is_main=True)
        elif kind == "script":
            self._waiting.append((script, "", True))
        else:
            self._follow(Import(target, ["__main__"], "trialCommand"), is_main=True)
            self.libraries.clear()  # To import a library's module that is meant to be run could run it.
        while self._waiting and len(self._seen) < MAX_FILES:
            self._read(*self._waiting.pop(0))

    def _read(self, path: str, package: str, is_main: bool) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        with open(path, "rb") as file:
            source = file.read()
        name = os.path.relpath(path, self._cwd)
        self.changes_path |= b"sys.path" in source or b"addsitedir" in source
        for statement in _always_run(ast.parse(source, name).body, is_main):
            where = f"{name}:{statement.lineno}"
            if isinstance(statement, ast.Import):
                for alias in statement.names:
                    self._follow(Import(alias.name, [], where))
            elif isinstance(statement, ast.ImportFrom) and (package or not statement.level):
                above = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
                module = ".".join(filter(None, [above, statement.module]))
                self._follow(Import(module, [alias.name for alias in statement.names if alias.name != "*"], where))

    def _follow(self, wanted: Import, is_main: bool = False) -> None:
        specs = list(self._specs(wanted.module))
        specs += [spec for name in wanted.names for spec in list(self._specs(f"{wanted.module}.{name}"))[len(specs) :]]
        own = [spec for spec in specs if spec.has_location]
        # A folder without __init__.py, such as wandb/ or datasets/, does not hide the library of its name.
        if not own and not any(map(_holds_python, specs)) and wanted.module != "__future__":
            self.libraries.append(wanted)
        for spec in own:
            if spec.origin and spec.origin.endswith(".py"):
                self._waiting.append((spec.origin, spec.parent or "", is_main and spec is own[-1]))

    def _specs(self, module: str) -> Iterator[ModuleSpec]:
        """Those of its packages, and then its own, as far as they are in the program's folders."""
        folders, parts = self._folders, module.split(".")
        for depth, part in enumerate(parts if parts[0] not in sys.builtin_module_names else [], 1):
            spec = PathFinder.find_spec(part, folders)
            if spec is None:
                return
            is_package = spec.submodule_search_locations is not None
            folders = [path for folder in folders if is_package and os.path.isdir(path := os.path.join(folder, part))]
            spec.name, spec.submodule_search_locations = ".".join(parts[:depth]), folders if is_package else None
            yield spec


def _holds_python(spec: ModuleSpec) -> bool:
    return any(name.endswith(".py") for folder in spec.submodule_search_locations or [] for name in os.listdir(folder))


def _always_run(statements: list[ast.stmt], is_main: bool) -> Iterator[ast.stmt]:
    """What is inside a function, a `try` or a condition may be optional. The main file's usual last block is not."""
    for statement in statements:
        if is_main and isinstance(statement, ast.If) and ast.dump(statement.test) == _MAIN_GUARD:
            yield from statement.body
        else:
            yield statement


def _attempt(wanted: Import) -> None:
    _tell(trying=wanted.module)  # It may end this process, or hang.
    try:
        exec(
            f"from {wanted.module} import {', '.join(wanted.names)}" if wanted.names else f"import {wanted.module}", {}
        )
    except BaseException as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        _tell(module=wanted.module, where=wanted.where, missing=missing, error=f"{type(error).__name__}: {error}")
    else:
        _tell(imported=wanted.module)


def _tell(**message: object) -> None:
    os.write(1, f"\n{MARK}{json.dumps(message)}\n".encode())


def main(kind: str, target: str) -> None:
    cwd = os.getcwd()
    del sys.path[0]  # It is this file's folder.
    inside = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path and not os.path.isabs(path)]
    try:
        program = Program(kind, target, cwd, [os.path.join(cwd, path) for path in inside])
    except (OSError, SyntaxError, ValueError) as error:
        _tell(unreadable=f"{type(error).__name__}: {error}")
        return
    sys.argv = [target]
    for wanted in program.libraries:
        _attempt(wanted)
    _tell(done=True, changesPath=program.changes_path)


if __name__ == "__main__":
    main(*sys.argv[1:3])
    os._exit(0)  # A library may have started threads.
