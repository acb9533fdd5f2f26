"""What has changed around a stored experiment, for a caller that starts its manager in the background."""

from collections.abc import Mapping
from pathlib import Path

from trialyard.manager.provenance import code_versions, environment, experiment_files
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of


def describe(folder: Path, env: Mapping[str, str] | None = None) -> list[str]:
    """A line each for the code, the experiment's files and, if it is given, the environment."""
    with Reader(folder) as store:
        lines = [
            code_versions.changes(store, code_versions.Code.read(spec_of(store))),
            experiment_files.changes(store),
            None if env is None else environment.changes(store, env),
        ]
    return [line for line in lines if line]
