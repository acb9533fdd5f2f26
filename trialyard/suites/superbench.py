"""Converts a SuperBench suite file into our own form. The nodes keep their places, so errors name its lines."""

from trialyard.spec.node import Node
from trialyard.suites.layers import by_name, check_keys
from trialyard.suites.superbench_models import Row, rows_of

LEAST_TIMEOUT_S = 60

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
    check_keys(top, ["enable", "var", "env", "monitor", "benchmarks"])
    entries = {name: _entry(name, entry) for name, entry in by_name(top.get("benchmarks")).items()}
    # One benchmark at a time, in the file's order, on every host.
    ours = {"concurrency": top.holding(1), "nodes": top.holding("all"), "entries": top.holding(entries)}
    return root.holding(ours | {key: node for key in ("enable", "env", "monitor") if (node := top.get(key))})


def _entry(name: str, entry: Node) -> Node:
    """Its runs are the rows of a matrix: one for each mode, framework, model, precision and action."""
    check_keys(entry, ["enable", "timeout", "modes", "frameworks", "models", "parameters"])
    modes = given.items() if (given := entry.get("modes")) else []
    rows: list[Row] = []
    for number, mode in enumerate(modes or [entry.holding({})], 1):
        kind = mode.get("name")
        for row in rows_of(name, entry, kind.as_text() if kind else None):
            if "skip" not in row and (reason := _why_not(mode) if modes else "it has no modes"):
                row["skip"] = mode.holding(reason)
            if "skip" not in row:
                row["launch"] = _launch(mode)
            several = len(modes) > 1 and "launch" in row
            rows.append(_named(name, row, f"mode{number}" if several else "", entry))
    rows = list({row["workload"].value: row for row in rows}.values())  # what is skipped is listed once
    ours = {"id": entry.holding("{{workload}}")}
    for row in rows:
        if len(modes) == 1 and "launch" in row:  # the same for all
            ours["launch"] = row.pop("launch")
    ours |= {key: entry.holding(f"{{{{{key}}}}}") for row in rows for key in ("model", "skip", "launch") if key in row}
    ours["matrix"] = entry.holding({"include": entry.holding([entry.holding(row) for row in rows])})
    if enabled := entry.get("enable"):
        ours["enabled"] = enabled
    if (limit := entry.get("timeout")) and limit.value != 0:
        short = type(limit.value) in (int, float) and 0 < limit.value < LEAST_TIMEOUT_S
        ours["timeLimit"] = limit.holding(LEAST_TIMEOUT_S) if short else limit
    if count := (entry.get("parameters") or entry.holding({})).get("run_count"):
        ours["repeats"] = count
    return entry.holding(ours)


def _named(name: str, row: Row, suffix: str, entry: Node) -> Row:
    return row | {"workload": entry.holding("/".join(filter(None, [name, row["workload"].value, suffix])))}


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
