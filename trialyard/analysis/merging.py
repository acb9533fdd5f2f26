"""Merges ranks, repeats and the monitor's samples into one flat row per node, with SuperBench's keys."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trialyard.analysis.readings import MONITOR

RETURN_CODE = "return_code"
REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "avg": statistics.mean,
    "max": max,
    "min": min,
    "sum": sum,
    "last": lambda values: values[-1],
}
# How a field is reduced over time. The others are sampled and not summarised.
_MONITORED = {
    "gpu_(temperature|power)": "max",
    "gpu_power_limit": "min",
    r"gpu_(un)?corrected_ecc|gpu_remap_\w+": "last",
}

Row = dict[str, float]


class Sample(NamedTuple):
    metric: str
    rank: int  # on its node
    run: int
    value: Any
    op: str | None = None  # reduces it across ranks


@dataclass
class Benchmark:
    """What one benchmark left on one node."""

    node: str
    name: str
    samples: list[Sample] = field(default_factory=list)
    ranks: set[int] = field(default_factory=set)  # all that were started
    lost: set[int] = field(default_factory=set)
    repeated: bool = False  # also where only its first run has results here


class Tick(NamedTuple):
    """A sample of the monitor's."""

    node: str
    time: Any  # only for its order
    field: str
    value: Any


class Problem(NamedTuple):
    node: str | None
    text: str
    lost: bool = False  # results are missing, which rejects the node
    not_finite: str | None = None  # The key whose value was NaN or infinite.

    def __str__(self) -> str:
        return f"{self.node}: {self.text}" if self.node else self.text


@dataclass
class Results:
    nodes: dict[str, Row] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    better: dict[str, dict[str, str]] = field(default_factory=dict)  # Each run's `better`, where it is known.

    def rows(self) -> list[dict[str, Any]]:
        """The lines of results-summary.jsonl."""
        return [{**row, "node": node} for node, row in self.nodes.items()]

    def metrics(self) -> list[str]:
        return sorted({key for row in self.nodes.values() for key in row}, key=natural)

    def values(self, keys: Collection[str]) -> list[float]:
        return [row[key] for row in self.nodes.values() for key in keys if key in row]


class _Part(NamedTuple):
    node: str
    key: str
    op: str
    value: float


def merge(benchmarks: Iterable[Benchmark], ticks: Iterable[Tick] = (), problems: Iterable[Problem] = ()) -> Results:
    """Nodes are never merged with each other."""
    results = Results(problems=list(problems))
    parts = [part for benchmark in benchmarks for part in _parts(benchmark, results.problems)]
    groups: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for node, key, op, value in (*parts, *_monitored(ticks)):
        groups[node, key, op].append(value)
    for node, key, op in sorted(groups, key=lambda group: (natural(group[0]), natural(group[1]))):
        if is_number(value := REDUCTIONS[op](groups[node, key, op])):
            results.nodes.setdefault(node, {})[key] = value
        else:
            results.problems.append(Problem(node, f"{key} is too large for a number, and is left out."))
    for problem in results.problems:
        if problem.node:
            results.nodes.setdefault(problem.node, {})
    results.nodes = {node: results.nodes[node] for node in sorted(results.nodes, key=natural)}
    results.problems = list(dict.fromkeys(results.problems))
    return results


def _parts(benchmark: Benchmark, problems: list[Problem]) -> Iterator[_Part]:
    def complain(text: str, lost: bool = False, not_finite: str | None = None) -> None:
        problems.append(Problem(benchmark.node, f"{benchmark.name}: {text}", lost, not_finite))

    if benchmark.lost:
        complain(f"{ranks_text(benchmark.lost)} lost, with no results.", lost=True)
    by_metric: dict[str, list[Sample]] = defaultdict(list)
    for sample in sorted(benchmark.samples, key=lambda sample: sample.rank):
        by_metric[sample.metric].append(sample)
    alive = benchmark.ranks - benchmark.lost
    for metric, samples in by_metric.items():
        op = samples[0].op
        if op is not None and op not in REDUCTIONS:
            complain(f"{metric} is left out: its reduction '{op}' is none of {', '.join(REDUCTIONS)}.")
            continue
        reporting = {sample.rank for sample in samples}
        # One rank may speak for all. The last survivor does not, so it keeps its number.
        each_reports = len(reporting) > 1 or (bool(benchmark.lost) and reporting >= alive)
        several_runs = benchmark.repeated or any(sample.run for sample in samples)
        seen: dict[int, set[int]] = defaultdict(set)
        for sample in samples:
            if sample.op != op:
                complain(f"{metric} of rank {sample.rank} is left out: its reduction is {sample.op}, not {op}.")
            elif sample.rank in seen[sample.run]:
                complain(f"rank {sample.rank} gave {metric} twice; the first counts.")
            else:
                seen[sample.run].add(sample.rank)
                if not is_number(sample.value):
                    why = f"{sample.value!r:.40} is no finite number."
                    complain(f"{metric} of rank {sample.rank} is left out: {why}", False, f"{benchmark.name}/{metric}")
                    continue
                run = f"/{sample.run}" if several_runs else ""
                rank = f":{sample.rank}" if op is None and each_reports else ""
                yield _Part(benchmark.node, f"{benchmark.name}{run}/{metric}{rank}", op or "last", sample.value)
        expected = alive - {sample.rank for sample in samples if sample.op != op}
        for number, ranks in seen.items():
            if each_reports and (silent := expected - ranks):
                where = f" in run {number}" if several_runs else ""
                rest = f"; its {op} is of the other ranks" if op else ""
                complain(f"{ranks_text(silent)} gave no {metric}{where}{rest}.")


def _monitored(ticks: Iterable[Tick]) -> Iterator[_Part]:
    ops: dict[str, str | None] = {}
    for tick in sorted(ticks, key=lambda tick: tick.time):
        if tick.field not in ops:
            name = without_rank(tick.field)
            ops[tick.field] = next((op for fields, op in _MONITORED.items() if re.fullmatch(fields, name)), None)
        if (op := ops[tick.field]) and is_number(tick.value):
            yield _Part(tick.node, MONITOR + tick.field, op, tick.value)


def is_number(value: Any) -> bool:
    """Finite, and small enough to be a float."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.ldexp(1, 1023)


def without_rank(key: str) -> str:
    return re.sub(r":\d+$", "", key)


def without_run(key: str) -> str:
    return re.sub(r"/\d+(?=/)", "", key, count=1)


def is_return_code(key: str) -> bool:
    return without_rank(key).endswith(f"/{RETURN_CODE}")


def natural(text: str) -> list[tuple[int, str]]:
    """Sorts rank2 before rank10."""
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split(r"([0-9]+)", text))]


def ranks_text(ranks: Collection[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, sorted(ranks)))}"
