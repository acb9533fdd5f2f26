"""What the manager ships: the runner, `trialyard.trial`, the models and the stand-ins, as a folder for PYTHONPATH."""

from __future__ import annotations

import functools
import hashlib
import json
import sys
from pathlib import Path

from trialyard.runner.attempt import pipelines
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
    runner = Path(sys.modules["trialyard"].__path__[-1], "runner")  # inside a trial, the first is a bundle
    shims = runner / "bundle" / "shims"
    modules = [*runner.rglob("*.py"), *(runner.parent / "models").rglob("*.py"), runner.parent / "trial.py"]
    paths = {path.relative_to(runner.parents[1]).as_posix(): path for path in modules if shims not in path.parents}
    paths.update({f"nni/{path.name}": path for path in (shims / "nni").glob("*.py")})
    paths["trialyard/__init__.py"] = shims / "package.py"
    paths["startup/sitecustomize.py"] = shims / "sitecustomize.py"
    files = {name: path.read_text(encoding="utf-8") for name, path in sorted(paths.items())}
    files[ENTRY] = _ENTRY_SOURCE.format(module="main")
    files[SYNC_ENTRY] = _ENTRY_SOURCE.format(module="jobs.storage_sync")
    files[wire.ENTRY] = _ENTRY_SOURCE.format(module="preload.server")
    files[pipelines.SCRIPT_START_FILE] = pipelines.SCRIPT_START
    files["bin/python"] = '#!/bin/sh\nexec python3 "$@"\n'  # last on PATH, for machines that have only python3
    return "bundle-" + hashlib.sha256(json.dumps(files).encode()).hexdigest()[:12], files
