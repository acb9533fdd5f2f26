import csv
import io
import json
import math
from xml.etree import ElementTree

import pytest

from tests.analysis.stores import REMOTE, node, repeats, store, trial
from tests.yard import choice
from trialyard.runner.metrics.direction import better

USUAL, SLOW = repeats(100, 102, 98), repeats(121, 118, 122)


def judged(yard, name="now", reference="old", *flags, code=0):
    result = json.loads(yard.cli("compare", name, "--against", reference, "--json", *flags, code=code).out)
    assert result["verdict"] == ("failed" if code else "passed")
    return {(change["run"], change["metric"]): change for change in result["changes"]}


def statuses(changes):
    return {f"{run}/{metric}" if metric else run: change["status"] for (run, metric), change in changes.items()}


def test_only_a_change_for_the_worse_beyond_noise_is_a_regression(yard):
    noisy, rate = repeats(100, 140, 70), {"metric": "tokens_per_s"}
    store(yard, "old", {"a": USUAL, "b": SLOW, "c": noisy, "d": repeats(100, 101, **rate), "e": repeats(1, metric="k")})
    store(
        yard,
        "now",
        {"a": SLOW, "b": USUAL, "c": repeats(120, 168, 84), "d": repeats(80, 81, **rate), "e": repeats(9, metric="k")},
    )
    changes = judged(yard, code=1)
    assert list(statuses(changes).values()) == ["regressed", "improved", "open", "regressed", "changed"]
    slow = changes["a", "step_time_ms"]
    assert 0 < slow["low"] < slow["change"] == pytest.approx(0.2, abs=0.01)
    assert slow["high"] > slow["change"] > slow["limit"] >= 0.05
    assert statuses(judged(yard, "now", "old", "--min-effect", "30%", code=1))["a/step_time_ms"] == "steady"
    assert "worse" in yard.cli("compare", "old", "now").out  # and no verdict


def test_a_whole_suite_that_is_slower_is_no_drift(yard):
    store(yard, "old", {f"r{n}": USUAL for n in range(8)})
    store(yard, "now", {f"r{n}": SLOW for n in range(8)})
    store(yard, "half", {f"r{n}": repeats(*(x + n / 3 + 20 * (n % 2) for x in (100, 102, 98))) for n in range(8)})
    assert set(statuses(judged(yard, code=1)).values()) == {"regressed"}
    assert list(statuses(judged(yard, "half", code=1)).values()) == ["steady", "regressed"] * 4


@pytest.mark.parametrize(
    ("history", "status"),
    [([100, 101, 99, 100], "regressed"), ([100, 101, 130, 99, 100], "regressed"), ([85, 115, 92, 110, 101], "open")],
)
def test_history_tells_the_drift_and_a_bad_night_hides_nothing(yard, history, status):
    for number, level in enumerate(history):
        store(yard, f"old{number}", {"a": repeats(level - 0.1, level, level + 0.1)})
    store(yard, "now", {"a": SLOW})
    change = judged(yard, "now", "last:9", code=1)["a", "step_time_ms"]
    assert (change["status"], change["noise"]) == (status, "history+repeats")
    assert change["before"] == pytest.approx(100, abs=1)


@pytest.mark.parametrize(("swing", "status"), [(0.01, "regressed"), (0.4, "open")])
def test_steps_tell_the_noise_of_a_lone_sample(yard, swing, status):
    for name, level in (("old", 100.0), ("now", 120.0)):
        steps = [(0, 0, n, {"step_time": level * math.exp(swing * math.sin(n / 3))}) for n in range(20)]
        store(yard, name, {"a": [trial(*steps, throughput=1 / level, step_time_p99=level**2)]})
    found = statuses(judged(yard, code=1))
    assert (found["a/throughput"], found["a/step_time_p99"]) == (status, "unjudged")


def stepping(level, shape):
    steps = [(0, 0, n, {"step_time": level * math.exp(shape(n))}) for n in range(40)]
    return [trial(*steps, step_time=float(level))]


@pytest.mark.parametrize(("period", "status"), [(2, "regressed"), (16, "open")])
def test_jitter_averages_out_within_a_run_and_slow_noise_does_not(yard, period, status):
    for name, level in (("old", 100), ("now", 120)):
        store(yard, name, {"a": stepping(level, lambda n: 0.05 * (-1) ** (2 * n // period))})
    assert statuses(judged(yard, code=1)) == {"a/step_time": status}


@pytest.mark.parametrize(("fall", "code"), [(1.0, 1), (0.7, 0)])
def test_a_lone_loss_is_no_surer_than_the_end_of_its_curve(yard, fall, code):
    for name, level in (("old", 1.0), ("now", 1.3)):
        store(yard, name, {"a": [trial(*((0, 0, n, {"loss": level * fall**n}) for n in range(10)))]})
    judged(yard, code=code)


def test_the_least_effect_holds_for_a_fall_too(yard):
    for name, level in (("old", 100), ("now", 75)):
        store(yard, name, {"a": repeats(level, level, metric="throughput")})
    assert judged(yard, "now", "old", "--min-effect", "30%")["a", "throughput"]["limit"] == pytest.approx(-0.3)
    judged(yard, "now", "old", "--min-effect", "200%")
    judged(yard, "now", "old", "--min-effect", "24%", code=1)


def test_the_worst_rank_counts_and_better_overrides_the_name(yard):
    for name, second in (("old", 10.0), ("now", 13.0)):
        ranks = [node(0, "n1", 2), (0, 1, None, {"wait_s": second, "up_time": second})]
        store(yard, name, {"a": [trial(*ranks, wait_s=10.0, up_time=10.0)]}, keys={"better": {"up_*": "higher"}})
    assert statuses(judged(yard, code=1)) == {"a/wait_s": "regressed", "a/up_time": "steady"}


def test_zero_and_negative_values(yard):
    store(
        yard, "old", {"a": repeats(0, 0, metric="errors"), "b": repeats(-10, -10.1, metric="reward"), "c": repeats(0)}
    )
    store(yard, "now", {"a": repeats(3, 3, metric="errors"), "b": repeats(-5, -5.1, metric="reward"), "c": repeats(0)})
    assert list(statuses(judged(yard, code=1)).values()) == ["regressed", "improved", "steady"]


@pytest.mark.parametrize(
    ("now", "expected", "code"),
    [
        ([trial(state="failed", reason="exit 3")], {"a": "failed"}, 1),
        ([*USUAL, trial(state="timed_out")], {"a": "failed", "a/step_time_ms": "steady"}, 1),
        ([trial(state="skipped", reason="missed: no capacity", cause="no_capacity")], {"a": "failed"}, 1),
        ([trial(state="skipped", reason="no fp8")], {"a": "vanished"}, 1),
        ([trial(step_time_ms=math.nan, k=1.0)], {"a/step_time_ms": "failed", "a/k": "new"}, 1),
        (None, {"a": "absent"}, 0),
    ],
)
def test_what_has_failed_or_vanished(yard, now, expected, code):
    others = {"b": USUAL, "fp8": [trial(state="skipped", reason="no fp8")]}
    store(yard, "old", {"a": USUAL, **others})
    store(yard, "now", ({"a": now} if now else {}) | others)
    for reference in ("old", "last:1"):
        found = statuses(judged(yard, "now", reference, code=code))
        assert found == expected | {"b/step_time_ms": "steady", "fp8": "skipped"}


def test_a_quarantined_run_is_shown_and_does_not_gate(yard):
    store(yard, "old", {"a": USUAL, "b": USUAL})
    store(yard, "now", {"a": SLOW, "b": [trial(state="failed")]}, keys={"quarantined": True})
    assert "quarantined, regressed" in yard.cli("compare", "now", "--against", "old").out


def test_last_takes_only_earlier_runs_of_the_same_kind(yard):
    for name in ("first", "second", "third"):
        store(yard, name, {"a": USUAL})
    store(yard, "broken", {"a": [trial(state="failed")]})
    store(yard, "partial", {"b": USUAL})
    for key, value in {"name": "other", "channel": "release", "production": True, "date": "2030-01-02"}.items():
        store(yard, f"other-{key}", {"a": USUAL}, **{key: value})
    store(yard, "ssh", {"a": USUAL}, REMOTE)
    store(yard, "now", {"a": USUAL})
    store(yard, "later", {"a": USUAL})
    store(yard, "backfill", {"a@release": USUAL, "a": USUAL}, date="2029-12-31", backfill=True)
    yard.file(yard.home / "damaged/experiment.sqlite", "no store " * 100)
    assert judged(yard, "now", "last:2")["a", "step_time_ms"]["reference"] == "third,second"
    output = yard.cli("compare", "now", "--against", "last:9")
    assert "against third, second, first, backfill\n" in output.out.replace(":\n", "\n")
    assert "has 4 earlier runs to go by, not 9" in output.err
    assert "damaged is left out" in output.err
    store(yard, "other-box", {"a": SLOW}, REMOTE | {"machineList": [{"host": "slow", "user": "me"}]})
    assert "There is no reference for other-box yet" in yard.cli("compare", "other-box", "--against", "last:3").err


def test_services_channels_and_dates_side_by_side(yard):
    store(yard, "here", {"a@nightly": USUAL, "a@release": SLOW})
    store(yard, "there", {"a@release": USUAL}, REMOTE, date="2030-01-02")
    keys = ("experiment", "service", "channel", "date", "reference", "referenceService", "referenceChannel", "status")
    assert [[change[key] for key in keys] for change in yard.json("compare", "here", "there", "--json")["changes"]] == [
        ["here", "local", "release", "2030-01-01", "here", "local", "nightly", "regressed"],
        ["there", "remote", "release", "2030-01-02", "here", "local", "release", "improved"],
    ]
    assert "local to remote" in yard.cli("compare", "here", "there").out
    assert "may be the hardware's" in yard.cli("compare", "there", "--against", "here").err


def test_a_verdict_in_each_format(yard):
    name = "=SUM(1)|<x>\x01"
    store(yard, "old", {name: SLOW, "b": USUAL, "c": USUAL})
    store(yard, "now", {name: USUAL, "b": SLOW, "c": [trial(state="failed", reason="-1 <&> \x07")]})

    def shown(form):
        return yard.cli("compare", "now", "--against", "old", "--format", form, code=1).out

    rows = list(csv.DictReader(io.StringIO(shown("csv"))))
    assert (rows[0]["run"], float(rows[0]["change"]) < 0) == (f"'{name}", True)
    cases = ElementTree.fromstring(shown("junit")).findall(".//testcase")
    assert [case.find("failure") is not None for case in cases] == [False, True, True]
    table = [line for line in shown("markdown").splitlines() if line.startswith("|")]
    assert len(table) == 5
    assert len({line.replace(r"\|", "").count("|") for line in table}) == 1
    assert shown("table").endswith("Failed: 1 regressed, 1 failed, 1 improved.\n")


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--against", "last:0"], "last:N with N from 1"),
        (["--against", "last"], "last:N with N from 1"),
        (["--against", "nope"], "no experiment 'nope'"),
        (["--against", "other"], "no run in common"),
        (["--min-effect", "much"], "expected a percentage"),
    ],
)
def test_bad_flags(yard, flags, why):
    store(yard, "now", {"a": USUAL})
    store(yard, "other", {"b": USUAL})
    assert why in yard.cli("compare", "now", *flags, code=2).err


@pytest.mark.parametrize(
    ("way", "names"),
    [
        ("lower", "step_time_ms_p90 steptime_train_float32 perf/step_time_seconds wait_s seconds_per_step valLoss"),
        ("higher", "fp16_train_throughput tokens_per_s samples/s mfu allreduce_8_busbw mem_bw top1_accuracy"),
        ("higher", "img/s tok/s TFLOP/s GiB/s global_step/sec tokens/s/gpu memory_efficiency mem_to_gpu_bw"),
        ("lower", "s/it step_time/s latency_at_100_qps ops_latency_ms errors_per_s cost_per_hour time_to_accuracy"),
        (None, "loss_scale free_memory learning_rate batch_size step_time_std peak_tflops num_steps default timestamp"),
    ],
)
def test_direction_by_name(way, names):
    assert {name: better(name) for name in names.split()} == dict.fromkeys(names.split(), way)


def test_plain_experiments(yard):
    command = """x={{x}}; printf 'trialyard: {"cost": %d}\\n' $((x * F))"""
    for name, factor in (("old", 100), ("same", 101), ("now", 125)):
        space, goal = {"x": choice(10, 30)}, {"metric": "cost", "mode": "minimize"}
        yard.write(trialCommand=command, searchSpace=space, tuner="GridSearch", objective=goal, env={"F": str(factor)})
        yard.cli("run", "exp.yml", "--id", name)
    assert set(statuses(judged(yard, "same")).values()) == {"steady"}
    changes = judged(yard, "now", "last:2", code=1)
    assert set(statuses(changes)) == {"best/cost", "x=10/cost", "x=30/cost"}
    assert set(statuses(changes).values()) == {"regressed"}
    assert "+25.0% (" in yard.cli("compare", "old", "now").out
    assert sorted(yard.json("suite", "baseline", "old").values()) == [1000, 3000]
