"""The four ways to get parameters and report, and what becomes of odd reports."""

import csv
import io
import json
import os
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest

from tests.yard import ID, choice
from trialyard import trial


def run_script(yard, text, code=0, **keys):
    yard.file("train.py", text)
    yard.write(**{"trialCommand": "python train.py", "searchSpace": {"x": choice(7)}, **keys})
    yard.run(code=code)
    return yard.trials()[0]


def test_any_program_reads_json_and_prints_a_line(yard):
    command = """echo "$TRIALYARD_PARAMS"
echo 'trialyard: {"loss": 0.5, "step": 3}'
printf 'trialyard: {"loss": %s}' {{x}}"""
    result = run_script(yard, "", trialCommand=command, objective={"metric": "loss", "mode": "minimize"})
    assert (result["value"], result["intermediate"]) == (7, [{"step": 3, "loss": 0.5}])
    assert json.loads(yard.cli("logs", ID, 0).out.splitlines()[0]) == {"x": 7}


def test_args_gives_every_parameter_as_a_flag(yard):
    yard.write(searchSpace={"x": 1, "on": True, "opt": choice({"_name": "a b", "m": choice([1, None])})},
               trialCommand="python actor.py {{args}}")  # fmt: skip
    yard.run()
    assert yard.starts()[0]["argv"] == ["--x=1", "--on=true", "--opt._name=a b", "--opt.m=[1, null]"]


def test_lines_are_found_among_other_output_but_not_in_echoed_source(yard):
    result = run_script(
        yard,
        r"""
import sys
sys.stderr.write("50%|###  |")
print('[rank0]: trialyard: {"default": 1, "step": 0}')
print('\x1b[32mtrialyard: {"default": nan, "step": 1}\x1b[0m\r')
print('trialyard: {"default": "3", "step": 2}trialyard: {"default": -inf, "step": 3}')
print('''    print('trialyard: {"default": 99}')''')
sys.stdout.flush()
sys.stdout.buffer.write(b"\xff\xfe not text\n")
print('trialyard: {"default": 9 8}')
print('trialyard: {"default": 5, "note": "fine", "val": {"acc": 0.5}}')
""",
    )
    assert [row["default"] for row in result["intermediate"]] == [1, "NaN", 3, "-Infinity"]
    assert result["metrics"] == {"default": 5, "note": "fine", "val.acc": 0.5}
    assert "could not read the line" in result["reason"]


def test_sources_read_a_program_that_cannot_be_edited(yard):
    script = """
import os
for epoch in (1, 2):
    print(f"Epoch {epoch}: val_loss={1 / epoch:.1e}, done")
    print(f"accuracy: {epoch * 10}%")
    print('{"lr": 0.1, "it": %d}' % epoch)
with open(os.environ["TRIALYARD_OUTPUT_DIR"] + "/log.jsonl", "w") as file:
    file.write('{"f1": 0.25, "step": 7}\\nnot json\\n{"f1": 0.75, "step": 8}')
"""
    sources = [
        {"regex": r"Epoch (?P<step>\d+): val_loss=(?P<loss>[^,]+)"},
        {"name": "acc", "regex": r"accuracy: (\d+)%"},
        {"jsonl": "-", "step": "it"},
        {"jsonl": "log.jsonl"},
    ]
    result = run_script(yard, script, metrics=sources, objective={"metric": "loss", "mode": "minimize"})
    assert (result["value"], result["metrics"]) == (0.5, {"loss": 0.5, "acc": 20, "lr": 0.1, "f1": 0.75})
    assert [row["step"] for row in result["intermediate"]] == [0, 1, 2, 7, 8]
    assert result["reason"] == "ignored a line of log.jsonl that is not a JSON object: not json"


def test_many_ranks_give_one_report_per_step_and_one_final(yard):
    script = """
import os, subprocess, sys
from trialyard import trial
if "RANK" in os.environ:
    for step in range(200):
        trial.report(step=step, default=trial.params()["x"] + int(os.environ["RANK"]))
    trial.report(42)
else:
    ranks = [subprocess.Popen([sys.executable, __file__], env={**os.environ, "RANK": str(n)}, cwd="/",
                              stdout=subprocess.DEVNULL) for n in (3, 2, 1, 0)]
    sys.exit(sum(rank.wait() for rank in ranks))
"""
    result = run_script(yard, script)
    assert result["intermediate"] == [{"step": step, "default": 7} for step in range(200)]
    assert (result["value"], result["reason"]) == (42, None)


def test_each_odd_ending_has_its_visible_outcome(yard):
    acts = ["final:5", "print:score=0.9 exit", "steps:2 exit", "final:100 fail", "kill"]
    yard.write([*acts, "final:nan exit", "final:inf exit", "final:-inf exit"], trialConcurrency=2)
    assert "Best: trial 2" in yard.run().out
    two, none, steps, crashed, killed, *odd = yard.trials()
    assert (two["state"], two["value"]) == ("succeeded", 1)
    assert [row["default"] for row in two["intermediate"]] == [5, 1]
    assert none["state"] == "failed"
    assert 'trialyard: {"default": 0.4}' in none["reason"]
    assert "score=0.9" in none["reason"]
    assert (steps["state"], steps["value"]) == ("succeeded", 3)
    assert (crashed["state"], crashed["value"], crashed["metrics"]) == ("failed", None, {"default": 100})
    assert (killed["state"], killed["reason"]) == ("failed", "killed by SIGKILL (out of memory?)")
    assert [(t["value"], t["metrics"]["default"]) for t in odd] == [
        (None, "NaN"),
        (None, "Infinity"),
        (None, "-Infinity"),
    ]
    assert all("not a finite number" in t["reason"] for t in odd)
    assert len(list(csv.DictReader(io.StringIO(yard.cli("export", ID, "--format", "csv").out)))) == 8


@pytest.mark.parametrize(("use", "value"), [("final", 4), ("last", 3), ("best", 1)])
def test_use_picks_the_report(yard, use, value):
    script = "from trialyard import trial\nfor s, v in enumerate([2, 1, 3]): trial.report(v, step=s)\ntrial.report(4)"
    assert run_script(yard, script, objective={"mode": "minimize", "use": use})["value"] == value


def test_a_huge_log_is_cut_in_the_middle_and_its_reports_still_count(yard):
    script = """
import sys
print("the start")
for _ in range(60):
    sys.stdout.write("x" * 1_000_000)
print('\\ntrialyard: {"default": 1}\\nthe end')
"""
    result = run_script(yard, script, maxLogSize="2mb")
    assert (result["state"], result["value"]) == ("succeeded", 1)
    assert "maxLogSize" in result["reason"]
    log = yard.cli("logs", ID, 0).out
    assert log.startswith("the start\n")
    assert log.endswith("the end\n")
    assert "left out" in log
    assert len(log) < 5 << 20


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("no-such-program --x", "exit code 127: "),
        ("PYTHONPATH=. python -S -c 'import nni'", "add to that variable"),
        ("python -c 'import numpy; from trialyard import trial; trial.report(loss=numpy.ones(2))'", "shape (2,)"),
    ],
)
def test_a_failure_names_its_cause(yard, command, reason):
    command = command.replace("python -c", f"{sys.executable} -c")
    assert reason in run_script(yard, "", code=1, trialCommand=command)["reason"]


def test_a_trial_can_use_the_rest_of_an_installed_trialyard(yard):
    script = """
from trialyard import trial
import trialyard.spec.records, trialyard
trial.report(trialyard.Search({"x": {"_type": "choice", "_value": [3]}}, tuner="Random").ask().params["x"])
"""
    assert run_script(yard, script, trialCommand=f"{sys.executable} train.py")["value"] == 3


def test_output_is_unbuffered_even_where_a_platform_sets_0(yard, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "0")
    assert run_script(yard, """import os; print('trialyard: {"default": 1}'); os._exit(0)""")["value"] == 1


def test_proxy_variables_reach_the_trial(yard, monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.setenv(name, "http://proxy.invalid:1")
    script = "import os\nfrom trialyard import trial\ntrial.report(len(os.environ['https_proxy']))"
    assert run_script(yard, script)["value"] == len("http://proxy.invalid:1")


class Tensor:
    """As torch's: `item` works for exactly one element."""

    def __init__(self, *items):
        self.items_, self.shape = items, (len(items),)

    def item(self):
        if len(self.items_) != 1:
            raise RuntimeError("cannot be converted to Scalar")
        return self.items_[0]


@pytest.mark.parametrize("value", [np.float32(2), np.int64(2), np.array(2.0), np.array([[2]]), Tensor(2), Decimal(2)])
def test_by_hand_scalars_are_printed_as_numbers(value, capsys):
    assert trial.params() == {}
    trial.report({"val": {"acc": value}}, step=np.int32(1), loss=value)
    assert capsys.readouterr().out == 'trialyard: {"step": 1, "val.acc": 2.0, "loss": 2.0}\n'


@pytest.mark.parametrize("value", ["0.5", None, [1], np.ones(2), np.array("1"), Tensor(1, 2), 1j, object()])
def test_anything_else_raises_in_the_trial(value):
    with pytest.raises(TypeError, match="cannot report 'loss': expected one number"):
        trial.report(loss=value)


def test_importing_is_light_and_has_no_side_effect(tmp_path):
    code = "import sys; from trialyard import trial; print({'numpy', 'pydantic', 'yaml'} & set(sys.modules))"
    env = {**os.environ, "TRIALYARD_REPORTS": str(tmp_path / "reports")}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "set()\n"
    assert not list(tmp_path.iterdir())
