"""An entry's keys come from the top of the file, its channel, and the entry itself. Later ones win."""

from collections.abc import Iterable
from typing import Any

from trialyard.errors import did_you_mean
from trialyard.spec.base import keys_of
from trialyard.spec.node import Node, fold
from trialyard.suites.model import Entry

# These are dealt with before an `Entry` is built.
EARLY_KEYS = ["id", "enabled", "matrix", "values", "service", "searchSpaceFile", "backfill"]
ENTRY_KEYS = [*keys_of(Entry), *EARLY_KEYS]
_MERGED = ("env", "parameters", "values", "better", "reduce")
_ONE_OF = {"command": "model", "model": "command", "searchspace": "searchSpaceFile", "searchspacefile": "searchSpace"}
_ELSEWHERE = {
    "trialcommand": "command",
    "trialcodedirectory": "codeDirectory",
    "trainingservice": "service",
    "maxtrialduration": "timeLimit",
    "timeout": "timeLimit",
    "experimentname": "name",
    "benchmarks": "entries",
}


def check_keys(layer: Node, known: list[str]) -> Node:
    for folded, (name, child) in layer.entries().items():
        if folded not in map(fold, known):
            raise child.error(f"unknown key.{did_you_mean(_ELSEWHERE.get(folded, name), known)}")
    return layer


def by_name(node: Node | None) -> dict[str, Node]:
    """A mapping whose keys are the user's own names."""
    if node is None or node.is_empty:
        return {}
    if not isinstance(node.value, dict):
        raise node.error("expected a mapping of `name: ...` lines.")
    return node.value


def merged(layers: Iterable[Node | None], place: Node) -> Node:
    result = place.holding({})
    for layer in filter(None, layers):
        result = result.without(*(_ONE_OF[folded] for folded in layer.entries() if folded in _ONE_OF))
        for folded, (name, new) in layer.entries().items():
            old = result.get(name)
            if folded in _MERGED:
                new = new.holding(by_name(old) | by_name(new))
            elif folded == "schedule":
                new = _schedule(old or new.holding({}), new)
            result = result.with_(name, new)
    return result


def _schedule(old: Node, new: Node) -> Node:
    """`schedule: LINE` sets `cron`, and `schedule: false` removes it. Both keep the inherited time zone."""
    if new.value is False:
        return old.without("cron")
    given: Any = new if isinstance(new.value, dict) else new.holding({"cron": new})
    return merged([old, given], new)
