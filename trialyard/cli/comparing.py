"""compare."""

import statistics
import sys
from dataclasses import replace
from typing import Any

from trialyard.analysis import comparison
from trialyard.analysis.export import to_csv
from trialyard.cli import text
from trialyard.cli.options import results as options
from trialyard.spec.space import flatten
from trialyard.spec.values import format_duration
from trialyard.store import home
from trialyard.store.reader import Reader

MAX_PAIRS_SHOWN = 50


def compare(given: options.Compare) -> None:
    runs: list[comparison.Run] = []
    for folder in dict.fromkeys(map(home.find, given.ids)):
        with Reader(folder) as store:
            run = comparison.Run.of(store)
        runs.append(replace(run, id=str(folder)) if any(other.id == run.id for other in runs) else run)
    if len({(run.spec.objective[0].metric, run.spec.objective[0].mode) for run in runs}) > 1:
        text.say("These experiments have different objectives, so their best values do not compare.")
    result = comparison.compare(runs)
    if given.json or given.format == "json":
        text.print_json(result)
    elif given.format == "csv":
        sys.stdout.write(_csv(result))
    else:
        print("\n\n".join(_tables(result, [run.id for run in runs])))


def _csv(result: dict[str, Any]) -> str:
    rows = [
        {
            "scope": scope,
            **{k: v for k, v in row.items() if k != "params"},
            **flatten(row["params"] or {}, "params"),
        }
        for scope in ("experiment", "service")
        for row in result[f"{scope}s"]
    ]
    rows += [
        {
            "scope": "trial",
            "experiment": run,
            "sequence": pair["sequence"],
            **side,
            **flatten(pair["params"], "params"),
        }
        for pair in result["pairs"]
        for run, side in pair["results"].items()
    ]
    return to_csv(list(dict.fromkeys(name for row in rows for name in row)), rows)


def _tables(result: dict[str, Any], ids: list[str]) -> list[str]:
    tables = [_summaries(result["experiments"])]
    if len(result["services"]) > len({row["experiment"] for row in result["services"]}):
        tables.append(f"By service:\n{_summaries(result['services'])}")
    if result["parameters"]:
        rows = ([name, *map(values.get, ids)] for name, values in result["parameters"].items())
        tables.append(f"Where the best parameters differ:\n{text.table(['parameter', *ids], rows)}")
    for paired in dict.fromkeys(tuple(pair["results"]) for pair in result["pairs"]):
        tables.append(_pairs([pair for pair in result["pairs"] if tuple(pair["results"]) == paired], paired))
    return tables


def _summaries(summaries: list[dict[str, Any]]) -> str:
    header = [
        "experiment",
        "service",
        "objective",
        "best",
        "time to best",
        "trials",
        "failures",
        "trial time",
    ]
    rows = (
        [
            *(
                s["experiment"],
                s["service"],
                f"{s['mode']} {s['metric']}",
                s["best"],
                _time(s["secondsToBest"]),
            ),
            *(s["trials"], s["failures"], _time(s["medianTrialSeconds"])),
        ]
        for s in summaries
    )
    return text.table(header, rows)


def _pairs(pairs: list[dict[str, Any]], ids: tuple[str, ...]) -> str:
    def cells(side: dict[str, Any]) -> list[Any]:
        return [side["state"] if side["value"] is None else side["value"], _time(side["seconds"])]

    header = ["trial", *(column for run in ids for column in (run, "time")), "parameters"]
    rows = (
        [
            pair["sequence"],
            *(c for side in pair["results"].values() for c in cells(side)),
            text.assignments(pair["params"]),
        ]
        for pair in pairs[:MAX_PAIRS_SHOWN]
    )
    lines = ["The same parameters, trial by trial:", text.table(header, rows)]
    if len(pairs) > MAX_PAIRS_SHOWN:
        lines.append(f"and {len(pairs) - MAX_PAIRS_SHOWN} more in --format csv or json")
    for run in ids[1:]:
        sides = [(pair["results"][ids[0]], pair["results"][run]) for pair in pairs]
        if both := [(a, b) for a, b in sides if None not in (a["value"], b["value"]) and a["seconds"] and b["seconds"]]:
            gap = max(abs(b["value"] - a["value"]) for a, b in both)
            ratio = statistics.median(b["seconds"] / a["seconds"] for a, b in both)
            lines.append(
                f"{run} against {ids[0]}: values differ by at most {gap:.3g}; trials take {ratio:.2f} times as long."
            )
    return "\n".join(lines)


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(seconds)
