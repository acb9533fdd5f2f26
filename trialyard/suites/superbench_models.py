"""Which of SuperBench's benchmarks are built-in models, and with which parameters. Any other is skipped."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from trialyard.models import catalog
from trialyard.spec.node import Node
from trialyard.suites.layers import by_name

Row = dict[str, Node]  # `workload` (the end of the run's name), and either `skip` or `model` with its parameters

# Each with SuperBench's defaults, under our names.
_NETWORK = {"warmup": 64, "steps": 2048, "batch_size": 32}
_NETWORKS: dict[str, tuple[str, dict[str, Any]]] = {
    "resnet50": ("resnet50", _NETWORK),
    "resnet101": ("resnet101", _NETWORK),
    "mixtral-8x7b": ("mixtral", _NETWORK | {"size": "8x7b", "seq_len": 512}),
}
_MATMUL = {"warmup": 10, "steps": 500}
_LAUNCHES = 1000  # in each of our steps, where one of SuperBench's is a single launch

_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "fp8_hybrid": "fp8"}
_SHARDING = {"allreduce": "all-reduce", "allgather": "all-gather", "nosharding": "all-reduce"}
_RENAMED = {"num_warmup": "warmup", "num_steps": "steps", "m": "n", "n": "m"}  # its product is (n x k)(k x m)
# About logging, pauses and loading data, which our figures leave out; or dealt with elsewhere.
_PASSED_OVER = {
    *("log_raw_data", "log_flushing", "log_n_steps", "interval", "sample_count", "num_workers", "pin_memory"),
    *("exclude_copy_time", "force_fp32", "distributed_backend", "run_count", "precision", "model_action", "mode"),
}
_AS_OURS = {"num_classes": 1000, "distributed_impl": "ddp"}


def lists_models(name: str) -> bool:
    """Whether SuperBench reads the `models` of an entry with this name."""
    return name.partition(":")[0] == "model-benchmarks" or (":" not in name and name.endswith("_models"))


def rows(name: str, entry: Node, mode: str | None) -> Iterator[Row]:
    benchmark = name.partition(":")[0]
    given = {k: v for k, v in by_name(entry.get("parameters")).items() if not v.is_empty and v.value is not False}
    frameworks = words(entry.get("frameworks"), ["none"])
    if lists_models(name):
        models = words(entry.get("models"), [])
        if not models:
            yield skipped(entry, "", "it lists no models")
        for framework, model in itertools.product(frameworks, models):
            yield from _network(entry, framework, model, given)
        return
    if benchmark not in ("kernel-launch", "matmul", "sharding-matmul"):
        yield skipped(entry, "", f"Trialyard has no benchmark {benchmark}")
        return
    usable = [framework for framework in frameworks if framework in ("none", "pytorch")]
    for framework in (other for other in frameworks if other not in usable):
        yield skipped(entry, framework, f"{benchmark} runs on pytorch, and not on {framework}")
    if usable and benchmark == "kernel-launch":
        counts = {"num_warmup": entry.holding(100), "num_steps": entry.holding(2_000_000)}
        steps = {key: _in_steps(given.get(key, default)) for key, default in counts.items()}
        yield _row(entry, "", "kernel-launch", {"launches": _LAUNCHES}, given | steps)
    elif usable:
        yield from _matmul(entry, benchmark, given, mode)


def _network(entry: Node, framework: str, model: str, given: Row) -> Iterator[Row]:
    name = f"{framework}-{model}"
    if model not in _NETWORKS:
        yield skipped(entry, name, f"Trialyard has no model {model}")
        return
    if framework != "pytorch":
        yield skipped(entry, name, f"{model} runs on pytorch, and not on the framework {framework}")
        return
    ours, defaults = _NETWORKS[model]
    precisions = words(given.get("precision"), ["float32", "float16"])
    for precision, action in itertools.product(precisions, words(given.get("model_action"), ["train"])):
        short = precision if precision.startswith("fp8") else _PRECISIONS.get(precision, precision)
        if precision in _PRECISIONS:
            fixed = {"precision": _PRECISIONS[precision], "action": action}
            yield _row(entry, f"{name}/{short}_{action}", ours, defaults | fixed, given)
        else:
            yield skipped(entry, f"{name}/{short}_{action}", f"Trialyard has no precision {precision}")


def _matmul(entry: Node, benchmark: str, given: Row, mode: str | None) -> Iterator[Row]:
    """Ours is divided among the ranks that work together, and under `local` no two do."""
    default = ["nosharding"] if benchmark == "matmul" else ["allreduce", "allgather"]
    for sharding in words(given.get("mode"), default):
        if sharding not in _SHARDING:
            yield skipped(entry, sharding, f"Trialyard has no sharding {sharding}")
        elif mode and (sharding == "nosharding") != (mode == "local"):
            yield skipped(entry, sharding, f"{sharding} cannot run in the mode {mode}")
        else:
            yield _row(entry, sharding, "sharded-matmul", _MATMUL | {"mode": _SHARDING[sharding]}, given)


def _row(entry: Node, name: str, model: str, defaults: dict[str, Any], given: Row) -> Row:
    row = {key: entry.holding(value) for key, value in {"workload": name, "model": model, **defaults}.items()}
    for key, node in given.items():
        ours = _RENAMED.get(key, key)
        if key == "no_gpu":
            row["device"] = node.holding("cpu")
        elif key in _PASSED_OVER or _AS_OURS.get(key) == node.value:
            continue
        elif ours in catalog.MODELS[model].parameters:
            row[ours] = node
        else:  # without it, this would be another workload
            return skipped(entry, name, f"Trialyard's {model} cannot take this {key}")
    if row["warmup"].value == 0:
        row["warmup"] = entry.holding(1)
    if row["steps"].value == 0 and "duration" in row and row["duration"].value:  # only the time limits it
        row["steps"] = entry.holding(10**9)
    return row


def skipped(entry: Node, name: str, reason: str) -> Row:
    return {"workload": entry.holding(name), "skip": entry.holding(reason)}


def _in_steps(launches: Node) -> Node:
    whole = type(launches.value) is int and launches.value > 0
    return launches.holding(math.ceil(launches.value / _LAUNCHES)) if whole else launches


def words(node: Node | None, default: list[str]) -> list[str]:
    """A list, or words with spaces between them, as on its command line."""
    words = [word for item in node.items() for word in item.as_text().split()] if node else []
    return list(dict.fromkeys(words)) or default
