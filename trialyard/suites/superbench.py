"""Converts a SuperBench suite file into our own form. The nodes keep their places, so errors name its lines."""

import itertools
from collections.abc import Iterator
from fnmatch import fnmatchcase

from trialyard.spec.node import Node
from trialyard.spec.suite import SB_EXEC
from trialyard.suites import superbench_models
from trialyard.suites.layers import by_name, check_keys
from trialyard.suites.superbench_models import Row, lists_models, skipped, words

LEAST_TIMEOUT_S = 60
_SB_EXEC_COMMAND = f"python3 -m trialyard.models.sb_exec {{{{{SB_EXEC}}}}}"

_MODE_KEYS = {
    "local": ("proc_num", "env", "prefix", "parallel"),
    "torch.distributed": ("proc_num", "node_num", "env"),
    "mpi": ("proc_num", "node_num", "env", "mca", "pattern"),
}


def is_one(root: Node) -> bool:
    return root.get("superbench") is not None


def converted(root: Node) -> Node:
    top = check_keys(root, ["version", "superbench"]).nearest(("superbench",))[0]
    if rules := top.get("rules"):
        raise rules.error("this is a rule file, and not a suite. Give it to `suite summary` or `suite diagnose`.")
    check_keys(top, ["enable", "var", "env", "monitor", "benchmarks", "built_in_models"])
    built_in = _uses_built_in_models(top)
    entries = {name: _entry(name, entry, built_in) for name, entry in by_name(top.get("benchmarks")).items()}
    # One benchmark at a time, in the file's order, on every host.
    ours = {"concurrency": top.holding(1), "nodes": top.holding("all"), "entries": top.holding(entries)}
    return root.holding(ours | {key: node for key in ("enable", "env", "monitor") if (node := top.get(key))})


def _uses_built_in_models(top: Node) -> bool:
    """One file is measured in one way. If any of it needs SuperBench, all of it runs there, so that its rules apply.

    Picking a few entries with `enable` does not change the way, or their results could not be compared.
    """
    if given := top.get("built_in_models"):
        if not isinstance(given.value, bool):
            raise given.error("expected true or false.")
        return given.value
    picked = words(top.get("enable"), [])
    for name, entry in by_name(top.get("benchmarks")).items():
        is_off = (flag := entry.get("enable")) and flag.value is False
        if is_off and not any(fnmatchcase(name, pattern) for pattern in picked):
            continue
        for mode in _modes(entry):
            if not _why_not(mode) and any("skip" in row for row in superbench_models.rows(name, entry, _kind(mode))):
                return False
    return True


def _entry(name: str, entry: Node, built_in: bool) -> Node:
    """Its runs are the rows of a matrix."""
    check_keys(entry, ["enable", "timeout", "modes", "frameworks", "models", "parameters"])
    rows = list({row["workload"].value: row for row in _rows(name, entry, built_in)}.values())  # A skip is listed once.
    ours = {"id": entry.holding("{{workload}}")}
    for row in rows:
        if len(_modes(entry)) == 1 and "launch" in row:  # It is the same for all of them.
            ours["launch"] = row.pop("launch")
    ours |= {key: entry.holding(f"{{{{{key}}}}}") for row in rows for key in ("model", "skip", "launch") if key in row}
    ours["matrix"] = entry.holding({"include": entry.holding([entry.holding(row) for row in rows])})
    if not built_in:
        ours["command"] = entry.holding(_SB_EXEC_COMMAND)
    elif limit := _timeout(entry):
        ours["timeLimit"] = limit
    if enabled := entry.get("enable"):
        ours["enabled"] = enabled
    if count := (entry.get("parameters") or entry.holding({})).get("run_count"):
        ours["repeats"] = count
    return entry.holding(ours)


def _rows(name: str, entry: Node, built_in: bool) -> Iterator[Row]:
    """The workloads of an entry in each of its modes, with their whole names."""
    modes = _modes(entry)
    workloads = superbench_models.rows if built_in else _sb_exec_rows
    for number, mode in enumerate(modes or [entry.holding({})], 1):
        reason = _why_not(mode) if modes else "it has no modes"
        for row in workloads(name, entry, _kind(mode)):
            parts = [name, row["workload"].value]
            if reason:
                row.setdefault("skip", mode.holding(reason))
            if "skip" not in row:
                row["launch"] = _launch(mode)
                parts.append(f"mode{number}" if len(modes) > 1 else "")
            yield row | {"workload": entry.holding("/".join(filter(None, parts)))}


def _sb_exec_rows(name: str, entry: Node, mode: str | None) -> Iterator[Row]:
    """One for each framework and model, with the entry that `sb exec` is given for it."""
    parameters = {key: node for key, node in by_name(entry.get("parameters")).items() if key != "run_count"}
    for key, node in parameters.items():
        if isinstance(node.value, list):  # SuperBench joins the items, and fails on a number.
            parameters[key] = node.holding([item.holding(item.as_text()) for item in node.value])
    if mode == "torch.distributed":
        parameters = {"distributed_impl": Node("ddp"), "distributed_backend": Node("nccl")} | parameters
    shared = {"name": Node(name), "parameters": entry.holding(parameters)}
    if limit := _timeout(entry):
        shared["timeout"] = limit

    frameworks = words(entry.get("frameworks"), ["none"])
    models = words(entry.get("models"), []) if lists_models(name) else [""]
    if not models:
        yield skipped(entry, "", "it lists no models")
    for framework, model in itertools.product(frameworks, models):
        workload = f"{framework}-{model}" if model else framework if len(frameworks) > 1 else ""
        own = {"frameworks": Node.of([framework])} | ({"models": Node.of([model])} if model else {})
        yield {"workload": entry.holding(workload), SB_EXEC: entry.holding(shared | own)}


def _timeout(entry: Node) -> Node | None:
    limit = entry.get("timeout")
    if limit is None or limit.value == 0:
        return None
    if type(limit.value) not in (int, float) or limit.value < 0:
        raise limit.error("expected a number of seconds.")
    return limit.holding(max(limit.value, LEAST_TIMEOUT_S))


def _modes(entry: Node) -> list[Node]:
    return modes.items() if (modes := entry.get("modes")) else []


def _kind(mode: Node) -> str | None:
    return name.as_text() if (name := mode.get("name")) else None


def _why_not(mode: Node) -> str | None:
    if (name := mode.get("name")) is None:
        raise mode.error(f"a mode needs a name: {', '.join(_MODE_KEYS)}.")
    if name.as_text() not in _MODE_KEYS:
        return f"there is no launch mode {name.as_text()}"
    pattern = mode.get("pattern")
    if pattern and pattern.nearest(("type",))[0].value == "topo-aware":
        return "the pattern topo-aware is not supported"
    return None


def _launch(mode: Node) -> Node:
    """SuperBench passes over the keys that are for other modes."""
    check_keys(mode, ["name", *dict.fromkeys(key for keys in _MODE_KEYS.values() for key in keys)])
    name = mode.nearest(("name",))[0]
    launch = {"mode": name} | {key: node for key in _MODE_KEYS[name.as_text()] if (node := mode.get(key))}
    if (pattern := launch.get("pattern")) and isinstance(pattern.value, dict):
        batched = pattern.nearest(("type",))[0].value == "k-batch"
        launch["pattern"] = pattern.without("mpi_pattern", *([] if batched else ["batch"]))
    return mode.holding(launch)
