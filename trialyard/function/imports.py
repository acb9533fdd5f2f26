"""Follows a function's imports, and tells the user's own modules from installed packages."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

# The user's own modules are read, nearest first, up to this number. They may be a large library in editable mode.
_MOST_READ = 200
_SUPPLIED = ("__main__", "cloudpickle", "trialyard")  # A worker gets these from us.
_DOCUMENTED = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


class Imports(NamedTuple):
    own: dict[str, Path]  # For each of the user's own top-level modules, its file, or the folder of a package.
    digests: dict[str, str]  # For each own module that was read, a digest of its code without comments and docstrings.
    installed: list[str]  # The top-level modules of installed packages.


def followed(modules: Iterable[str]) -> Imports:
    """What these modules are, and all that the user's own among them import. Nothing is imported for this."""
    found, seen, waiting = Imports({}, {}, []), set(), deque(modules)
    while waiting:
        name = waiting.popleft()
        parent, top = name.rpartition(".")[0], name.partition(".")[0]
        if name in seen or top in _SUPPLIED or not (place := _place(top)):
            continue
        seen.add(name)
        if {"site-packages", "dist-packages"} & set(place.parts):
            found.installed.extend({top} - {*found.installed})
        elif not place.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()):
            found.own[top] = place
            waiting += [parent] if parent else []
            spec = find(name)
            if spec and spec.origin and spec.origin.endswith(".py") and len(found.digests) < _MOST_READ:
                with contextlib.suppress(OSError, SyntaxError, ValueError):  # A call that imports it will say so.
                    found.digests[name], imported = _read(Path(spec.origin).read_bytes(), spec.parent)
                    waiting += imported
    return found


def find(name: str) -> ModuleSpec | None:
    """What a fresh process with this `sys.path` would import."""
    parent = name.rpartition(".")[0]
    if not parent:
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
        return next(filter(None, specs), None)
    package = find(parent)
    if package is None or not package.submodule_search_locations:
        return None
    with contextlib.suppress(KeyError):  # A namespace package inside a package that has not been imported.
        return PathFinder.find_spec(name, list(package.submodule_search_locations))
    return None


def _place(top: str) -> Path | None:
    spec = find(top)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).resolve()
    return Path(spec.origin).resolve() if spec and spec.has_location and spec.origin else None


@functools.lru_cache(_MOST_READ)
def _read(source: bytes, package: str) -> tuple[str, tuple[str, ...]]:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest(), tuple(_imported(tree, package))


def _imported(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield base
                yield from (f"{base}.{alias.name}" for alias in node.names)  # Each may be a module.
