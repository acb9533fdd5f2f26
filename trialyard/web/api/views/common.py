"""Pieces that several replies share."""

import importlib
import itertools
import json
import math
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from trialyard.analysis.columns import Columns, Rows
from trialyard.analysis.readings import label
from trialyard.analysis.thinning import Curve
from trialyard.spec.command import as_text
from trialyard.spec.records import Repeats, Trial
from trialyard.spec.space import flatten
from trialyard.store.scanner import Scanner
from trialyard.web.api import schemas
from trialyard.web.api.experiments import Snapshot

T = TypeVar("T")

MAX_COLUMNS = 60
MAX_TEXT = 200

_importing = threading.Lock()


def import_scipy(*analyses: str) -> None:
    """As far as these need it. It is slow, and two threads that import it at once may each find half of it."""
    with _importing:
        for name in analyses:
            importlib.import_module(f"trialyard.analysis.{name}")


def goals(snapshot: Snapshot) -> list[schemas.Goal]:
    return [{"metric": goal.metric, "mode": goal.mode or "maximize"} for goal in snapshot.spec.objective]


def best(snapshot: Snapshot, store: Scanner, ranked: Rows) -> schemas.Best | None:
    if not len(ranked):
        return None
    (trial,) = store.numbered(snapshot.columns.sequence[ranked[:1]])
    return {
        "sequence": trial.sequence,
        "id": trial.id,
        "values": means(snapshot.columns, ranked[0]),
        "repeats": repeats(snapshot.columns, ranked[:1])[0],
        "params": flatten(trial.params),
        "nested": trial.params,
    }


def means(columns: Columns, leader: int) -> list[float]:
    return [float(column[leader]) for column in columns.means]


def repeats(columns: Columns, leaders: Iterable[int]) -> list[schemas.Repeats | None]:
    return [None if one is None else _repeats(one) for one in columns.repeats(leaders)]


def _repeats(one: Repeats) -> schemas.Repeats:
    spreads = list(one.spreads) if one.spreads else None
    return {
        "count": one.count,
        "failed": one.failed,
        "stopped": one.stopped,
        "planned": one.planned,
        "spreads": spreads,
    }


def is_best(snapshot: Snapshot, trial: Trial) -> bool:
    return trial.sequence in snapshot.columns.sequence[snapshot.columns.ranked[:1]]


def curve(snapshot: Snapshot, trial: Trial, metric: str, whole: Curve, limit: int) -> schemas.Curve:
    steps, values = whole.thinned(limit)
    return {
        "sequence": trial.sequence,
        "state": trial.state.value,
        "best": is_best(snapshot, trial),
        "metric": metric,
        "total": len(whole.steps),
        "step": steps.tolist(),
        "value": list(map(label, values.tolist())),
    }


def brief(values: Mapping[str, Any], limit: int = MAX_COLUMNS) -> dict[str, Any]:
    return {name: cut(value) for name, value in itertools.islice(values.items(), limit)}


def cut(value: Any, length: int = MAX_TEXT) -> Any:
    if not isinstance(value, str | list | dict):
        return label(value)
    text = as_text(value)
    return value if len(text) <= length else f"{text[: length - 1]}…"


def size(data: object) -> int:
    """At least the bytes that it takes in a reply."""
    return len(json.dumps(data))


def fitting(items: Iterable[T], room: int, weigh: Callable[[T], int] = size) -> list[T]:
    """The first that fit into so many bytes."""
    kept = []
    for item in items:
        if (room := room - weigh(item)) < 0:
            break
        kept.append(item)
    return kept


def known(number: float) -> float | None:
    return None if math.isnan(number) else float(number)


def web_link(link: str | None) -> str | None:
    """A store may come from elsewhere, and a page follows this."""
    return link if link and link.startswith(("https://", "http://")) else None
