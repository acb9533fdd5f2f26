"""`compare` says how many repeats each mean rests on, and does not pass a metric that has lost some."""

import json
import math

import pytest

from tests.analysis.stores import node, repeats, store, trial


def judged(yard, code):
    output = yard.cli("compare", "now", "--against", "old", "--json", code=code)
    return {change["metric"]: change for change in json.loads(output.out)["changes"]}, output.err


@pytest.mark.parametrize(
    "bad",
    [
        trial(step_time_ms=math.inf),
        trial(step_time_ms=math.nan),
        trial(other=1.0),
        trial(node(0, "box", ranks=2), (0, 1, None, {"step_time_ms": math.nan}), step_time_ms=50.0),
    ],
)
def test_a_repeat_without_a_finite_number_fails_its_metric(yard, bad):
    store(yard, "old", {"a": repeats(49, 50, 51)})
    store(yard, "now", {"a": [*repeats(50, 52), bad]})
    changes, notes = judged(yard, code=1)
    change = changes["step_time_ms"]
    assert (change["status"], change["lost"], change["afterCount"], change["beforeCount"]) == ("failed", 1, 2, 3)
    assert (change["beforeSpread"], change["afterSpread"]) == pytest.approx((1, math.sqrt(2)))
    assert "a/step_time_ms" in notes
    assert "a/step_time_ms" in yard.cli("compare", "old", "now").err


def test_a_metric_that_only_the_first_repeat_ever_reports_passes(yard):
    for name in ("old", "now"):
        store(yard, name, {"a": [trial(step_time_ms=50.0, compile_time=9.0), *repeats(50, 51)]})
    assert {change["status"] for change in judged(yard, code=0)[0].values()} == {"steady"}


def test_a_reference_that_lost_repeats_is_named_and_fails_nothing(yard):
    store(yard, "old", {"a": repeats(50, math.nan, 51)})
    store(yard, "now", {"a": repeats(49, 50, 51)})
    changes, notes = judged(yard, code=0)
    assert changes["step_time_ms"]["beforeCount"] == 2 and "reference old" in notes


def test_the_table_gives_each_means_count_and_spread(yard):
    store(yard, "old", {"a": repeats(49, 50, 51)})
    store(yard, "now", {"a": repeats(50, math.nan, 50)})
    shown = yard.cli("compare", "old", "now").out
    assert "± 1 (3 repeats)" in shown and "50 ± 0 (2 of 3 repeats)" in shown
