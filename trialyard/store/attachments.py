"""Files in an experiment's folder that its trials need on any machine, such as the function of `tune`."""

import os
from collections.abc import Mapping

from trialyard.errors import TrialyardError
from trialyard.store.reader import Reader
from trialyard.store.writer import Writer

_FACT = "attached"


def write(store: Writer, files: Mapping[str, bytes]) -> None:
    """Each file is replaced in one step, as a trial of an earlier manager may be about to read it."""
    for name, content in files.items():
        path = store.folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(f"{path}.partial", "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, path)
        except OSError as error:
            raise TrialyardError(f"Cannot write {path}: {error.strerror}.") from None
    if files:
        store.set_facts(**{_FACT: list(files)})


def read(store: Reader) -> dict[str, bytes]:
    try:
        return {name: (store.folder / name).read_bytes() for name in store.fact(_FACT, [])}
    except OSError as error:
        raise TrialyardError(f"Cannot read {error.filename}, which the trials need: {error.strerror}.") from None
