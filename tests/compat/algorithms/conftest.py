import json
import shutil
from pathlib import Path

import pytest


class Calls:
    """What the classes of classes.py have noted."""

    def __init__(self, path):
        self.path = path

    def __call__(self, *kinds):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [call for call in map(json.loads, lines) if not kinds or call[0] in kinds]

    def clear(self):
        self.path.unlink(missing_ok=True)

    def mend(self):
        Path(f"{self.path}.mended").touch()


@pytest.fixture
def calls(yard, monkeypatch):
    """Puts classes.py into the project, as algos/mine.py."""
    (yard.project / "algos").mkdir()
    shutil.copy(Path(__file__).with_name("classes.py"), yard.project / "algos" / "mine.py")
    monkeypatch.setenv("CALLS", str(yard.stage / "calls"))
    monkeypatch.setenv("NNI_CONFIG_DIR", str(yard.root / "nni-config"))
    monkeypatch.delenv("TRIALYARD_NNI_PYTHON", raising=False)
    return Calls(yard.stage / "calls")
