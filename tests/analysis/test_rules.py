import json

import pytest
import yaml

from trialyard.analysis.criteria import Criteria
from trialyard.analysis.rules import matches
from trialyard.errors import InputError

LOW = {"function": "variance", "criteria": "lambda x:x<-0.05"}


def data(yard, *rows):
    return yard.file("data.jsonl", "".join(json.dumps({**row, "node": f"n{n}"}) + "\n" for n, row in enumerate(rows)))


def rules(yard, file="rules.yaml", **named):
    full = {name: {"categories": name.upper(), "metrics": "b/t"} | rule for name, rule in named.items()}
    return yard.file(file, yaml.safe_dump({"version": "v0.12", "superbench": {"rules": full}}, sort_keys=False))


def figures(yard, *flags):
    rows = yard.json("suite", "summary", "-d", "data.jsonl", "-r", "rules.yaml", "--json", *flags)
    return {(row["metric"], row["statistic"]): row["value"] for row in rows}


def diagnose(yard, *flags, code=1):
    output = yard.cli("suite", "diagnose", "data.jsonl", "--json", *flags, code=code)
    return {row["index"]: row for row in json.loads(output.out)}


def test_ranks_are_pooled_across_nodes(yard):
    data(yard, {"b/t:0": 10, "b/t:1": 12}, {"b/t:0": 14, "b/t:1": 20})
    rules(yard, r={"statistics": ["count", "mean", "p50", "std", "min", "max", "p90"], "aggregate": True})
    assert list(figures(yard).values()) == [4, 14, 13, 4.32, 10, 20, 18.2]
    assert figures(yard, "--decimal-place-value", "3")["b/t", "std"] == 4.320
    yard.cli("suite", "summary", "-d", "data.jsonl", "-r", "rules.yaml", "--output-dir", "out")
    assert "## R\n" in (text := (yard.project / "out/results-summary.md").read_text())
    assert "| b/t | std | 4.32 |" in text
    assert yard.cli("suite", "summary", "data.jsonl").out.splitlines()[1].split()[:3] == ["b/t", "4", "14"]


def test_pooling_leaves_a_key_without_a_rank_whole(yard):
    data(yard, {"b:8/t_90": 0.012345, "b:8/gpu1_to_gpu10_bw": 1, "b:8/gpu22_to_gpu3_bw": 3})
    rules(
        yard,
        whole={"statistics": ["mean", "std"], "aggregate": True, "metrics": "b:8/t"},
        stars={"statistics": "mean", "aggregate": r"gpu(\d+)_to_gpu((\d)+)", "metrics": "b:.*/.*_bw"},
    )
    assert figures(yard) == {("b:8/t_90", "mean"): 0.012, ("b:8/t_90", "std"): None, ("b:8/gpu*_to_gpu*_bw", "mean"): 2}


@pytest.mark.parametrize(
    ("pattern", "key", "found"),
    [
        ("b/t", "b/time:3", True),
        ("b/t$", "b/time", False),
        ("b/t", "b/1/t:0", True),
        ("b/t", "bb/t", False),
        ("b.*/t", "big/t", False),
        ("b/t", "b:label/t", False),
        ("b:*.*/t", "b:label/t", True),
        ("b:*.*/t", "b/t", True),
        ("c++[1]/t.*", "c++[1]/time", True),
        ("b/t(ms)", "b/t(ms)", True),
    ],
)
def test_patterns(pattern, key, found):
    assert matches(pattern, key) == found


@pytest.mark.parametrize(("criteria", "expected"), [(None, 90), ("lambda x:x<-0.05", 100), ("abs(x) > 0.05", 100)])
def test_the_baseline_leaves_out_what_breaks_a_rule(yard, criteria, expected):
    data(yard, *({"b/t:0": value, "b/kept": 1, "b/other": 1} for value in (100, 102, 98, 60)))
    chosen = rules(yard, r={"statistics": "mean", "aggregate": True, "metrics": ["b/t", "b/kept"]})
    checks = ["-dr", rules(yard, "checks.yaml", r=LOW | {"criteria": criteria})] if criteria else []
    old = yard.file("old.json", '{"b/kept": 7, "a/gone": 2}')
    yard.cli("suite", "baseline", "-d", "data.jsonl", "-sr", chosen, *checks, "-b", old, "--output-dir", "out")
    written = json.loads((yard.project / "out/baseline.json").read_text())
    assert list(written.items()) == [("a/gone", 2), ("b/kept", 7), ("b/t", expected)]


def test_a_pool_by_regex_gives_each_member_its_value(yard):
    data(yard, {"b/t1": 1, "b/t2": 3})
    chosen = rules(yard, r={"statistics": "mean", "aggregate": r"t(\d)"})
    assert yard.json("suite", "baseline", "data.jsonl", "--rules", chosen) == {"b/t1": 2, "b/t2": 2}


def test_variance_and_value(yard):
    data(yard, {"b/t:0": 184, "b/t:1": 100, "b/e": 0}, {"b/t:0": 191, "b/e": 0}, {"b/t:0": 200, "b/t:1": 100, "b/e": 1})
    rules(yard, slow=LOW, errors={"function": "value", "criteria": "lambda x:x>0", "metrics": "b/e"})
    flags = "-r", "rules.yaml", "-b", yard.file("base.json", '{"b/t": 200, "b/t:1": 100}')
    rows = diagnose(yard, *flags)
    assert {node: row["diagnosis/category"] for node, row in rows.items()} == {"n0": "SLOW", "n2": "ERRORS"}
    assert (
        rows["n0"]["diagnosis/issue_details"] == "b/t:0(B/L: 200.0000 VAL: 184.0000 VAR: -8.00% Rule:lambda x:x<-0.05)"
    )
    assert "diagnosis/accept" not in rows["n0"]
    rows = diagnose(yard, *flags, "--output-all")
    assert [(r["diagnosis/accept"], r["diagnosis/issue_num"]) for r in rows.values()] == [
        (False, 1),
        (True, 0),
        (False, 1),
    ]
    assert rows["n1"]["diagnosis/issue_details"] == "b/t:1_miss"


@pytest.mark.parametrize(("baseline", "why"), [(None, "needs --baseline"), ("{}", "no value"), ('{"b/t": 0}', "is 0")])
def test_variance_needs_a_baseline(yard, baseline, why):
    flags = ["-b", yard.file("base.json", baseline)] if baseline else []
    assert why in yard.cli("suite", "diagnose", data(yard, {"b/t": 1}), "-r", rules(yard, r=LOW), *flags, code=2).err


def test_a_failure_check_rejects_what_is_missing(yard):
    data(yard, {"b/return_code": 0}, {"b/return_code": 124}, {"c/t": 1})
    check = {"function": "failure_check", "criteria": "lambda x:x>0"}
    rows = diagnose(yard, "-r", rules(yard, r=check | {"metrics": "b/return_code"}))
    assert (sorted(rows), rows["n2"]["diagnosis/issue_details"]) == (["n1", "n2"], "b/return_code_miss")
    assert len(diagnose(yard, "-r", rules(yard, r=check | {"metrics": "never/return_code"}))) == 3


def test_rules_combine_what_earlier_ones_stored(yard):
    data(
        yard, *({"b/t:0": 1, "b/t:1": 1, "c/t": c, "d/x": 9, "d/y": y} for c, y in [(0, 9), (1, 9), (0, 8)]), {"c/t": 0}
    )
    counted = {"function": "value", "criteria": "lambda x:x>0", "store": True}
    spread = "lambda label:True if min(label['bw'].values())/max(label['bw'].values())<0.95 else False"
    rules(
        yard,
        cnn=counted,
        nlp=counted | {"metrics": "c/t"},
        bw={"store": True, "metrics": "d/.*"},
        many={"function": "multi_rules", "criteria": 'lambda label: label["cnn"]+label["nlp"]>=3', "metrics": None},
        uneven={"function": "multi_rules", "criteria": spread, "metrics": None},
    )
    rows = diagnose(yard, "-r", "rules.yaml")
    assert {node: row["diagnosis/category"] for node, row in rows.items()} == {"n1": "MANY", "n2": "UNEVEN"}


def test_without_rules(yard):
    good = {"b/0/step_time:0": 10, "b/throughput": 5, "b/return_code": 0, "monitor/gpu_uncorrected_ecc:0": 0}
    base = yard.file("base.json", yard.cli("suite", "baseline", data(yard, good)).out)
    assert json.loads(base.read_text()) == {"b/step_time": 10, "b/throughput": 5}
    assert yard.cli("suite", "diagnose", "data.jsonl", "-b", base).out == "0 of 1 node rejected.\n"
    data(
        yard,
        good | {"b/0/step_time:0": 8, "b/throughput": 6},
        *(good | {key: 1 + 10 * value * ("time" in key)} for key, value in good.items()),
    )
    categories = [row["diagnosis/category"] for row in diagnose(yard, "-b", base).values()]
    assert categories == ["Performance", "Performance", "FailedTest", "ECC"]


def test_without_rules_what_was_not_checked_is_named(yard):
    data(yard, {"b/time": 1, "b/k": 1}, {"b/k": 1})
    base = yard.file("base.json", json.dumps({"b/time": 1, "b/k": 1, "gone/time": 1}))
    said = yard.cli("suite", "diagnose", "data.jsonl", "-b", base).err
    assert all(part in said for part in ("on no node: gone/time\n", "some of the metrics: n1."))


@pytest.mark.parametrize(("output", "why"), [("data.jsonl", "would be overwritten"), ("out.xlsx", "no Excel")])
def test_an_output_that_would_do_harm(yard, output, why):
    data(yard, {"b/t": 1})
    assert why in yard.cli("suite", "summary", "data.jsonl", "-o", output, code=2).err


@pytest.mark.parametrize(
    ("rule", "why"),
    [
        (LOW | {"function": "varience"}, "function: unknown function. Did you mean 'variance'?"),
        (LOW | {"categories": None}, "categories: is required"),
        (LOW | {"metrics": "b/(t"}, "metrics: not a valid regular expression"),
        (LOW | {"metrics": "t"}, "metrics: expected <benchmark>/<regex>"),
        (LOW | {"stor": True}, "stor: unknown key. Did you mean 'store'?"),
        ({"function": "value"}, "criteria: is required"),
        ({"statistics": "p100"}, "statistics: unknown statistic"),
        ({"function": "multi_rules", "criteria": "lambda l: l['r'] > 0"}, "criteria: 'r' is no earlier rule"),
        ({"function": "value", "criteria": "lambda x: open('made', 'w')"}, "there is no function 'open'"),
        ({"function": "value", "criteria": "lambda x: 9 ** 9 ** 9 > x"}, "criteria: cannot be worked out"),
    ],
)
def test_a_bad_rule_is_refused_with_its_place(yard, rule, why):
    said = yard.cli("suite", "diagnose", data(yard, {"b/t": 1}), "-r", rules(yard, r=rule).name, code=2).err
    assert said.startswith("error: rules.yaml:")
    assert "superbench.rules.r" in said
    assert why in said
    assert not (yard.project / "made").exists()


@pytest.mark.parametrize(
    ("text", "yes", "no"),
    [
        ("lambda x: x != 0", 1e-17, 0),
        ("lambda v: not -0.05 <= v <= 0.05 or v in (0.01, 0.02)", 0.02, 0.03),
        ("lambda l: sum(v < 5 for v in l['a'].values() if v) >= len(l['a'])", {"a": {"k": 1}}, {"a": {"k": 0}}),
        ("lambda l: l.get('b', 0) + sorted(l['a'].values())[-1] > 2", {"a": {"k": 3, "m": 1}}, {"a": {"k": 1}}),
    ],
)
def test_criteria(text, yes, no):
    assert (Criteria(text).holds(yes), Criteria(text).holds(no)) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        "lambda x: x.real > 0",
        "lambda x: __import__('os')",
        "lambda x, y: x > y",
        "lambda x=1: x > 1",
        "lambda x: y > 0",
        "lambda x: x + 1",
        "lambda x: (lambda: 1)() > 0",
        "x >",
        "-" * 500 + "x > 0",
    ],
    ids=lambda text: text[:30],
)
def test_criteria_outside_the_grammar(text):
    with pytest.raises(InputError, match="cannot use"):
        Criteria(text)
