"""Reads what SuperBench writes: its output folder, results-summary.jsonl and baseline.json."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trialyard.analysis.merging import (
    RETURN_CODE,
    Benchmark,
    Problem,
    Results,
    Row,
    Sample,
    Tick,
    is_number,
    merge,
    natural,
)
from trialyard.errors import InputError
from trialyard.spec import document

SUMMARY = "results-summary.jsonl"
MAX_RANKS = 10_000


def read_folder(folder: Path) -> Results:
    """Of nodes/<host>/benchmarks/<entry>/rank<r>/. What cannot be read is a problem, and the rest still counts."""
    benchmarks: list[Benchmark] = []
    ticks: list[Tick] = []
    problems: list[Problem] = []
    started = _processes(folder, problems)
    found = {node: _entries(node) for node in _folders(folder / "nodes")}
    most: dict[str, int] = {}
    for entries in found.values():
        most |= {entry: max(len(ranks), most.get(entry, 0)) for entry, ranks in entries.items()}
    for node, entries in found.items():
        if not entries:
            problems.append(Problem(node.name, f"there are no results in {node / 'benchmarks'}.", lost=True))
        for entry, ranks in entries.items():
            expected = set(range(max(max(ranks, default=0) + 1, started.get(entry, 0))))
            benchmarks += _benchmarks(node.name, entry, ranks, expected, problems)
            if len(expected) < most[entry]:
                text = f"{entry}: another node has {most[entry]} ranks, and this one {len(expected)}."
                problems.append(Problem(node.name, text))
        for file in sorted(node.glob("benchmarks/**/monitor.jsonl"), key=lambda path: natural(str(path))):
            ticks += _ticks(node.name, file, problems)
    if not any(found.values()):
        raise InputError(f"{folder} has no results in nodes/<host>/benchmarks/<entry>/rank<r>/. Check the path.")
    return merge(benchmarks, ticks, problems)


def _folders(parent: Path) -> list[Path]:
    return sorted((path for path in parent.glob("[!.]*") if path.is_dir()), key=lambda path: natural(path.name))


def _entries(node: Path) -> dict[str, dict[int, Path]]:
    return {
        entry.name: {int(rank.name[4:]): rank for rank in _folders(entry) if re.fullmatch("rank[0-9]{1,4}", rank.name)}
        for entry in _folders(node / "benchmarks")
    }


def _processes(folder: Path, problems: list[Problem]) -> dict[str, int]:
    """How many ranks each entry started on a node. Without this, losing the highest would leave no gap."""
    file = folder / "sb.config.yaml"
    counts = {}
    try:
        suite = document.read(file).get("superbench") if file.is_file() else None
        entries = suite and suite.get("benchmarks")
        for name, entry in entries.entries().values() if entries else ():
            for mode in modes.items() if (modes := entry.get("modes")) else ():
                # Under MPI, whether each rank writes a file is up to the benchmark.
                kind, count = (node and node.value for node in (mode.get("name"), mode.get("proc_num")))
                if kind != "mpi" and isinstance(count, int) and count <= MAX_RANKS:
                    counts[name] = count
    except InputError as error:
        problems.append(Problem(None, f"{error} So it is not known how many ranks were started."))
    return counts


def _benchmarks(
    node: str, entry: str, ranks: dict[int, Path], expected: set[int], problems: list[Problem]
) -> list[Benchmark]:
    named: dict[str, Benchmark] = {}
    for rank, folder in ranks.items():
        file = folder / "results.json"
        try:
            records = _json(_text(file), file) if file.exists() else []
            for record in records if isinstance(records, list) else [records]:
                samples = list(_samples(record, rank, file))
                named.setdefault(record["name"], Benchmark(node, record["name"])).samples += samples
        except InputError as error:
            problems.append(Problem(node, str(error), lost=True))
    benchmarks = list(named.values()) or [Benchmark(node, entry)]
    for benchmark in benchmarks:
        benchmark.ranks = expected
        benchmark.lost = expected - {sample.rank for sample in benchmark.samples}
    return benchmarks


def _samples(record: Any, rank: int, file: Path) -> Iterator[Sample]:
    if not isinstance(record, dict) or not isinstance(record.get("name"), str):
        raise InputError(f"{file}: expected a list of records, each with a name.")
    result, ops = record.get("result") or {}, record.get("reduce_op") or {}
    if not isinstance(result, dict) or not isinstance(ops, dict):
        raise InputError(f"{file}: result and reduce_op of {record['name']} must be objects.")
    if RETURN_CODE in record:
        result = {RETURN_CODE: record[RETURN_CODE]} | result
    for metric, values in result.items():
        op = str(ops.get(metric) or "").strip().lower() or None
        for run, value in enumerate(values if isinstance(values, list) else [values]):
            yield Sample(metric, rank, run, _number(value), op)


def _ticks(node: str, file: Path, problems: list[Problem]) -> Iterator[Tick]:
    try:
        lines = _lines(_text(file))
    except InputError as error:
        problems.append(Problem(node, str(error)))
        return
    for number, line in lines:
        try:
            sample = _object(_json(line, file, number), f"{file}:{number}")
        except InputError as error:  # a monitor that is killed leaves half a line
            problems.append(Problem(node, f"{error} This sample is left out."))
            continue
        yield from (Tick(node, str(sample.get("time", "")), field, value) for field, value in sample.items())


def read_summary(file: Path) -> Results:
    """One object on each line. A JSON list of them, as `suite summary --json` prints, will do too."""
    text = _text(file)
    lines = _lines(text)
    if lines and (lines[0][1].startswith("[") or lines[0][1] == "{"):
        whole = _json(text, file)
        found = [(f"{file}, item {n}", row) for n, row in enumerate(whole if isinstance(whole, list) else [whole], 1)]
    else:
        found = [(f"{file}:{number}", _json(line, file, number)) for number, line in lines]
    if not found:
        raise InputError(f"{file} holds no results. Expected one JSON object for each node.")
    results = Results()
    for index, (place, data) in enumerate(found, 1):
        row = dict(_object(data, place))
        node = str(row.pop("node", None) or f"node{index}")
        if node in results.nodes:
            results.problems.append(Problem(None, f"{place}: {node} is listed again, and is named {node}#{index}."))
            node = f"{node}#{index}"
        results.nodes[node] = {}
        for key, value in row.items():
            if is_number(number := _number(value)):
                results.nodes[node][key] = number
            elif value is not None:
                results.problems.append(Problem(node, f"{key} is left out: {value!r:.40} is no finite number."))
    if not results.metrics():
        raise InputError(f"{file} holds no numbers. Is it a {SUMMARY}?")
    return results


def read_baseline(file: Path) -> Row:
    root = document.read(file)
    if not isinstance(root.value, dict):
        raise root.error('expected an object of metrics and their values, as in {"matmul/time": 1.5}.')
    # SuperBench writes NaN for a metric that no node had.
    given = {key: node for key, node in root.value.items() if not node.is_empty and str(node.value).lower() != "nan"}
    for node in given.values():
        if not is_number(_number(node.value)):
            raise node.error("expected a number.")
    return {key: _number(given[key].value) if key in given else math.nan for key in root.value}


def _number(value: Any) -> Any:
    """SuperBench quotes some of the numbers that it rounds."""
    number = document.number(value.strip()) if isinstance(value, str) else None
    return value if number is None else number


def _text(file: Path) -> str:
    """Of any size: a large cluster's summary has hundreds of megabytes."""
    try:
        data = file.read_bytes()
        return document.tidy(data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise InputError(f"{file}: cannot read it: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{file}: not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None


def _lines(text: str) -> list[tuple[int, str]]:
    return [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def _json(text: str, file: Path, line: int | None = None) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file}:{line or error.lineno}: not valid JSON: {error.msg} (column {error.colno})."
        ) from None
    except (ValueError, RecursionError):
        raise InputError(f"{file}:{line or 1}: holds a number too long, or is nested too deeply.") from None


def _object(data: Any, place: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise InputError(f"{place}: expected a JSON object of names and values.")
    return data
