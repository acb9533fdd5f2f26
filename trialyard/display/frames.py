"""Trials and their curves as pandas data frames. Columns are named as in the CSV export."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trialyard.analysis import export
from trialyard.analysis.ranking import ranking_of
from trialyard.errors import InputError
from trialyard.spec.records import Trial
from trialyard.spec.search import SearchSpec
from trialyard.spec.space import flatten

try:
    import pandas as pd
except ImportError as error:
    raise InputError("A data frame needs pandas. Install it: pip install 'pandas>=2.0'") from error

Columns = dict[str, pd.Series]

# The columns that say where and when a trial ran, which a search in memory does not know.
ABOUT_RUNNING = ["service", "attempts", "started", "ended", "duration"]


def trials_frame(spec: SearchSpec, trials: Sequence[Trial]) -> pd.DataFrame:
    """One row for each trial. They have to be in the order of their numbers."""
    started = _times(trial.started for trial in trials)
    ended = _times(trial.ended for trial in trials)
    columns = {
        "id": _texts(trial.id for trial in trials),
        "sequence": pd.Series([trial.sequence for trial in trials], dtype="int64"),
        "state": _texts(trial.state.value for trial in trials),
        "value": _floats(trial.value for trial in trials),
        **_ranking_columns(spec, trials),
        **_suite_columns(trials),
        **_named_columns("params", [flatten(trial.params) for trial in trials]),
        **_named_columns("metrics", [trial.metrics for trial in trials]),
        "service": _texts(trial.service for trial in trials),
        "attempts": pd.Series([trial.attempts for trial in trials], dtype="int64"),
        "started": started,
        "ended": ended,
        "duration": ended - started,
        "reason": _texts(export.reason_of(trial.reason, trial.excluded) for trial in trials),
    }
    return pd.DataFrame(columns)


def curves_frame(trials: Sequence[Trial]) -> pd.DataFrame:
    """One row for each step of each trial."""
    rows = [row for trial in trials for row in trial.intermediate]
    steps = _floats(row["step"] for row in rows)
    metrics = _named_columns("metrics", rows)
    metrics.pop("metrics.step", None)
    columns = {
        "sequence": pd.Series([trial.sequence for trial in trials for _ in trial.intermediate], dtype="int64"),
        "step": steps.astype("int64") if (steps % 1 == 0).all() else steps,
    }
    return pd.DataFrame(columns | metrics)


def _ranking_columns(spec: SearchSpec, trials: Sequence[Trial]) -> Columns:
    """Sorting by `value` may put a trial first that is excluded, breaks a constraint, or is one lucky repeat."""
    if not spec.objective:
        return {}
    ranking = ranking_of(spec, trials)
    # For each trial with a result, the row that stands for its setting. Without repeats that is its own.
    leaders = [
        leader if trial.values and not trial.excluded else None
        for trial, leader in zip(trials, ranking.leader, strict=True)
    ]
    ranks: dict[int | None, int] = {row: rank for rank, row in enumerate(ranking.ranked, 1)}
    columns = {"rank": pd.Series([ranks.get(leader) for leader in leaders], dtype="Int64")}
    if len(spec.objective) > 1:
        front = set(ranking.front())
        columns["front"] = pd.Series([leader in front for leader in leaders], dtype="bool")
        for objective, values in zip(spec.objective, ranking.rows.values, strict=True):
            columns[f"values.{objective.metric}"] = _floats(values)
    if ranking.has_repeats:
        rows = [*ranking.ranked, *ranking.infeasible]
        settings: dict[int | None, Trial] = dict(zip(rows, ranking.trials(rows), strict=True))
        merged = [settings.get(leader) for leader in leaders]
        columns["setting"] = pd.Series(pd.factorize(pd.Series(ranking.setting))[0], dtype="int64")
        columns["repeat"] = pd.Series([trial.repeat for trial in trials], dtype="int64")
        columns["mean"] = _floats(one and one.value for one in merged)
        columns["spread"] = _floats(one and one.repeats and one.repeats.spread for one in merged)
    if any(trial.confirms is not None for trial in trials):
        columns |= {key: pd.Series([trial.tag.get(key) for trial in trials], dtype="Int64") for key in export.RACE_TAGS}
    goal = export.goal_cells([(one.mode, one.metric) for one in spec.objective], spec.metric_constraints)
    return columns | {name: _texts([text] * len(trials)) for name, text in goal.items()}


def _suite_columns(trials: Sequence[Trial]) -> Columns:
    if not trials or "entry" not in trials[0].tag:
        return {}
    columns = {key: _typed([trial.tag[key] for trial in trials]) for key in export.SUITE_TAGS}
    return columns | {"repeat": _typed([trial.repeat for trial in trials])}


def _named_columns(prefix: str, rows: Sequence[Mapping[str, Any]]) -> Columns:
    """The prefix keeps a parameter, a metric and a column such as `state` apart, though they have one name."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {f"{prefix}.{name}": _typed([row.get(name) for row in rows]) for name in names}


def _typed(cells: Sequence[Any]) -> pd.Series:
    """pandas by itself would turn whole numbers into floats, and booleans into objects, where a cell is missing."""
    present = [cell for cell in cells if cell is not None]
    kinds, is_full = set(map(type, present)), len(present) == len(cells)
    if kinds == {bool}:
        return pd.Series(cells, dtype="bool" if is_full else "boolean")
    if kinds == {int} and all(abs(cell) < 2**63 for cell in present):
        return pd.Series(cells, dtype="int64" if is_full else "Int64")
    # 1 and 1.0 may be two options, as for scikit-learn's max_features.
    if kinds == {float} or (kinds == {int, float} and len(set(present)) == len(set(map(repr, present)))):
        return _floats(cells)
    if kinds == {str}:
        return _texts(cells)
    return pd.Series(cells, dtype="object")


def _floats(cells: Iterable[Any]) -> pd.Series:
    return pd.Series(list(cells), dtype="float64")


def _texts(cells: Iterable[str | None]) -> pd.Series:
    """This gives the type that the installed pandas prefers for text, with its own mark for a missing cell."""
    return pd.Series(list(cells), dtype="object").infer_objects()


def _times(seconds: Iterable[float | None]) -> pd.Series:
    return pd.to_datetime(_floats(seconds), unit="s", utc=True).dt.round("ms")
