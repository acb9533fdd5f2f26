"""From a suite file to a verdict, with real trials."""

import json
import re
from xml.etree import ElementTree

from tests.yard import choice

SUITE = """
name: nightly
entries:
  train:
    command: sh bench.sh
    repeats: 2
  copy:
    command: sh bench.sh
    launch: {mode: local, procNum: 3}
"""
# The times are made up, so that the test does not depend on how busy this machine is.
BENCH = """
. ./tonight
test "${PROC_RANK:-none}" = "$LOST" && exit 7
test -z "$PROC_RANK" && time=$TRAIN || time=5$PROC_RANK
echo "trialyard: {\\"step_time_ms\\": $time}"
"""


def night(yard, name, train, *flags, lost=None, code=0):
    yard.file("suite.yml", SUITE)
    yard.file("bench.sh", BENCH)
    yard.file("tonight", f"TRAIN={train} LOST={lost}")
    return yard.cli("suite", "run", "suite.yml", "--id", name, *flags, code=code)


def test_a_slowdown_fails_the_night(yard):
    assert "no reference" in night(yard, "monday", 100, "--against", "last:3").err
    assert "Passed: 2 steady." in night(yard, "tuesday", 102, "--against", "last:3").out
    output = night(yard, "wednesday", 121, "--against", "last:3", "--junit", "junit.xml", code=1)
    assert "Failed: 1 regressed, 1 steady." in output.out
    (failure,) = ElementTree.parse(yard.project / "junit.xml").iterfind(".//failure")
    assert re.match(
        r"regressed since [\d-]+, 100.9\d* ± 1.1 \(5 repeats\) to 121 ± 0 \(2 repeats\)", failure.get("message")
    )
    yard.cli("suite", "baseline", "monday", "-o", "baseline.json")
    yard.cli("suite", "diagnose", "tuesday", "-b", "baseline.json")
    said = yard.cli("suite", "diagnose", yard.home / "wednesday/results-summary.jsonl", "-b", "baseline.json", code=1)
    assert "train/1/step_time_ms(B/L: 100.0000 VAL: 121.0000" in said.out


def test_a_tuned_run_counts_by_its_best_setting(yard):
    entry = {
        "command": """x={{x}}; printf 'trialyard: {"default": %d}\\n' $((x * $(cat factor)))""",
        "searchSpace": {"x": choice(10, 30)},
        "tuner": "GridSearch",
        "maxTrialNumber": 2,
    }
    yard.file("suite.json", json.dumps({"name": "tuned", "entries": {"t": entry}}))
    for name, factor, code in (("monday", 10, 0), ("tuesday", 8, 1)):
        yard.file("factor", str(factor))
        output = yard.cli("suite", "run", "suite.json", "--id", name, "--against", "last:1", code=code)
    assert "Failed: 1 regressed." in output.out
    assert yard.json("suite", "baseline", "tuesday") == {"t/default": 240}


def test_a_rank_that_fails_leaves_a_gap(yard):
    assert "copy: rank 1 lost" in night(yard, "monday", 100, lost=1, code=1).err
    row = json.loads((yard.home / "monday/results-summary.jsonl").read_text())
    assert {key: value for key, value in row.items() if key.startswith("copy/")} == {
        "copy/return_code:0": 0,
        "copy/return_code:1": 7,
        "copy/return_code:2": 0,
        "copy/step_time_ms:0": 50,
        "copy/step_time_ms:2": 52,
    }
