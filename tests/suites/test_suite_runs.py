"""Suites through the manager, on real runners."""

import json
import struct
import subprocess
from xml.etree import ElementTree

import pytest

from tests.yard import ID, wait_for
from trialyard.manager.suite.machines import are_one_machine
from trialyard.runner.metrics import tfevents
from trialyard.search.source import Source
from trialyard.services.stream import find_python
from trialyard.spec.secrets import file_holds_secret

RUN = ("suite", "run", "s.yml", "--id", ID)
WAIT = 'until [ -e "$STAGE/gate" ]; do sleep 0.05; done'


def test_what_fails_or_times_out_fails_the_suite_and_the_rest_still_runs(yard, suite, states, log):
    suite("""
        quarantine: FLAKY*
        entries:
          broken: {command: './note broken; test -e "$STAGE/gate"', retries: 1, retryDelay: 0.1s}
          dependant: {command: ./note dependant, needs: broken}
          further: {command: ./note further, needs: dependant}
          follower: {command: ./note follower, after: broken}
          slow: {command: 'test -e "$STAGE/gate" || sleep 600', timeLimit: 0.2s, retries: 1}
          flaky: {command: 'false'}
          fp8: {command: "echo 'trialyard: {\\"skipped\\": \\"needs an H100\\"}'"}
          foreign: {skip: we have no such benchmark}
          many: {command: 'false', repeats: 12, id: flaky-many}
          last: {command: ./note last}
    """)
    output = yard.cli(*RUN, "--junit", "out.xml", code=1)
    assert "error: broken failed, slow timed out." in output.err
    assert [line for line in log() if line != "last"] == ["broken", "broken", "follower"]
    trials = {trial["run"]: trial for trial in yard.trials()}
    assert {name: (t["state"], t["attempts"], t["reason"]) for name, t in trials.items()} == {
        "broken": ("failed", 2, "exit code 1"),
        "dependant": ("skipped", 0, "needs broken, which failed"),
        "further": ("skipped", 0, "needs dependant, which was skipped"),
        "follower": ("succeeded", 1, None),
        "slow": ("timed_out", 2, "ran past its timeLimit of 0.2s"),
        "flaky": ("failed", 1, "exit code 1"),
        "fp8": ("skipped", 1, "cannot run here: needs an H100"),
        "foreign": ("skipped", 0, "we have no such benchmark"),
        "flaky-many": ("failed", 1, "exit code 1"),
        "last": ("succeeded", 1, None),
    }
    cases = ElementTree.parse(yard.project / "out.xml").iter("testcase")
    assert [case.get("name") for case in cases if case.find("failure") is not None] == ["broken", "slow"]
    yard.assert_nothing_left()

    yard.open()
    yard.cli("retry", ID, "--set", "timeLimit=1h")
    assert log()[-3:] == ["broken", "dependant", "further"]
    assert {name for name, state in states().items() if state != "succeeded"} == {
        "flaky",
        "flaky-many",
        "fp8",
        "foreign",
    }
    assert "cannot change once a suite has started" in yard.cli("resume", ID, "--set", "repeats=2", code=2).err
    yard.cli("resume", ID, "--strict", code=1)


def test_a_suite_file_with_a_secret_is_not_sent_with_the_code(yard):
    assert file_holds_secret(yard.file("a.yml", "entries: {unused: {command: x, env: {API_TOKEN: abc}}}"))
    assert not file_holds_secret(yard.file("b.yml", "entries: {a: {command: x, env: {API_TOKEN: '${env:T}'}}}"))
    assert not file_holds_secret(yard.file("vocabulary.json", '{"entries": [{"token": "abc"}]}'))


def test_a_tensorboard_tag_over_a_rows_peak_gives_mfu(yard, suite):
    def message(number, body):
        return bytes([number << 3 | 2, len(body)]) + body

    event = message(5, message(1, message(1, b"tflops") + b"\x15" + struct.pack("<f", 445)))
    parts = [part + struct.pack("<I", tfevents._checksum(part)) for part in (struct.pack("<Q", len(event)), event)]
    (yard.stage / "events.out.tfevents.1").write_bytes(b"".join(parts))
    suite("""
        entries:
          a:
            command: cp "$STAGE"/events* "$TRIALYARD_OUTPUT_DIR"
            matrix: {peak: [890]}
            metrics: {tensorboard: ., ratios: {mfu: {tag: tflops, over: "{{peak}}"}}}
    """)
    yard.cli(*RUN)
    assert yard.trials()[0]["metrics"] == {"tflops": 445, "mfu": 0.5}


def test_a_suite_that_measured_nothing_fails(yard, suite):
    suite("entries: {a: {skip: not here}}")
    assert "Every run was skipped" in yard.cli(*RUN, code=1).err


def test_a_regression_fails_the_suite(yard, suite):
    suite("""
        repeats: 3
        entries:
          a: {command: 'echo trialyard: {\\"step_time_ms\\": {{ms}}.$TRIALYARD_REPEAT}'}
    """)
    yard.cli("suite", "run", "s.yml", "--id", "base", "--set", "values.ms=100")
    yard.cli("suite", "run", "s.yml", "--against", "base", "--set", "values.ms=100")
    assert "regressed" in yard.cli(*RUN, "--against", "last:2", "--set", "values.ms=150", code=1).out
    summary = json.loads((yard.folder / "results-summary.jsonl").read_text())
    assert summary["a/0/step_time_ms"] == 150


def test_runs_have_their_machine_to_themselves_unless_they_say_otherwise(yard, suite, log):
    suite("""
        command: ./note start {{run}}; sleep 0.1; ./note end {{run}}
        entries:
          a: {repeats: 2}
          b: {service: {platform: local, name: other}}
          c: {}
          d: {exclusive: false, command: './note d; until [ -e "$STAGE/gate" ]; do sleep 0.05; done'}
          e: {exclusive: false, command: 'until grep -qx d "$STAGE/log"; do sleep 0.05; done; touch "$STAGE/gate"'}
    """)
    yard.cli(*RUN)
    assert log() == [f"{event} {name}" for name in "aabc" for event in ("start", "end")] + ["d"]
    assert [trial["service"] for trial in yard.trials()][1:4] == ["local", "other", "local"]


def test_an_entry_with_a_search_space_is_tuned_for_each_row(yard, suite, states, log):
    suite("""
        entries:
          t:
            command: './note {{n}} {{x}}; test {{x}} != 2 && echo trialyard: {\\"loss\\": {{x}}}'
            matrix: {n: [p, q]}
            searchSpace: {x: {_type: choice, _value: [3, 2, 1]}}
            objective: {metric: loss, mode: minimize}
            tuner: GridSearch
            maxTrialNumber: 10
          then: {command: ./note then, needs: t}
          never: {command: 'echo {{x}}', needs: foreign, searchSpace: {x: 1}, objective: loss, maxTrialNumber: 5}
          foreign: {skip: not here}
    """)
    assert "loss=1 x=1" in yard.cli(*RUN).out
    assert sorted(log()[:-1]) == [f"{n} {x}" for n in "pq" for x in (1, 2, 3)] and log()[-1] == "then"
    assert states() == {
        "t-p": "succeeded",
        "t-q": "succeeded",
        "then": "succeeded",
        "foreign": "skipped",
        "never": "skipped",
    }
    assert len(yard.trials()) == 9
    assert yard.json("best", ID, "--json")["t-q"]["params"] == {"n": "q", "x": 1}


def test_a_tuner_that_crashes_fails_only_its_own_run(yard, suite, log, monkeypatch):
    suite("""
        command: './note {{run}}; echo trialyard: {\\"default\\": 1}'
        entries:
          before: {}
          tuned: {searchSpace: {x: {_type: choice, _value: [1]}}, tuner: GridSearch, maxTrialNumber: 1}
          dependant: {needs: tuned}
          later: {}
    """)
    with monkeypatch.context() as patched:
        patched.setattr(Source, "suggest", lambda _: 1 / 0)
        said = yard.cli(*RUN, "--date", "2031-05-04", code=1).err
    assert "The tuner of tuned failed" in said and "ZeroDivisionError" in said
    assert log() == ["before", "later"]
    yard.cli(*RUN, "--date", "2031-05-04", code=1)
    yard.cli("resume", ID)
    assert log()[2:] == ["tuned", "dependant"]


def test_ssh_to_this_host_is_the_local_machine_but_two_ports_may_be_two_others():
    assert all(are_one_machine("localhost", name) for name in ("127.0.0.1", "localhost:2222", "::1"))
    assert not are_one_machine("localhost", "other.example.com")
    assert not are_one_machine("127.0.0.1:2222", "127.0.0.1:2223")


@pytest.mark.parametrize("setup", ["exit 3", "(exit 3)"])
def test_a_setup_that_fails_in_any_way_says_so_once(setup):
    script = "\n".join(find_python(None, setup))
    assert (
        subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout
        == "setupCommand failed with code 3.\n"
    )


def test_it_survives_a_killed_manager_and_a_stop_with_its_secrets_unstored(yard, suite, states, log):
    suite(f"""
        env: {{STAGE: '{yard.stage}'}}
        entries:
          first: {{command: './note first; {WAIT}'}}
          second: {{command: './note second; test -e "$STAGE/fixed" || sleep 600', needs: first}}
          third:
            command: test "$A_TOKEN$B_TOKEN" = "$(cat "$STAGE/both")"
            after: second
            env: {{A_TOKEN: in-the-file}}
    """)
    (yard.stage / "both").write_text("in-the-fileon-the-line")
    secret = ("--set", "entries.third.env.B_TOKEN=on-the-line")
    shown = yard.cli("suite", "plan", "s.yml", "--json", *secret).out + yard.cli(*RUN, "--dry-run", *secret).out
    manager = yard.start(*RUN, *secret)
    wait_for(log)
    manager.kill()
    assert "--set entries.third.env.B_TOKEN=..." in yard.cli("resume", ID, code=2).err
    yard.open()
    manager = yard.start("resume", ID, *secret)
    wait_for(lambda: "second" in log())
    assert yard.trials()[2]["reason"] == "waits for second"
    yard.cli("stop", ID)
    shown += manager.finish(130)
    assert states() == {"first": "succeeded", "second": "cancelled", "third": "cancelled"}
    yard.assert_nothing_left()
    yard.open("fixed")
    yard.cli("resume", ID, *secret)
    assert (log(), states()["third"]) == (["first", "second", "second"], "succeeded")
    stored = b"".join(path.read_bytes() for path in yard.folder.rglob("*") if path.is_file()) + shown.encode()
    assert b"in-the-file" not in stored and b"on-the-line" not in stored


def test_a_service_that_fails_its_checks_fails_only_its_own_runs(yard, suite, states, log, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(yard.root / "no such file"))
    suite("""
        command: ./note {{entry}}
        entries:
          pod: {service: {platform: kubernetes, dockerImage: python}, repeats: 2}
          dependant: {needs: pod}
          here: {}
    """)
    yard.cli(*RUN, code=1)
    assert (states(), log()) == ({"pod": "failed", "dependant": "skipped", "here": "succeeded"}, ["here"])
    assert "kubernetes cannot be used" in yard.trials()[0]["reason"]
    assert "kubeconfig" in yard.cli("suite", "run", "s.yml", "--only", "pod", code=2).err.lower()
    yard.assert_nothing_left()


def test_the_words_of_a_skip_decide_nothing(yard, suite, states):
    suite("""
        entries:
          a: {skip: "missed: the driver update"}
          b: {skip: "needs a newer card"}
          c: {command: "true"}
    """)
    yard.cli(*RUN)
    assert states() == {"a": "skipped", "b": "skipped", "c": "succeeded"}
    assert "nothing to retry" in yard.cli("retry", ID).err
