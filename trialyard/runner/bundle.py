"""What the manager ships: the runner, `trialyard.trial`, the models and the stand-ins, as a folder for PYTHONPATH."""

from __future__ import annotations

import functools
import hashlib
import json
import sys
from pathlib import Path

from trialyard.runner import fork_wire, pipelines
from trialyard.runner.control import ENTRY

COURIER = "trialyard_courier.py"
_ENTRY_SOURCE = """import os, sys
bundle = os.path.dirname(os.path.abspath(__file__))
sys.path.insert(0, bundle)
from trialyard.runner.{module} import main
sys.exit(main(bundle))
"""


@functools.lru_cache(maxsize=None)
def contents() -> tuple[str, dict[str, str]]:
    """A name that follows from the content, and the files."""
    runner = Path(sys.modules["trialyard"].__path__[-1], "runner")  # inside a trial, the first is a bundle
    paths = {f"trialyard/runner/{path.name}": path for path in runner.glob("*.py")}
    paths.update({f"nni/{path.name}": path for path in (runner / "standins" / "nni").glob("*.py")})
    paths["trialyard/__init__.py"] = runner / "standins" / "package.py"
    paths["startup/sitecustomize.py"] = runner / "standins" / "sitecustomize.py"
    paths["trialyard/trial.py"] = runner.parent / "trial.py"
    for path in (runner.parent / "models").rglob("*.py"):
        paths[path.relative_to(runner.parents[1]).as_posix()] = path
    files = {name: path.read_text(encoding="utf-8") for name, path in sorted(paths.items())}
    files[ENTRY] = _ENTRY_SOURCE.format(module="main")
    files[COURIER] = _ENTRY_SOURCE.format(module="courier")
    files[fork_wire.ENTRY] = _ENTRY_SOURCE.format(module="fork_server")
    files[pipelines.SCRIPT_START_FILE] = pipelines.SCRIPT_START
    files["bin/python"] = '#!/bin/sh\nexec python3 "$@"\n'  # last on PATH, for machines that have only python3
    return "bundle-" + hashlib.sha256(json.dumps(files).encode()).hexdigest()[:12], files
