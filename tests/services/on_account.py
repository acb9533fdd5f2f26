"""The conformance suite for a service that shares nothing with this machine. scripts/conformance runs it.

What test_conformance.py sees through a shared folder and the process table, this sees through reports and logs.
"""

import os

import pytest

from tests.yard import ID, Yard, choice, wait_for
from trialyard.store.reader import Reader

SERVICE = ["--service", os.environ["TRIALYARD_TEST_SERVICE"], "--services", os.environ["TRIALYARD_TEST_SERVICES"]]
RUN = ["run", "exp.yml", "--id", ID, *SERVICE]
ENV = {"STAGE": "."}


@pytest.fixture
def yard(tmp_path, monkeypatch):
    """With the user's own home folder and logins. A test that fails still releases its leases."""
    yard = Yard(tmp_path)
    monkeypatch.setenv("TRIALYARD_HOME", str(yard.home))
    monkeypatch.setattr("tests.yard.WAIT_S", 3600)
    yield yard
    yard.close()
    if yard.folder.exists():
        held = yard.leases()
        yard.cli("cleanup", ID)
        with Reader(yard.folder) as store:
            used = [lease.id for lease in store.leases(released=True)]
        listed = yard.cli("cleanup", *SERVICE, "--expired", "--dry-run").out
        yard.cli("delete", ID)
        assert (held, [lease for lease in used if lease in listed]) == ([], [])


def wait_for_a_report(yard, run):
    def reported():
        assert run.process.poll() is None, run.text
        return any(trial["intermediate"] for trial in yard.trials())

    wait_for(reported, "a report")


def test_results_logs_files_and_text_come_back(yard):
    text = 'it\'s "$(id)" é漢'
    yard.write([{"x": 9, "do": "steps:3 print:hello save", "text": text}, {"do": "fail", "text": ""}], env=ENV)
    yard.cli(*RUN, "--set", "trialCommand=echo {{text}} && python3 actor.py")
    good, bad = yard.trials()
    assert (good["state"], good["value"], len(good["intermediate"])) == ("succeeded", 9, 3)
    assert (bad["state"], bad["reason"]) == ("failed", "exit code 3: the reason it failed")
    assert yard.cli("logs", ID, 0).out == f"{text}\nhello\n"
    assert (yard.folder / "trials" / good["id"] / "output" / "model.txt").exists()


def test_a_secret_reaches_the_trial(yard, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "0123456789ab")
    command = 'echo "trialyard: {\\"default\\": ${#A_TOKEN}}"'
    env = {"A_TOKEN": "${env:MY_TOKEN}"}
    yard.write(searchSpace={"x": choice(1)}, tuner="GridSearch", trialCommand=command, env=ENV | env)
    yard.cli(*RUN)
    assert yard.trials()[0]["value"] == 12


def test_a_poor_trial_is_stopped_early(yard):
    yard.write([{"x": 9, "do": "steps:4"}, {"x": 1, "do": "steps:2 hang"}], assessor="Medianstop", env=ENV)
    yard.cli(*RUN)
    assert [(t["state"], t["value"]) for t in yard.trials()] == [("succeeded", 9), ("early_stopped", 1)]


def test_a_killed_runners_trial_runs_again(yard):
    yard.write(["1/kill-runner 1/hang"], trialCommand="exec python3 actor.py", env=ENV)
    yard.cli(*RUN)
    assert [(t["state"], t["attempts"]) for t in yard.trials()] == [("succeeded", 2)]


def test_resume_adopts_a_running_trial_and_holds_it_to_its_time_limit(yard):
    yard.write(["steps:2 hang"], env=ENV)
    run = yard.start(*RUN)
    wait_for_a_report(yard, run)
    run.kill()
    yard.cli("resume", ID, "--set", "maxTrialDuration=0.1s")
    assert [(t["state"], t["value"], t["attempts"]) for t in yard.trials()] == [("timed_out", 1, 1)]


@pytest.mark.parametrize("crash", [False, True])
def test_stop_ends_everything(yard, crash):
    yard.write(["steps:1 hang"], env=ENV)
    run = yard.start(*RUN)
    wait_for_a_report(yard, run)
    if crash:
        run.kill()
    yard.cli("stop", ID)
    assert yard.states() == ["cancelled"]
