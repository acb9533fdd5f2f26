"""What the manager ships, as a folder for PYTHONPATH: the runner, `trial`, the callbacks, models and stand-ins."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import json
import os
import shutil
import sys
from importlib.util import cache_from_source

from trialyard.runner.attempt import pipelines
from trialyard.runner.bundle.install import install
from trialyard.runner.lifecycle import ENTRY
from trialyard.runner.preload import wire

SYNC_ENTRY = "trialyard_courier.py"
_ENTRY_SOURCE = """import os, sys
bundle = os.path.dirname(os.path.abspath(__file__))
sys.path.insert(0, bundle)
from trialyard.runner.{module} import main
sys.exit(main(bundle))
"""


@functools.lru_cache(maxsize=None)
def contents() -> tuple[str, dict[str, str]]:
    """A name that follows from the content, and the files."""
    files = {}
    for name, path in _sources().items():
        with open(path, encoding="utf-8") as file:
            files[name] = file.read()
    files[ENTRY] = _ENTRY_SOURCE.format(module="main")
    files[SYNC_ENTRY] = _ENTRY_SOURCE.format(module="jobs.storage_sync")
    files[wire.ENTRY] = _ENTRY_SOURCE.format(module="preload.server")
    files[pipelines.SCRIPT_START_FILE] = pipelines.SCRIPT_START
    files["bin/python"] = '#!/bin/sh\nexec python3 "$@"\n'  # It is last on PATH, for machines that have only python3.
    return "bundle-" + hashlib.sha256(json.dumps(files).encode()).hexdigest()[:12], files


def install_here(parent: str) -> str:
    """Installs the bundle below a folder of this machine, and returns its path."""
    name, files = contents()
    install(os.path.join(parent, name), files, _copy_bytecode)
    return os.path.join(parent, name)


def _copy_bytecode(bundle: str) -> None:
    """Compiling would double the time that a runner takes to start.

    Python uses bytecode only if the source has the time of change that is recorded in it, so that is copied too.
    """
    for name, path in _sources().items():
        target = os.path.join(bundle, name)
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(cache_from_source(target)), exist_ok=True)
            shutil.copyfile(cache_from_source(path), cache_from_source(target))
            os.utime(target, ns=(0, os.stat(path).st_mtime_ns))


@functools.lru_cache(maxsize=None)
def _sources() -> dict[str, str]:
    """The path in the package of each module, by its name in the bundle."""
    package = sys.modules["trialyard"].__path__[-1]  # Inside a trial, the first is a bundle.
    paths = {"trialyard/trial.py": f"{package}/trial.py"}
    walks = (os.walk(f"{package}/{name}") for name in ("callbacks", "models", "runner"))
    for folder, _, names in itertools.chain.from_iterable(walks):
        below = f"trialyard{folder[len(package) :]}/".replace("trialyard/runner/bundle/shims/", "")
        paths.update({below + name: f"{folder}/{name}" for name in names if name.endswith(".py")})
    del paths["__init__.py"]
    paths["trialyard/__init__.py"] = paths.pop("package.py")
    paths["startup/sitecustomize.py"] = paths.pop("sitecustomize.py")
    return dict(sorted(paths.items()))
