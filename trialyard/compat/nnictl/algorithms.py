"""algo register, unregister, show and list."""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from trialyard.compat.algorithms import registry

_COLUMNS = {"Name": 15, "Type": 10, "source": 9, "Class Name": 20, "Module Name": 40}


def register(given: Namespace) -> Iterator[str]:
    for name in registry.register(Path(given.meta_path).expanduser()):
        yield f"{name} registered successfully!"


def unregister(given: Namespace) -> Iterator[str]:
    registry.unregister(given.name)
    yield f"{given.name} unregistered successfully!"


def show(given: Namespace) -> Iterator[str]:
    yield json.dumps(registry.show(given.name), indent=4)


def table(given: Namespace) -> Iterator[str]:
    rule = f"+{'+'.join('-' * (width + 2) for width in _COLUMNS.values())}+"
    yield from (rule, _row(*_COLUMNS), rule)
    for entry in registry.entries():
        module, _, name = entry.class_name.rpartition(".")
        yield _row(entry.name, entry.kind, entry.source, name, module)
    yield rule


def _row(*cells: str) -> str:
    return f"| {' | '.join(map(str.ljust, cells, _COLUMNS.values()))} |"
