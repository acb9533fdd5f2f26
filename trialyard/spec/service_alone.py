"""A service's section without an experiment, for the commands that run no trial."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from trialyard.spec.load import Loaded, load_file


def load_service(name: str | None, services: Path | None, settings: Sequence[str]) -> Loaded:
    with tempfile.TemporaryDirectory() as scratch:
        stub = Path(scratch, "experiment.json")
        stub.write_text(json.dumps({"trialCommand": "python3", "searchSpace": {"x": 0}}))
        return load_file(stub, settings, name, services)
