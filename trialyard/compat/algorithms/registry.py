"""Algorithms that were registered by name. The file is NNI's, so each tool sees what the other has registered."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from trialyard.compat.algorithms import process
from trialyard.compat.algorithms.checks import NNIS, NO_ADVISORS, Recipe, examine
from trialyard.compat.algorithms.nni_tuners import NNI_TUNERS
from trialyard.errors import InputError, did_you_mean
from trialyard.spec import document, plugins
from trialyard.spec.node import Node

FILE = "registered_algorithms.yml"
KINDS = ("tuner", "assessor", "advisor")
_KEYS = ("builtinName", "className", "classArgsValidator", "alias", "classArgs", "acceptClassArgs")


@dataclass(frozen=True)
class Entry:
    kind: str  # tuner or assessor
    meta: dict[str, Any]  # as NNI writes it
    file: Path | None = None  # None for one that is built in

    @property
    def name(self) -> str:
        return str(self.meta["builtinName"])

    @property
    def class_name(self) -> str:
        return str(self.meta["className"])

    @property
    def source(self) -> str:
        return "user" if self.file else "nni"

    def goes_by(self, name: str) -> bool:
        return name.lower() in (self.name.lower(), str(self.meta.get("alias") or self.name).lower())

    def recipe(self, arguments: dict[str, Any]) -> Recipe:
        arguments = {**(self.meta.get("classArgs") or {}), **arguments}
        return Recipe(self.kind, self.name, self.class_name, None, arguments, self.meta.get("classArgsValidator"))


def entries() -> list[Entry]:
    """The built-in ones first."""
    own = [
        Entry(kind, {"builtinName": point.name, "className": point.value.replace(":", "."), "source": "nni"})
        for kind, group in (("tuner", "tuner"), ("assessor", "stopper"))
        for point in plugins.installed(group).values()
    ]
    from_nni = [
        Entry("tuner", {"builtinName": one.name, "className": NNIS + one.path, "source": "nni"})
        for one in NNI_TUNERS.values()
    ]
    return [*own, *from_nni, *registered()]


def registered() -> list[Entry]:
    found: dict[str, Entry] = {}
    for file in _files():
        for entry in _read(file):
            found.setdefault(entry.name.lower(), entry)
    return list(found.values())


def show(name: str) -> dict[str, Any]:
    return _named(name).meta


def register(meta_file: Path) -> list[str]:
    """Takes all the file's algorithms, or none. One that was registered before is replaced."""
    root = document.read(meta_file)
    file = next((path for path in _files() if _is_writable(path)), _files()[0])
    new = [_checked(node, file) for node in (root.get("algorithms") or root).items()]
    names = {entry.name.lower(): entry for entry in new}
    _write(file, [*(entry for entry in _read(file) if entry.name.lower() not in names), *names.values()])
    return [entry.name for entry in new]


def unregister(name: str) -> None:
    if _named(name).file is None:
        raise InputError(f"{name} is built in, and cannot be unregistered.")
    for file in _files():
        if any(entry.goes_by(name) for entry in _read(file)):
            _write(file, [entry for entry in _read(file) if not entry.goes_by(name)])


def _named(name: str) -> Entry:
    known = entries()
    short = name.lower().removesuffix("tuner")
    for entry in [*(e for e in known if e.goes_by(name)), *(e for e in known if not e.file and e.goes_by(short))]:
        return entry
    raise InputError(f"There is no algorithm '{name}'.{did_you_mean(name, [entry.name for entry in known])}")


def _checked(node: Node, file: Path) -> Entry:
    given = {}
    for name in ("algoType", *_KEYS):
        if child := node.get(name):
            given[name] = child.plain() if name in ("classArgs", "acceptClassArgs") else child.as_text()
        elif name in ("algoType", "builtinName", "className"):
            raise node.error("is required.", (name,))
    kind = given.pop("algoType").lower()
    if kind not in KINDS[:2]:
        problem = NO_ADVISORS if kind == "advisor" else f"unknown value '{kind}'.{did_you_mean(kind, KINDS[:2])}"
        raise node.error(problem, ("algoType",))
    if not isinstance(given.get("classArgs", {}), dict):
        raise node.error("expected a mapping of `key: value` lines.", ("classArgs",))
    entry = Entry(kind, {**given, "source": "user"}, file)
    with node.locating():
        if any(other.goes_by(entry.name) for other in entries() if not other.file):
            raise InputError(f"{entry.name} is built in. Choose another name.", ("builtinName",))
        if crash := examine(entry.recipe({}), ("className",), arguments=False).crash:
            raise InputError(f"it cannot be imported: {crash}", ("className",))
    return entry


def _files() -> list[Path]:
    """NNI keeps the file in its environment, if it has one."""
    if named := os.environ.get("NNI_CONFIG_DIR"):
        return [Path(named, FILE)]
    prefixes = dict.fromkeys([Path(process.python()).parents[1], Path(sys.prefix)])
    private = [prefix for prefix in prefixes if (prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").is_dir()]
    return [*(prefix / "nni" / FILE for prefix in private), Path.home() / ".config" / "nni" / FILE]


def _is_writable(file: Path) -> bool:
    return os.access(next(path for path in file.absolute().parents if path.exists()), os.W_OK)


def _read(file: Path) -> list[Entry]:
    if not os.path.exists(file):
        return []
    root, found = document.read(file), []
    for kind in KINDS:
        for node in listed.items() if (listed := root.get(f"{kind}s")) else ():
            meta = node.plain()
            whole = isinstance(meta, dict) and {"builtinName", "className"} <= meta.keys()
            if not whole or not isinstance(meta.get("classArgs") or {}, dict):
                raise node.error("an entry needs builtinName and className, and classArgs is a mapping. Mend it.")
            if meta.get("source") != "nni":  # earlier versions listed its own here too
                meta |= {"isAdvisor": True} if kind == "advisor" else {}
                found.append(Entry("assessor" if kind == "assessor" else "tuner", meta, file))
    return found


def _write(file: Path, listed: list[Entry]) -> None:
    data: dict[str, list[dict[str, Any]]] = {}
    for entry in listed:
        data.setdefault(f"{entry.kind}s", []).append(entry.meta)
    scratch = file.with_name(f"{FILE}.{os.getpid()}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        scratch.write_text(yaml.safe_dump(data), encoding="utf-8")
        scratch.replace(file)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Set NNI_CONFIG_DIR to a writable folder.") from None
