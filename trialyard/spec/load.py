"""Experiment file + service section + `--set` -> spec."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from trialyard.errors import InputError
from trialyard.spec import changed_metric, document, overrides, patch, suite_changes, v1
from trialyard.spec.build import Advice, Builder, resolve_path
from trialyard.spec.experiment import Spec
from trialyard.spec.lint import doubts
from trialyard.spec.node import Node, fold
from trialyard.spec.suite import SuiteSpec


class Origin(NamedTuple):
    """What `load_file` was given, so that the files can be read again."""

    file: str
    service: str | None
    services: str | None


@dataclass(frozen=True)
class Loaded:
    spec: Spec
    root: Node
    notices: list[str]
    origin: Origin | None = None

    def locating(self) -> AbstractContextManager[None]:
        return self.root.locating()


def load_file(
    path: Path, settings: Sequence[str] = (), service: str | None = None, services: Path | None = None
) -> Loaded:
    """`service` names a section, in the file `services` or in config/, to patch the experiment with."""
    root = document.read(path)
    if not isinstance(root.value, dict):
        found = "is empty" if root.is_empty else "is not a mapping"
        raise root.error(f"the file {found}. It needs at least trialCommand and searchSpace.")
    notices: list[str] = []
    advice = None
    if service is not None:
        root, advice = _patched(root, service, services, notices)
    elif services is not None:
        raise InputError(f"--services {services} needs --service NAME, the section to take from it.")
    elif v1.is_v1(root):
        root = v1.convert(root, notices)
    loaded = _finish(root, path.absolute().parent, settings, notices, advice)
    with loaded.locating():
        changed_metric.check_inherited_modes(loaded.spec, loaded.root)
        _check_code_directories(loaded.spec)
    return replace(loaded, origin=Origin(str(path.absolute()), service, str(services.absolute()) if services else None))


def load_data(data: Mapping[str, Any], settings: Sequence[str] = ()) -> Loaded:
    """From Python. Paths are relative to the cwd."""
    loaded = _from_data(data, settings)
    with loaded.locating():
        changed_metric.check_inherited_modes(loaded.spec, loaded.root)
    return loaded


def load_changed(data: Mapping[str, Any], settings: Sequence[str]) -> Loaded:
    """What `Spec.to_store` gave, to be run again with `settings`."""
    loaded = _from_data(data, settings, from_store=True)
    if loaded.spec.is_suite:
        return loaded
    objectives = changed_metric.with_stored_modes(loaded.spec, loaded.root, data.get("objective", []))
    spec = loaded.spec.model_copy(update={"objective": objectives})
    with loaded.locating():
        changed_metric.check_inherited_modes(spec, loaded.root)
    return replace(loaded, spec=spec)


def _from_data(data: Mapping[str, Any], settings: Sequence[str], from_store: bool = False) -> Loaded:
    root = Node.of(data)
    if "runs" in data:
        root = suite_changes.applied(root, settings)
        return Loaded(Builder(Path.cwd(), from_store=from_store).build(SuiteSpec, root), root, [])
    notices: list[str] = []
    root = v1.convert(root, notices) if v1.is_v1(root) else root
    return _finish(root, Path.cwd(), settings, notices, from_store=from_store)


def load_stored(data: Mapping[str, Any]) -> Spec:
    """What `Spec.to_store` gave, with none of the checks that depend on this machine."""
    return Builder(Path.cwd(), stored=True).build(SuiteSpec if "runs" in data else Spec, Node.of(data))


def _patched(root: Node, name: str, file: Path | None, notices: list[str]) -> tuple[Node, Advice]:
    from trialyard.spec import service_files  # most runs need neither it nor the table of flags

    section = service_files.find(name, file, "v1" if v1.is_v1(root) else "v2", notices)
    fragments = section.fragments(notices)
    if v1.is_v1(root):
        root = v1.convert(root, notices, service_files.platforms_of(fragments[-1]))
    for fragment in fragments:
        root = patch.patch(_one_tuner(root), _one_tuner(fragment))
    return root, section.advice


def _check_code_directories(spec: Spec) -> None:
    for index, section in enumerate(spec.services):
        if not os.path.isdir(folder := section.trial_code_directory or "."):
            own = spec.training_service[index].trial_code_directory is not None
            raise InputError(
                f"there is no folder {folder}. Paths are relative to the experiment file.",
                ("trainingService", index, "trialCodeDirectory") if own else ("trialCodeDirectory",),
            )


def _finish(
    root: Node,
    folder: Path,
    settings: Sequence[str],
    notices: list[str],
    advice: Advice | None = None,
    from_store: bool = False,
) -> Loaded:
    """There is `advice` exactly when the experiment was patched."""
    root = _one_tuner(root.without("$schema"))
    if (inline := root.get("searchSpace")) and root.get("searchSpaceFile"):
        notices.append(inline.describe("not used, as searchSpaceFile is given too. Keep only one."))
    changes = [overrides.parse(setting) for setting in settings]
    # The space is read from its file as late as can be: `--set` may name another file, or edit its content.
    for change in changes:
        if fold(change.key[0]) == "searchspace":
            root = with_space(root, folder) if len(change.key) > 1 else root.without("searchSpaceFile")
        if fold(change.key[0]) == "trainingservice" and root.get("trainingService") is None:
            root = root.with_("trainingService", Node("local", change.file, key=change.key[:1]))
        root = _one_tuner(overrides.apply(root, change))
    root = with_space(root, folder)
    if advice:
        root = patch.without_blanks(root, notices)
    if root.get("trialCodeDirectory") is None:
        root = root.with_("trialCodeDirectory", Node(".", root.file, root.line, ("trialCodeDirectory",)))
    loaded = Loaded(Builder(folder, advice, from_store=from_store).build(Spec, root), root, notices)
    with loaded.locating():
        for key, doubt in doubts(loaded.spec):
            node, missing = root.nearest(key)
            notices.append(node.describe(doubt, missing))
    notices[:] = dict.fromkeys(notices)
    return loaded


def _one_tuner(root: Node) -> Node:
    for block in ("tuner", "assessor", "advisor"):  # NNI's Python API fills those that are not used with this name
        given = root.get(block)
        if given and isinstance(given.value, dict) and (name := given.get("name")) and name.value == "_none_":
            root = root.without(block)
    advisor = root.get("advisor")
    if advisor is None:
        return root
    if root.get("tuner"):
        raise advisor.error("advisor is an old name for tuner. Did you mean to keep only one of them?")
    return root.without("advisor").with_("tuner", advisor)


def with_space(root: Node, folder: Path) -> Node:
    named = root.get("searchSpaceFile")
    if named is None:
        return root
    path = resolve_path(named, folder)
    if not os.path.exists(path):
        raise named.error(f"there is no file {path}. Paths are relative to the experiment file.")
    space = document.read(path)
    if not isinstance(space.value, dict):
        raise space.error("expected a mapping of parameter names to {_type, _value}.")
    return root.without("searchSpaceFile").with_("searchSpace", space)
