"""Prepares an experiment's services to call a function: their commands, and the files that they are sent."""

import importlib.metadata
import json
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from trialyard.errors import InputError
from trialyard.function import packing
from trialyard.function.imports import Imports
from trialyard.runner import call
from trialyard.runner.function import options
from trialyard.runner.function.needs import Needs, python_version
from trialyard.services.snapshot import holds_secret, secret_values
from trialyard.services.source_files import source_files
from trialyard.spec.experiment import Spec
from trialyard.spec.sections import Section

# With -P, the caller's own search path says whether the working directory is on it.
OWN_COMMAND = shlex.join([sys.executable, "-P", "-m", call.__name__])
_OTHER_COMMAND = f"python3 -m {call.__name__}"
_USED_BY_CALL = ["pickle", *(f"trialyard.runner.function.{name}" for name in ("needs", "options", "returned"))]


class Prepared(NamedTuple):
    spec: Spec
    attached: dict[str, bytes]
    notices: list[str]


def prepared(spec: Spec, packed: packing.Packed, imports: Imports, chooses_preload: bool) -> Prepared:
    pairs = zip(spec.training_service, spec.services, strict=True)
    sections = [_calling(written, full, index) for index, (written, full) in enumerate(pairs)]
    others = [section for section in spec.services if not _has_own_python(section)]
    attached, notices, preload = {call.FILE: packed.data}, [], packed.modules
    if packed.options:
        attached[options.FILE] = packed.options
    if others:
        code = _code_directory(spec)
        outside = {name: place for name, place in imports.own.items() if not (code and place.is_relative_to(code))}
        needs = Needs(python_version(), _distributions(imports.installed), _folders(imports, code))
        attached[call.NEEDS] = json.dumps(needs._asdict()).encode()
        sent = outside | {"cloudpickle": Path(cloudpickle.__file__).parent}
        attached |= {f"{call.MODULES}/{name}": content for name, content in _files(sent, secret_values(spec))}
        notices.append(_about(needs, others))
        # These can be imported only once a call has set its search path.
        later = {"cloudpickle", *(name for name, place in imports.own.items() if place.parent != code)}
        preload = [name for name in preload if name.partition(".")[0] not in later]
    changes = {"training_service": sections, "trial_command": OWN_COMMAND}
    if chooses_preload:
        changes["preload"] = [*preload, *_USED_BY_CALL]
    return Prepared(spec.model_copy(update=changes), attached, notices)


def _has_own_python(section: Section) -> bool:
    """Whether its trials run under the very Python that has called `tune`."""
    return section.platform == "local" and not section.requirements


def _calling(written: Section, full: Section, index: int) -> Section:
    """The section with the command and the variables of a call. `full` also has what it inherits."""
    if any(written.role_commands()):
        raise InputError(
            "its roles have commands, which would run in place of the function. Remove them.", ("service",)
        )
    env = {**written.env, call.LOADING: "1"}
    if full.platform == "local":
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(full.env.get("PYTHONPATH", "")), *packing.search_path()]))
    else:
        env[call.SENT] = "1"
    return written.model_copy(update={"env": env, "trial_command": None if _has_own_python(full) else _OTHER_COMMAND})


def _code_directory(spec: Spec) -> Path | None:
    """The one that all services send, if they agree."""
    first, *others = {Path(section.trial_code_directory or ".").resolve() for section in spec.services}
    return None if others else first


def _folders(imports: Imports, code: Path | None) -> list[str]:
    """The part of the caller's search path that a worker has as well."""
    entries = [*(Path(entry).resolve() for entry in packing.search_path()), *(at.parent for at in imports.own.values())]
    return list(dict.fromkeys(os.path.relpath(at, code) for at in entries if code and at.is_relative_to(code)))


def _files(modules: dict[str, Path], secrets: list[str]) -> Iterator[tuple[str, bytes]]:
    """The source of modules and packages, by its path from the folder that they are imported from."""
    for name, place in modules.items():
        files = {place.name: place.read_bytes()} if place.is_file() else {}
        files |= {f"{name}/{file.name}": file.content for file in (source_files(place, "") if place.is_dir() else ())}
        for path, content in files.items():
            if holds_secret(place.parent / path, content, secrets):
                raise InputError(
                    f"The function imports {name}, and {place.parent / path} holds a secret, so it is not sent to "
                    "workers. Give the secret with `env`, and read it from os.environ."
                )
            yield path, content


def _distributions(modules: list[str]) -> dict[str, str]:
    """For each module, what to give pip to get the version that is installed here."""
    known = importlib.metadata.packages_distributions() if modules else {}
    return {
        module: " ".join(f"{name}=={importlib.metadata.version(name)}" for name in sorted(set(known.get(module, ()))))
        or module
        for module in modules
    }


def _about(needs: Needs, sections: list[Section]) -> str:
    packages = " ".join(sorted(set(needs.packages.values())))
    names = ", ".join(str(section.name) for section in sections)
    return f"The workers of {names} need Python {needs.python}" + (f", with: {packages}" if packages else ".")
