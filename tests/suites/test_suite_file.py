"""What a suite file plans."""

import shlex

import pytest


def test_the_matrix_is_multiplied_out_less_exclude_and_with_include(plan):
    runs = plan("""
        entries:
          train:
            command: run {{model}} {{precision}} {{batch}}
            timeLimit: "{{limit}}"
            values: {batch: 8}
            matrix:
              model: [small, large]
              precision: [bf16, fp8]
              exclude: [{model: small, precision: fp8}]
              include:
                - {model: large, limit: 1h}
                - {model: [small, large], precision: bf16, batch: 16}
                - {model: huge, precision: fp8, batch: 1}
    """)
    assert [(name, run["command"], run["timeLimit"]) for name, run in runs.items()] == [
        ("train-small-bf16", "run small bf16 16", None),
        ("train-large-bf16", "run large bf16 16", 3600),
        ("train-large-fp8", "run large fp8 8", 3600),
        ("train-huge-fp8", "run huge fp8 1", None),
    ]


def test_values_stay_text_in_a_command_and_keep_their_spelling(plan):
    runs = plan(
        """
        entries:
          a:
            command: run {{word}} {{python}} {{gpus / 8}} {{date:%Y%m%d}} {{args}}
            id: one
            env: {SEEN: "{{word}} on {{date}}"}
            parameters: {depth: "{{gpus * 2}}"}
            matrix: {include: [{word: "it's $(x); y", python: 3.10, gpus: 256}]}
        """,
        "--date=2031-05-04",
    )
    word = "it's $(x); y"
    assert shlex.split(runs["one"]["command"])[:6] == ["run", word, "3.10", "32", "20310504", f"--word={word}"]
    assert runs["one"]["params"]["depth"] == 512
    assert runs["one"]["env"]["SEEN"] == f"{word} on 2031-05-04"


def test_keys_come_from_the_top_the_channel_the_entry_and_set(plan):
    runs = plan(
        """
        retries: 1
        schedule: {cron: 0 1 * * *, timeZone: Europe/Oslo}
        parameters: {size: tiny, steps: 5}
        channels:
          nightly: {retries: 2}
          release: {schedule: 0 2 * * sat}
        entries:
          net: {model: dlrm, channels: {release: {retries: 3, schedule: false}}}
          launch: {model: kernel-launch, channels: [release]}
        """,
        "--set=entries.net.parameters.steps=7",
    )
    assert {name: (run["retries"], run["schedule"], run["params"]) for name, run in runs.items()} == {
        "net@nightly": (2, {"cron": "0 1 * * *", "timeZone": "Europe/Oslo"}, {"size": "tiny", "steps": 7}),
        "net@release": (3, None, {"size": "tiny", "steps": 7}),
        "launch@release": (1, {"cron": "0 2 * * sat", "timeZone": "Europe/Oslo"}, {"steps": 5}),
    }


EDGES = """
    command: "true"
    quarantineFile: flaky.txt
    entries:
      report: {after: "test-*"}
      test: {matrix: {n: [1, 2]}, needs: "build-{{n}}"}
      build: {matrix: {n: [1, 2]}}
      extra: {enabled: false}
"""


def test_runs_are_listed_after_those_they_wait_for_and_can_be_picked(plan, yard):
    yard.file("flaky.txt", "\ufeff# known\r\n\r\nTEST-*\r\n")
    runs = plan(EDGES)
    assert list(runs) == ["build-1", "test-1", "build-2", "test-2", "report"]
    assert [name for name, run in runs.items() if run["quarantined"]] == ["test-1", "test-2"]
    assert list(plan(EDGES, "--only", "test-2", "--only", "report")) == ["build-2", "test-2", "report"]
    enabled = plan(EDGES, "--set", "enable=[extra, test-1]")
    assert {name: run["skip"] for name, run in enabled.items()} == {
        "test-1": "needs build-1, which is not enabled",
        "extra": None,
    }


def test_a_service_file_gives_the_login_and_the_matrix_the_hardware(plan, yard):
    yard.file("mine.yml", "tpu: {platform: tpu, project: mine, zone: z, acceleratorType: v2-8, runtimeVersion: r}")
    text = """
        entries:
          a:
            command: "true"
            matrix: {type: [v4-8, v4-32], precision: [a, b]}
            service: {platform: tpu, project: theirs, acceleratorType: "{{type}}"}
    """
    runs = plan(text, "--service", "tpu", "--services", "mine.yml").values()
    assert [(run["service"], run["nodes"]) for run in runs] == [("tpu", 1)] * 2 + [("tpu-2", 4)] * 2
    assert {run["trainingService"]["project"] for run in runs} == {"mine"}
    assert {run["service"] for run in plan(text, "--service", "local").values()} == {"local"}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{comand: x}", "entries.a.comand: unknown key. Did you mean 'command'?"),
        ("{command: x, timeout: 5}", "Did you mean 'timeLimit'?"),
        ("{retries: 1}", "give it a command, or a built-in model"),
        ("{command: x, timeLimit: soon}", "entries.a.timeLimit: expected a duration"),
        ("{command: x, needs: bb}", "entries.a.needs: no entry or run is called 'bb'. Did you mean 'b'?"),
        ("{command: x, after: b}", "these wait for each other: b -> a -> b"),
        ("{command: x, wave: 3}", None),
        ("{command: 'x {{sise}}', matrix: {size: [1]}}", "{{sise}} is not a known value. Did you mean 'size'?"),
        ("{command: 'x \"{{size}}\"', matrix: {size: [1]}}", "is inside quotes"),
        ("{command: 'x {{m}}', matrix: {n: [1, 2], include: [{n: 1, m: 1}]}}", "a-2 has no value for {{m}}"),
        ("{command: x, matrix: {n: [1], exclude: [{m: 1}]}}", "the matrix has no such axis"),
        ("{command: x, matrix: {n: [1], exclude: [{n: 2}]}}", "'2' matches no run"),
        ("{command: x, matrix: {n: [1, 1]}}", "two runs are called 'a-1'"),
        ("{command: x, matrix: {n: []}}", "has no values"),
        ("{command: x, values: {p: '{{q}}', q: '{{p}}'}, id: '{{p}}'}", "these values use each other"),
        ("{command: x, nodes: '{{n / 8}}', matrix: {n: [12]}}", "entries.a.nodes: expected a number of nodes"),
        ("{command: x, nodes: 2}", "local cannot be asked for 2 nodes"),
        ("{command: x, service: slrum}", "there is no service 'slrum'"),
        ("{command: x, channels: [nightly]}", "the suite has no channel 'nightly'"),
        ("{command: x, schedule: 0 25 * * *}", "is not a cron line: bad hour"),
        ("{command: x, schedule: {timeZone: Europe/Olso}}", "Did you mean 'Europe/Oslo'?"),
        ("{command: x, tuner: TPE}", "the entry has no searchSpace"),
        ("{command: x, searchSpace: {x: 1}}", "entries.a.maxTrialNumber: is required"),
        ("{command: x, maxTrialNumber: 1, searchSpace: {x: {_type: unifrom}}}", "entries.a.searchSpace.x"),
        ("{model: resnet5}", "Did you mean resnet50?"),
        ("{model: dlrm, matrix: {precision: [fp4]}}", "precision cannot be 'fp4'"),
        ("{model: dlrm, parameters: {seq_len: 4}}", "dlrm has no parameter 'seq_len'"),
        ("{command: 'x ${env:HOME}'}", "a secret in a command"),
        ("{command: 'x {{v}}', values: {v: '${env:HOME}'}}", "would put a secret into the command"),
        ("{command: x, parameters: {p: '${env:HOME}'}}", "a parameter is stored and shown"),
        ("{command: x, values: {v: hunter2}, env: {API_TOKEN: '{{v}}'}}", "this counts as a secret"),
    ],
)
def test_bad_input_is_refused_with_its_place(yard, entry, message):
    yard.file("s.yml", f"entries:\n  b: {{command: x, needs: a, wave: 2}}\n  a: {entry}\n")
    error = yard.cli("suite", "run", "s.yml", code=2).err
    if message is None:
        assert "s.yml:2: entries.b.wave: b is in wave 2, but waits for a of wave 3" in error
    else:
        assert error.startswith("error: s.yml:3: ") and message in error
    assert not yard.home.exists()


def test_unknown_names_on_the_command_line_are_refused(yard, suite):
    suite("channels: [nightly]\nentries: {first: {command: x}}")
    for flags, message in [
        (["--only", "frist"], "Did you mean 'first'?"),
        (["--set", "enable=frist"], "Did you mean 'first'?"),
        (["--channel", "nigthly"], "Did you mean 'nightly'?"),
        (["--date", "4 May"], "expected a date"),
        (["--against", "nothing"], "There is no experiment 'nothing'"),
    ]:
        assert message in yard.cli("suite", "run", "s.yml", *flags, code=2).err
    assert "trialyard suite run" in yard.cli("run", "s.yml", code=2).err
    assert "--date" in yard.cli("suite", "backfill", "s.yml", code=2).err


@pytest.mark.parametrize("text", ["", "entries: {}", "entries: {a: {command: x, enabled: false}}"])
def test_an_empty_suite_is_refused(yard, text):
    yard.file("s.yml", text)
    assert yard.json("suite", "plan", "s.yml", "--json") == []
    assert "no enabled entry" in yard.cli("suite", "run", "s.yml", code=2).err


def test_only_a_launchs_prefix_is_quoted_and_false_is_no_reason_to_skip(plan):
    (run,) = plan("""
        entries:
          a:
            command: x
            skip: false
            values: {folder: a b, n: 1}
            env: {PREFIX: "{{folder}}/lib"}
            parameters: {prefix: "{{n}}"}
            launch: {mode: local, prefix: "in {{folder}}"}
    """).values()
    assert (run["skip"], run["env"]["PREFIX"], run["params"]) == (None, "a b/lib", {"prefix": 1})
    assert run["commands"] == ["PROC_RANK=0 in 'a b' x"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("service: []", "s.yml:1: entries.a.service: a run is pinned to one service"),
        ("matrix: {v: ['$(id)']}, launch: {mode: local, env: {V: '{{v}}'}}", "entries.a.launch.env.V: a shell reads"),
    ],
)
def test_no_service_and_a_value_that_a_shell_would_run_are_refused(yard, suite, keys, said):
    suite(f"entries: {{a: {{command: x, {keys}}}}}")
    assert said in yard.cli("suite", "plan", "s.yml", code=2).err


def test_a_launch_pattern_that_would_start_nothing_is_skipped(plan):
    runs = plan("entries: {a: {command: x, launch: {mode: mpi, pattern: {type: pair-wise}}}}")
    assert runs["a"]["skip"] == "its launch pattern needs more than 1 node"
