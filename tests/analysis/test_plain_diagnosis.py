"""`suite diagnose` without rules follows `better`, and accepts no node for want of evidence."""

import json
import math

import pytest

from tests.analysis.stores import repeats, store, trial
from trialyard.analysis import results


def categories(yard, source, baseline, code):
    yard.file("b.json", json.dumps(baseline))
    rows = json.loads(yard.cli("suite", "diagnose", source, "-b", "b.json", "--json", code=code).out)
    return [row["diagnosis/category"] for row in rows]


@pytest.mark.parametrize(("value", "expected"), [(50, ["Performance"]), (200, [])])
def test_better_wins_over_the_name_also_for_the_runs_summary_file(yard, value, expected):
    folder = store(yard, "now", {"a": repeats(value, value, metric="idle_time")}, keys={"better": {"idle_*": "higher"}})
    results.write_summary(folder)
    for source in ("now", folder / "results-summary.jsonl"):
        assert categories(yard, source, {"a/idle_time": 100}, len(expected)) == expected


@pytest.mark.parametrize(
    ("trials", "baseline", "expected"),
    [
        (repeats(10, math.nan, math.nan), {"a/step_time_ms": 10}, ["LostResults"]),
        (repeats(10), {"a/step_time_ms": math.nan}, ["NoBaseline"]),
        (repeats(10), {"a/step_time_ms": 10, "a/other_time": math.nan, "b/time": 1}, []),
        ([trial()], {"a/step_time_ms": 10}, ["LostResults"]),
        (repeats(1000, metric="k"), {"a/k": 10}, ["Changed"]),
        (repeats(10.1, metric="k"), {"a/k": 10}, []),
        (repeats(3, metric="errors"), {"a/errors": 0}, ["Performance"]),
    ],
)
def test_what_cannot_be_checked_is_rejected(yard, trials, baseline, expected):
    store(yard, "now", {"a": trials})
    assert categories(yard, "now", baseline, len(expected)) == expected


def test_a_baseline_of_another_suite_is_refused(yard):
    store(yard, "now", {"a": repeats(10)})
    yard.file("b.json", '{"b/step_time_ms": 1}')
    assert "nothing was checked" in yard.cli("suite", "diagnose", "now", "-b", "b.json", code=1).err


def test_a_baseline_is_not_rounded_so_a_run_passes_against_its_own(yard):
    store(yard, "now", {"a": repeats(0.010449)})
    rule = {"categories": "c", "metrics": "a/step", "statistics": "mean", "function": "variance"}
    yard.file("r.json", json.dumps({"superbench": {"rules": {"r": rule | {"criteria": "lambda x: x > 0.02"}}}}))
    yard.cli("suite", "baseline", "now", "-sr", "r.json", "-o", "b.json")
    yard.cli("suite", "diagnose", "now", "-r", "r.json", "-b", "b.json")
