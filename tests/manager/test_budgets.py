"""Budgets, retries, the circuit breaker, and changes while an experiment runs."""

import json
import signal
import time

import pytest

from tests.yard import ID, alive, choice, wait_for
from trialyard.manager.runtime import ASLEEP_S


def test_failed_trials_count_towards_the_budget_and_strict_minds_them(yard):
    yard.write(["", "fail", "", ""], maxTrialNumber=3)
    assert "--strict" in yard.run("--strict", code=1).err
    assert yard.states() == ["succeeded", "failed", "succeeded"]
    yard.cli("resume", ID)
    assert len(yard.starts()) == 3


def test_when_the_duration_is_used_up_running_trials_finish_and_none_starts(yard):
    yard.write(["wait", ""], maxExperimentDuration="1h")
    run = yard.start()
    yard.wait_starts(1)
    yard.cli("update", ID, "--set", "maxExperimentDuration=1ms")
    yard.open()
    assert "maxExperimentDuration" in run.finish()
    assert yard.states() == ["succeeded"]
    yard.cli("resume", ID)
    assert yard.states() == ["succeeded"]
    yard.cli("resume", ID, "--set", "maxExperimentDuration=1h")
    assert yard.states() == ["succeeded"] * 2


def test_a_time_limit_holds_while_the_manager_is_dead(yard):
    yard.write(["hang"], maxTrialDuration="4s")
    run = yard.start()
    pid = yard.wait_starts(1)[0]["pid"]
    run.kill()
    wait_for(lambda: not alive(pid))
    assert "No trial gave a result" in yard.cli("resume", ID, code=1).err
    assert yard.states() == ["timed_out"]


def test_time_asleep_is_not_spent(yard):
    yard.write(["wait"])
    began = time.monotonic()
    run = yard.start()
    yard.wait_starts(1)
    run.signal(signal.SIGSTOP)
    time.sleep(asleep := ASLEEP_S + 1)
    run.signal(signal.SIGCONT)
    yard.open()
    run.finish()
    assert yard.json("status", ID, "--json")["activeSeconds"] < time.monotonic() - began - asleep


def test_retries_rerun_a_failed_trial_with_its_folder_and_retry_gives_it_more(yard):
    yard.write(["save 1/final:50 1/fail", "1/fail 2/fail 3/fail"], retries=1)
    yard.run()
    assert [(t["state"], t["attempts"], t["value"]) for t in yard.trials()] == [
        ("succeeded", 2, 1),
        ("failed", 2, None),
    ]
    assert "the reason it failed" in yard.cli("logs", ID, 0, "--attempt", 1).out
    assert "attempt=1\nx=1 attempt=2" in next(yard.folder.rglob("model.txt")).read_text()
    assert "did not succeed" in yard.cli("retry", ID, 0, code=2).err
    yard.cli("retry", ID)
    assert [(t["state"], t["attempts"]) for t in yard.trials()] == [("succeeded", 2), ("succeeded", 4)]
    assert "nothing to retry" in yard.cli("retry", ID).err


def test_retry_and_exclude_reach_a_running_manager(yard):
    yard.write(["1/fail", "wait"], trialConcurrency=2)
    run = yard.start()
    yard.wait_states("failed", "running")
    yard.cli("retry", ID)
    yard.wait_states("succeeded", "running")
    assert "when it has ended" in yard.cli("exclude", ID, 1, code=2).err
    yard.cli("exclude", ID, 0)
    yard.cli("best", ID, code=1)
    yard.open()
    assert "Best: trial 1" in run.finish()
    yard.cli("exclude", ID, 1)
    yard.cli("exclude", ID, 0, "--undo")
    assert yard.json("best", ID, "--json")["sequence"] == 0


def test_a_script_that_always_fails_stops_the_run_early_with_its_first_error(yard):
    yard.file("bug.py", "def train():\n    return 1 / 0\ntrain()")
    yard.write(trialCommand="python bug.py", maxTrialNumber=1000)
    errors = yard.run(code=1).err
    assert "10 trials in a row failed" in errors
    assert "in train" in errors
    assert yard.states() == ["failed"] * 10
    status = yard.json("status", ID, "--json")
    assert (status["state"], status["firstError"]) == ("failed", "exit code 1: ZeroDivisionError: division by zero")


def test_fewer_failures_than_the_limit_still_fail_a_run_without_a_result(yard):
    yard.write(["fail", "fail"])
    assert "The first error:\nTrial 0" in yard.run(code=1).err


def test_reports_under_other_names_stop_the_run_and_can_be_rescued(yard):
    yard.write(trialCommand="""printf 'trialyard: {"loss": %s, "acc": 1}' {{x}}""", maxTrialNumber=5)
    errors = yard.run(code=1).err
    assert "maximize 'default'" in errors
    assert "Trials report acc, loss, but never the objective 'default'" in errors
    assert len(yard.trials()) == 3
    yard.cli("resume", ID, "--set", "objective.metric=loss", "--set", "objective.mode=minimize")
    assert [(t["value"], t["attempts"]) for t in yard.trials()] == [(t["params"]["x"], 1) for t in yard.trials()]
    assert yard.json("best", ID, "--json")["value"] == min(trial["value"] for trial in yard.trials())


@pytest.mark.parametrize("tuner", ["Random", "TPE", "Auto"])
def test_concurrency_budget_and_space_change_live(yard, tuner):
    space = {"x": {"_type": "uniform", "_value": [0, 1]}, "do": choice("wait")}
    yard.write(searchSpace=space, tuner=tuner, objective={"mode": "maximize"}, maxTrialNumber=2)
    run = yard.start()
    yard.wait_starts(1)
    yard.file("new.json", json.dumps({"x": {"_type": "uniform", "_value": [5, 6]}, "do": "wait", "y": choice(1, 2)}))
    yard.cli(
        "update", ID, "--set", "searchSpaceFile=new.json", "--set", "trialConcurrency=3", "--set", "maxTrialNumber=12"
    )
    yard.wait_states(*["running"] * 3)
    assert "cannot change while" in yard.cli("update", ID, "--set", "trialCommand=other", code=2).err
    assert "Swap them" in yard.cli("update", ID, "--set", "searchSpace.x._value=[2,1]", code=2).err
    yard.open()
    run.finish()
    assert [5 <= trial["value"] <= 6 for trial in yard.trials()] == [False] + [True] * 11
    assert yard.json("status", ID, "--json")["trialConcurrency"] == 3


def test_an_update_without_a_manager_is_stored_for_resume(yard):
    yard.write(maxTrialNumber=1)
    yard.run()
    assert "trialyard resume" in yard.cli("update", ID, "--set", "maxTrialNumber=2").err
    yard.cli("resume", ID)
    assert yard.states() == ["succeeded"] * 2


def test_a_seed_gives_the_same_trials_again(yard):
    yard.write(maxTrialNumber=4, seed=5, trialConcurrency=2)
    yard.run()
    yard.cli("run", "exp.yml", "--id", "again", "--set", "maxTrialNumber=2")
    yard.cli("resume", "again", "--set", "maxTrialNumber=4")
    assert [t["params"] for t in yard.trials()] == [t["params"] for t in yard.trials("again")]
