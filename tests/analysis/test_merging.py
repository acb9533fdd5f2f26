import csv
import json
from xml.etree import ElementTree

import pytest

from tests.analysis.stores import node, repeats, store, trial
from trialyard.analysis.results import write_summary

EXAMPLES = [
    ([[7.5]], None, {"b/t": 7.5}),
    ([[4], [6]], None, {"b/t:0": 4, "b/t:1": 6}),
    ([[4], [6]], "avg", {"b/t": 5}),
    ([[3, 9], [5, 8]], "max", {"b/0/t": 5, "b/1/t": 9}),
    ([[3, 9], [5, 8]], None, {"b/0/t:0": 3, "b/1/t:0": 9, "b/0/t:1": 5, "b/1/t:1": 8}),
    ([[3, 9], [5]], "sum", {"b/0/t": 8, "b/1/t": 9}),
    ([[n] for n in range(11)], "last", {"b/t": 10}),
]


def rank(yard, number, values, op=None, host="n1", code=0):
    record = {"name": "b", "return_code": code, "result": {"t": values}, "reduce_op": {"t": op}}
    return yard.file(f"out/nodes/{host}/benchmarks/b/rank{number}/results.json", json.dumps([record]))


def summary(yard, source="out"):
    output = yard.cli("suite", "summary", source, "--json")
    return {row.pop("node"): row for row in json.loads(output.out)}, output.err


def measured(row):
    return {key: value for key, value in row.items() if "return_code" not in key}


@pytest.mark.parametrize(("ranks", "op", "merged"), EXAMPLES)
def test_a_folder_and_a_store_merge_alike(yard, ranks, op, merged):
    for number, values in enumerate(ranks):
        rank(yard, number, values, op)
    trials = [
        trial(node(0, "n1", len(ranks)), *((0, r, None, {"t": v[run]}) for r, v in enumerate(ranks) if run < len(v)))
        for run in range(len(ranks[0]))
    ]
    store(yard, "run", {"b": trials}, keys={"reduce": {"t": op} if op else {}})
    for source in ("out", "run"):
        nodes, said = summary(yard, source)
        assert measured(nodes["n1"]) == merged
        assert ("rank 1 gave no t in run 1; its sum is of the other ranks" in said) if op == "sum" else not said


def test_nodes_stay_apart(yard):
    for host, value in (("n10", 1), ("n2", 3)):
        rank(yard, 0, [value], "sum", host)
        rank(yard, 1, [value], "sum", host, code=4)
    codes = {"b/return_code:0": 0, "b/return_code:1": 4}
    assert list(summary(yard)[0].items()) == [("n2", {"b/t": 6, **codes}), ("n10", {"b/t": 2, **codes})]


@pytest.mark.parametrize("how", ["gap", "cut off", "not records", "highest"])
def test_a_lost_rank_is_reported_and_not_renumbered(yard, how):
    lost = 2 if how == "highest" else 1
    for number in {0, 1, 2} - {lost}:
        rank(yard, number, [number])
    if how == "highest":
        yard.file("out/sb.config.yaml", "superbench: {benchmarks: {b: {modes: [{name: local, proc_num: 3}]}}}")
    elif how != "gap":
        rank(yard, lost, [1]).write_text('[{"name": "b", "res' if how == "cut off" else "[1]")
    nodes, said = summary(yard)
    assert measured(nodes["n1"]) == {f"b/t:{number}": number for number in {0, 1, 2} - {lost}}
    assert f"n1: b: rank {lost} lost" in said
    assert "LostResults" in yard.cli("suite", "diagnose", "out", code=1).out


def test_the_last_survivor_keeps_its_number(yard):
    rank(yard, 1, [6])
    assert measured(summary(yard)[0]["n1"]) == {"b/t:1": 6}


@pytest.mark.parametrize(
    ("first", "second", "merged", "why"),
    [
        (([4], "max"), ([6], "min"), {"b/t": 4}, "its reduction is min, not max"),
        (([4], "mode"), ([6], "mode"), {}, "its reduction 'mode' is none of"),
        (([4], None), ([float("nan")], None), {"b/t:0": 4}, "nan is no finite number"),
        (([4], None), (["fast"], None), {"b/t:0": 4}, "'fast' is no finite number"),
    ],
)
def test_nothing_is_dropped_silently(yard, first, second, merged, why):
    rank(yard, 0, *first)
    rank(yard, 1, *second)
    nodes, said = summary(yard)
    assert measured(nodes["n1"]) == merged
    assert why in said


FIELDS = (
    "gpu_temperature:0",
    "gpu_power:0",
    "gpu_power_limit:0",
    "gpu_corrected_ecc:0",
    "gpu_remap_max:0",
    "cpu_usage",
)
SAMPLES = [
    dict(zip(FIELDS, row, strict=True)) for row in [(48, 9, 400, 1, 7, 5), (63, 8, 320, 1, 7, 5), (55, 7, 400, 4, 6, 5)]
]
REDUCED = {f"monitor/{field}": value for field, value in zip(FIELDS, (63, 9, 320, 4, 6), strict=False)}


def test_every_monitor_file_counts_in_order_of_time(yard):
    rank(yard, 0, [1])
    lines = [json.dumps({"time": f"2030-01-01 00:00:0{n}", **sample}) for n, sample in enumerate(SAMPLES)]
    yard.file("out/nodes/n1/benchmarks/a/rank0/monitor.jsonl", f"{lines[2]}\n{lines[1]}\n")
    yard.file("out/nodes/n1/benchmarks/b/rank0/monitor.jsonl", f"{lines[0]}\n{lines[0][:30]}")
    nodes, said = summary(yard)
    assert measured(nodes["n1"]) == {"b/t": 1, **REDUCED}
    assert "monitor.jsonl:2: not valid JSON" in said


def test_a_run_writes_a_summary_that_reads_back(yard):
    ticks = [(0, 0, step, {f"monitor/{k}": v for k, v in sample.items()}) for step, sample in enumerate(SAMPLES)]
    hosts = node(0, "n1", 2), node(1, "n2", 2, first=2)
    reports = [(0, 0, None, {"t": 4.0, "device": "cpu"}), (0, 1, None, {"t": 6.0}), (1, 3, 1, {"t": 9.0})]
    codes = [(number // 2, number, None, {"node/return_code": 9.0 * (number == 2)}) for number in range(4)]
    folder = store(yard, "run", {"b": [trial(*hosts, *ticks, *reports, *codes, state="failed", code=9)]})
    assert write_summary(folder) == ["n2: b: rank 0 lost, with no results."]
    assert list(map(json.loads, (folder / "results-summary.jsonl").read_text().splitlines())) == [
        {"b/t:0": 4, "b/t:1": 6, "b/return_code:0": 0, "b/return_code:1": 0, **REDUCED, "node": "n1"},
        {"b/t:1": 9, "b/return_code:0": 9, "b/return_code:1": 0, "node": "n2"},
    ]
    assert summary(yard, folder / "results-summary.jsonl")[0] == summary(yard, "run")[0]
    assert [json.loads(line)["cpu_usage"] for line in (folder / "monitor.jsonl").read_text().splitlines()] == [5] * 3


def test_a_suites_export_names_the_run_and_the_repeat(yard):
    store(yard, "run", {"b@nightly": repeats(1, 2)})
    row = list(csv.DictReader(yard.cli("export", "run", "--format", "csv").out.splitlines()))[1]
    assert (row["run"], row["channel"], row["repeat"]) == ("b", "nightly", "1")
    assert yard.json("export", "run")[1]["run"] == "b"


def test_one_rank_may_speak_for_all(yard):
    store(yard, "run", {"b": [trial(node(0, "n1", 2), t=1.0)]})
    assert summary(yard, "run") == ({"n1": {"b/t": 1, "b/return_code:0": 0, "b/return_code:1": 0}}, "")


def test_a_summary_in_each_format_keeps_text_as_text(yard):
    nasty = '=x|<b>&"\x1b\uffff'
    runs = {
        nasty: repeats(1, 3),
        "late": [trial(state="timed_out", reason=f"]]>{nasty}")],
        "fp8": [trial(state="skipped", reason="no fp8")],
        "pod": [trial(state="skipped", reason="missed: no capacity", cause="no_capacity")],
    }
    store(yard, "run", runs)
    nodes, said = summary(yard, "run")
    assert nodes["here"]["late/return_code"] == 124
    assert "fp8 has no results: skipped (no fp8)" in said
    yard.cli("suite", "summary", "run", "-o", "reports/junit.xml")
    root = ElementTree.parse(yard.project / "reports/junit.xml").getroot()
    assert root.attrib == {"tests": "4", "failures": "1", "errors": "1", "skipped": "1"}
    assert root.find(".//failure").get("message") == 'timed_out: ]]>=x|<b>&"\\x1b\\uffff'
    assert yard.cli("suite", "summary", "run", "--format", "csv").out.startswith("node,\"'=x|")
    assert r"| =x\|&lt;b&gt;&amp;" in yard.cli("suite", "summary", "run", "--format", "md").out


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ("", "holds no results"),
        ('{"b/t": 1}\n{"b/t": ', "data.jsonl:2: not valid JSON"),
        ('{"b/t": 1}\n7', "data.jsonl:2: expected a JSON object"),
        ('{"node": "n1"}', "holds no numbers"),
    ],
)
def test_a_bad_summary_file_is_refused(yard, content, why):
    assert why in yard.cli("suite", "summary", yard.file("data.jsonl", content), code=2).err


@pytest.mark.parametrize(("argv", "why"), [([], "Name one source"), (["."], "has neither"), (["x.jsonl"], "no file")])
def test_a_bad_source_is_refused(yard, argv, why):
    assert why in yard.cli("suite", "summary", *argv, code=2).err
