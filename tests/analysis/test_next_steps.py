"""What `best` and `run` end with. Each command that they give is really run."""

import ast
import json
import math
import os
import subprocess

import pytest

from tests.analysis.test_one_winner import cut_short, repeated, row
from tests.web.searches import search
from tests.yard import ID, choice
from trialyard.analysis.next_steps.checkpoints import checkpoints_in

DEFAULTS = {"startingPoints": [{"_name": "defaults", "x": 1}]}
OVER = "Gain over the defaults (trial 0): "


@pytest.mark.parametrize(
    ("rows", "keys", "expected"),
    [
        ([row(4), row(3)], {}, OVER + "loss 4 -> 3, better by 1 (25%)."),
        ([row(-4), row(-3)], {"objective": [{"metric": "loss", "mode": "maximize"}]}, "better by 1 (25%)."),
        ([row(0), row(-1)], {}, OVER + "loss 0 -> -1, better by 1."),
        ([row(4), row(3)], {"startingPoints": [{"x": 1}]}, "Gain over the first starting point (trial 0): loss 4 -> 3"),
        ([row(4), row(5), row(3)], {"startingPoints": [{"_name": "paper", "x": 2}]}, "over 'paper' (trial 1): loss 5"),
        ([row(3), row(3)], {}, OVER + "none. No other setting did better."),
        ([row(1, state="failed"), row(3)], {}, OVER + "unknown, as that trial has no result (failed)."),
        ([row(1, excluded=True), row(3)], {}, OVER + "unknown, as that trial is excluded."),
        ([cut_short("early_stopped", 9.0), row(3)], {}, OVER + "unknown, as that trial was stopped early, at loss=9."),
        ([row(1, ms=30.0), row(3)], {"metricConstraints": ["ms < 20"]}, "loss 1 -> 3, worse by 2 (200%)."),
        (repeated([4, 6], [3, 5]), {"repeats": 2}, "better by 1 (20%). That is within the noise of the repeats."),
        (
            repeated([math.nan, 9, 9, 9], [1] * 4),
            {"repeats": 4},
            "9 ± 0 (3 of 4 repeats, 1 failed) -> 1 ± 0 (4 repeats)",
        ),
    ],
)
def test_the_gain(yard, rows, keys, expected):
    search(yard.folder, rows, **DEFAULTS | keys)
    assert expected in yard.cli("best", ID).out


def test_there_is_no_gain_without_a_starting_point_that_trained_as_long(yard):
    search(yard.home / "none", [row(4), row(3)])
    budgets = [row(4, params={"x": 1, "TRIAL_BUDGET": 1}), row(3, params={"x": 2, "TRIAL_BUDGET": 9})]
    search(yard.home / "shorter", budgets, **DEFAULTS)
    assert [yard.json("best", name, "--json")["gain"] for name in ("none", "shorter")] == [None, None]


@pytest.mark.parametrize(
    ("oldest_first", "has_true_times", "expected"),
    [
        (["best.pt", "last.pt", "log.csv"], True, ["best.pt", "last.pt"]),
        (["b-0.5.keras", "b-0.3.keras", "results.pkl"], True, ["b-0.3.keras", "b-0.5.keras", "results.pkl"]),
        (["v0/epoch=10.ckpt", "v0/epoch=9.ckpt", "v0/hparams.yaml"], False, ["v0/epoch=10.ckpt", "v0/epoch=9.ckpt"]),
        (["checkpoint-10/optimizer.pt", "checkpoint-9/model.pt"], False, ["checkpoint-10", "checkpoint-9"]),
        (["checkpoint-5/a", "checkpoint-10/trainer_state.json"], True, ["checkpoint-5", "checkpoint-10"]),
        (["out/config.json", "out/model.safetensors", "out/training_args.bin"], True, ["out"]),
        (["clf.joblib", "scaler.joblib", "model.pkl", "metrics.json"], True, ["model.pkl", "clf.joblib"]),
        (["best_score.txt"], True, []),
    ],
)
def test_the_likeliest_checkpoint_comes_first(tmp_path, oldest_first, has_true_times, expected):
    for time, name in enumerate(oldest_first):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps({"best_model_checkpoint": "/on/a/worker/checkpoint-5"}))
        os.utime(tmp_path / name, (time, time))
    assert checkpoints_in([tmp_path], has_true_times) == [tmp_path / name for name in expected]


def run_again(yard, **variables):
    """Pastes the end of what `best` prints into a shell, and gives what the script reports."""
    rerun = yard.json("best", ID, "--json")["rerun"]["command"]
    assert yard.cli("best", ID).out.endswith(f"\n  {rerun}\n")
    done = subprocess.run(["bash", "-c", rerun], cwd="/", env=os.environ | variables, capture_output=True, text=True)
    return ast.literal_eval(done.stdout.removeprefix("trialyard:").strip()) if done.returncode == 0 else done.stderr


WITH_OPTIONS = """\
import argparse, os
parser = argparse.ArgumentParser()
for name in ("x", "seed", "name", "out", "api-key"):
    parser.add_argument("--" + name)
args = parser.parse_args()
open(args.out + "/model.pt", "w").write(args.x)
secrets = len(args.api_key + os.environ["HF_TOKEN"] + os.environ["URL"])
loss = int(args.x) + int(args.seed) / 10 + len(args.name + os.environ["MODE"]) + secrets
print("trialyard:", {"loss": loss})
"""


def test_a_run_ends_with_the_gain_the_checkpoint_and_a_command_that_gives_the_same_value(yard, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "third-Secret-3")
    yard.file("train.py", WITH_OPTIONS)
    options = '--seed "$TRIALYARD_REPEAT" --out "$TRIALYARD_OUTPUT_DIR" --api-key first-Secret-1'
    yard.write(
        trialCommand="python train.py {{args:argparse}} " + options + " # don't",
        searchSpace={"x": choice(2, 1), "name": "it's $(a)\tb\n!"},
        env={"MODE": "a b", "HF_TOKEN": "second-Secret-2", "URL": "db://me:${env:DB_PASSWORD}@host"},
        startingPoints=[{"_name": "defaults", "x": 2}],
        objective="loss",
        repeats=2,
    )
    printed = yard.run().out
    yard.cli("exclude", ID, "2")
    best, value = yard.json("best", ID, "--json"), yard.trials()[3]["value"]
    checkpoint = yard.folder / "trials" / best["id"] / "output" / "model.pt"
    written_at = checkpoint.stat().st_mtime_ns

    assert OVER in printed and "Checkpoint of trial 2: " in printed and "To run trial 2 (repeat 0" in printed
    assert "-Secret-" not in printed + json.dumps(best)
    assert (best["gain"]["absolute"], best["checkpoints"]) == (pytest.approx(0.95), [str(checkpoint)])
    of_command = next(name for name, source in best["rerun"]["secrets"].items() if "api-key" in source)
    assert "HF_TOKEN" in run_again(yard, **{of_command: "first-Secret-1"})
    assert run_again(yard, HF_TOKEN="second-Secret-2", **{of_command: "first-Secret-1"}) == {"loss": value}
    assert checkpoint.stat().st_mtime_ns == written_at


def test_a_script_that_asks_for_its_parameters_gets_them_with_the_command_that_it_had(yard):
    script = (
        "import nni, sys\nloss = nni.get_next_parameter()['x'][0] * int(sys.argv[1])\nnni.report_final_result(loss)"
    )
    yard.file("train.py", script)
    yard.write(trialCommand="python train.py 2", searchSpace={"x": choice({0: 3})})
    yard.run("--set", "objective.mode=minimize")
    yard.cli("resume", ID, "--set", "trialCommand=python train.py 5")
    assert run_again(yard) == {"default": 6}
    assert "The code has changed" not in yard.cli("best", ID).out
    yard.file("train.py", f"{script}\n")
    assert "The code has changed" in yard.cli("best", ID).out
