"""The file in an experiment's folder that keeps the managers' notices."""

import contextlib
import time
from pathlib import Path

LOG = "manager.log"


def log(folder: Path, text: str) -> None:
    with contextlib.suppress(OSError), (folder / LOG).open("a", errors="replace") as file:
        file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")
