"""`suite run --against` repeats what is in doubt, and ends with one verdict that everything agrees on."""

import json
import shutil
from collections import Counter

import pytest

from tests.yard import wait_for

# Each start of a run takes the next line of the file that has its name, and the last one from then on.
BENCH = """
./note $1
n=$(grep -c "^$1\\$" "$STAGE/log")
time=$(sed -n "${n}p;\\$p" "$STAGE/$1" | head -1)
if [ $time = crash ]; then exit 1; fi
if [ $time = wait ]; then until [ -e "$STAGE/gate" ]; do sleep 0.05; done; time=$(tail -1 "$STAGE/$1"); fi
echo "trialyard: {\\"step_time_ms\\": $time}"
"""
SUITE = """
onEnd: {command: 'echo $TRIALYARD_END_STATE > ended'}
entries:
  a: {command: sh bench.sh a}
  b: {command: sh bench.sh b}
"""
RUN = ("suite", "run", "s.yml", "--against", "last:5", "--id")


@pytest.fixture
def times(yard, suite):
    suite(SUITE)
    yard.file("bench.sh", BENCH)

    def write(a, b=(50,)):
        (yard.stage / "log").unlink(missing_ok=True)
        for name, values in (("a", a), ("b", b)):
            (yard.stage / name).write_text("".join(f"{value}\n" for value in values))

    write([100])
    yard.cli(*RUN, "first")
    return write


def state(yard, name):
    return yard.json("status", name, "--json")["state"]


def test_only_the_run_in_doubt_is_repeated_and_a_slowdown_fails_the_experiment(yard, times, log):
    assert Counter(log()) == {"a": 3, "b": 3}
    times([112, 99, 100])
    assert "Passed: 2 steady." in yard.cli(*RUN, "unlucky").out
    assert Counter(log()) == {"a": 3, "b": 1}

    times([130])
    output = yard.cli(*RUN, "slow", code=1)
    assert "suite accept slow" in output.err and "put right" not in output.err
    assert (state(yard, "slow"), (yard.project / "ended").read_text()) == ("failed", "failed\n")
    for name in ("first", "unlucky"):
        shutil.rmtree(yard.home / name)
    assert "regressed since" in yard.cli("compare", "slow", "--against", "last:5", code=1).out

    yard.cli("suite", "accept", "slow")
    assert state(yard, "slow") == "done"
    times([130])
    yard.cli(*RUN, "after")
    assert Counter(log()) == {"a": 1, "b": 1}


def test_what_is_open_when_the_budget_is_spent_fails(yard, times, log):
    times([112, 70, 160])
    output = yard.cli(*RUN, "noisy", "--set", "extraRepeats=2", code=1)
    assert "Failed: 1 open, 1 steady." in output.out and Counter(log()) == {"a": 3, "b": 1}
    times([130])
    yard.cli(*RUN, "lenient", "--set", "minEffect=100%")


@pytest.mark.parametrize("how", ["crash", "stop"])
def test_the_repeats_go_on_after_an_interruption(yard, times, log, how):
    times([130, "wait", 130])
    manager = yard.start(*RUN, "slow")
    wait_for(lambda: len(log()) == 3)
    if how == "crash":
        manager.kill()
    else:
        yard.cli("stop", "slow")
        manager.finish(130)
    yard.open()
    assert "Failed: 1 regressed, 1 steady." in yard.cli("resume", "slow", code=1).out
    assert yard.states("slow") == ["succeeded"] * 3


def test_a_reference_that_is_deleted_during_the_night_fails_it(yard, times, log):
    times(["wait", 100])
    manager = yard.start("suite", "run", "s.yml", "--against", "first", "--id", "now", "--junit", "junit.xml")
    wait_for(log)
    shutil.rmtree(yard.home / "first")
    yard.open()
    assert "It cannot be judged" in manager.finish(1)
    assert 'failures="1"' in (yard.project / "junit.xml").read_text()


def test_a_renamed_run_keeps_its_history(yard, suite, times):
    suite(SUITE.replace("  a:", "  renamed:"))
    times([130])
    yard.cli(*RUN, "now", code=1)
    changes = json.loads(yard.cli("compare", "now", "--against", "last:5", "--json", code=1).out)["changes"]
    assert {change["run"]: change["status"] for change in changes} == {"renamed": "regressed", "b": "steady"}


WITH_TEAR_DOWN = """
entries:
  build: {command: touch "$STAGE/built"}
  a: {command: test -e "$STAGE/built" && sh bench.sh a, needs: build}
  b: {command: sh bench.sh b}
  clean: {command: rm "$STAGE/built" && ./note clean, after: a}
"""


def test_a_run_is_repeated_before_the_runs_that_wait_for_it(yard, suite, times, log):
    suite(WITH_TEAR_DOWN)
    for name, values, code in (("new", [100], 0), ("unlucky", [112, 99, 100], 0), ("slow", [130], 1)):
        times(values)
        yard.cli(*RUN, name, "--set", "name=torn", code=code)
        assert [word for word in log() if word != "b"] == ["a"] * (2 if code else 3) + ["clean"]
        assert set(yard.states(name)) == {"succeeded"}


def test_a_retried_run_is_measured_again_too(yard, times, log):
    times(["crash", 112, 99, 100])
    yard.cli(*RUN, "broken", code=1)
    assert "Passed: 2 steady." in yard.cli("retry", "broken").out
    assert (Counter(log()), state(yard, "broken")) == ({"a": 4, "b": 1}, "done")


def test_resuming_does_not_turn_a_night_green_whose_history_is_deleted(yard, times):
    times([130])
    yard.cli(*RUN, "slow", code=1)
    shutil.rmtree(yard.home / "first")
    assert "Failed: 1 regressed, 1 new." in yard.cli("resume", "slow", code=1).out
    yard.cli("suite", "accept", "slow")
    yard.cli("resume", "slow")


def test_picking_only_a_run_without_results_does_not_pass(yard, suite):
    suite(SUITE + "  quiet: {command: 'true'}\n")
    assert "has no result to judge" in yard.cli(*RUN, "now", "--only", "quiet", code=1).out
