"""Copies logs and checkpoints. Where they are follows from where the folder lies now, not from NNI's paths."""

import contextlib
import os
from pathlib import Path
from typing import BinaryIO

from trialyard.analysis.logs import open_inside
from trialyard.compat.importing.nni.secrets import Secrets
from trialyard.errors import InputError

# A trial's prints go to trial.log, and only its children's to stdout.
_LOGS = ("trial.log", "trial.stdout", "stdout", "trial.stderr", "stderr", "stdout_log_collection.log")
_TRIALS = ("environments/*/trials/*", "envs/*/trials/*", "trials*/*")


def opened(folder: Path, name: str) -> BinaryIO | None:
    """None unless it is a plain file in the folder that can be read."""
    with contextlib.suppress(InputError, OSError):
        return open_inside(folder, name)
    return None


class Files:
    def __init__(self, source: Path, secrets: Secrets) -> None:
        self._source = source
        self._secrets = secrets
        self._trials = {path.name: path.relative_to(source) for place in _TRIALS for path in source.glob(place)}

    def log(self, trial: str, target: Path) -> int | None:
        """Joins a trial's logs into one. Gives its size, or None if there is none."""
        size = None
        for name in _LOGS if trial in self._trials else ():
            if file := opened(self._source, f"{self._trials[trial]}/{name}"):
                target.parent.mkdir(parents=True, exist_ok=True)
                with file, target.open("ab") as log:
                    if size and os.fstat(file.fileno()).st_size:
                        log.write(f"\n--- {name} ---\n".encode())
                    self._secrets.copy(file, log)
                    size = log.tell()
        return size

    def tensorboard(self, trial: str, output: Path) -> None:
        if trial in self._trials:
            self.tree(f"{self._trials[trial]}/tensorboard", output / "tensorboard")

    def tree(self, name: str, target: Path) -> None:
        root = self._source / name
        for folder, _, names in () if root.is_symlink() else os.walk(root):
            for path in (Path(folder, one) for one in names):
                if file := opened(self._source, str(path.relative_to(self._source))):
                    (copy := target / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
                    with file, copy.open("wb") as out:
                        self._secrets.copy(file, out)
