"""The files of `suite diagnose` and `suite summary` have the columns, numbers and digits of SuperBench's."""

import json

import pytest

NODES = [
    {"node": "slow", "k/time:0": 0.1, "k/time:1": 0.00595, "k/return_code": 0, "m/bw": 23925.8449, "other/x": 1},
    {"node": "good", "k/time:0": 0.00596, "k/time:1": 0.00596, "k/return_code": 0, "m/bw": 23925.8449},
    {"node": "broken", "k/return_code": 1, "m/bw": 23925.8449},
]
RULES = """\
superbench:
  rules:
    time: {function: variance, criteria: 'lambda x:x>0.05', categories: Launch, metrics: k/time, statistics: count}
    code: {function: value, criteria: 'lambda x:x>0', categories: FailedTest, metrics: k/return_code, statistics: max}
    bw: {function: value, criteria: 'lambda x:x<1', categories: RDMA, metrics: m/bw, statistics: mean}
"""
SLOW = "k/time:0(B/L: 0.0060 VAL: 0.1000 VAR: 1577.85% Rule:lambda x:x>0.05)"
BROKEN = "k/return_code(VAL: 1.0000 Rule:lambda x:x>0),k/time:0_miss,k/time:1_miss"
TESTED = {"k/return_code": 0, "k/time:0": 15.7785234899, "k/time:1": -0.0016778523, "m/bw": 23925.8449}


@pytest.fixture
def diagnosis(yard):
    yard.file("data.jsonl", "\n".join(map(json.dumps, reversed(NODES))))
    yard.file("rules.yaml", RULES)
    yard.file("baseline.json", '{"k/time": 0.00596}')

    def written(form, *flags):
        files = "-d", "data.jsonl", "-r", "rules.yaml", "-b", "baseline.json", "--output-dir", "out"
        yard.cli("suite", "diagnose", *files, "--output-file-format", form, *flags, code=1)
        return (yard.project / "out" / f"diagnosis_summary.{form}").read_text()

    return written


def test_json_has_what_the_rules_tested_on_the_rejected_nodes(diagnosis):
    slow, broken = json.loads(diagnosis("json"))
    expected = {"index": "slow", "diagnosis/category": "Launch", "diagnosis/issue_details": SLOW} | TESTED
    assert list(slow.items()) == list(expected.items())
    assert (broken["diagnosis/issue_details"], broken["k/time:0"], broken["k/return_code"]) == (BROKEN, "N/A", 1)


def test_json_lines_have_names_of_their_own(diagnosis):
    slow = json.loads(diagnosis("jsonl").splitlines()[0])
    assert list(slow.items()) == [
        ("Category", "Launch"),
        ("Defective Details", SLOW),
        *TESTED.items(),
        ("index", "slow"),
    ]


def test_with_all_nodes_every_metric_is_as_measured(diagnosis):
    broken, good, slow = json.loads(diagnosis("json", "--output-all"))
    assert (slow["k/time:0"], slow["other/x"], good["other/x"]) == (0.1, 1, "N/A")
    assert list(good.values())[:5] == ["good", True, 0, "N/A", "N/A"]
    assert (broken["diagnosis/accept"], broken["diagnosis/issue_num"]) == (False, 3)
    assert list(json.loads(diagnosis("jsonl", "--output-all").splitlines()[0]))[:2] == ["Accept", "Number Of Issues"]


def test_markdown_has_variances_in_percent(diagnosis):
    header, _, slow, broken = diagnosis("md").splitlines()[:4]
    assert header == "| index | Category | Defective Details | k/return_code | k/time:0 | k/time:1 | m/bw |"
    assert slow.endswith("| 0 | 1577.85% | -0.17% | 23925.84 |")
    assert broken.endswith("| 1 | N/A | N/A | 23925.84 |")


@pytest.mark.parametrize(("flags", "shown"), [([], "23925.84"), (["--decimals", "4"], "23925.8449")])
def test_a_summary_shows_the_digits_that_were_asked_for(yard, diagnosis, flags, shown):
    lines = yard.cli("suite", "summary", "data.jsonl", "-r", "rules.yaml", "--format", "md", *flags).out.splitlines()
    assert (lines[-3], lines[-1]) == ("| metric | statistics | values |", f"| m/bw | mean | {shown} |")
