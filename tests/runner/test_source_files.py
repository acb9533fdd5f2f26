"""Which files a source reads, and what it calls their metrics. Only what the attempt itself wrote may count."""

import fcntl
import os
from pathlib import Path

import pytest

from tests.runner.following import Following
from trialyard.runner.metrics import finding, rows
from trialyard.runner.metrics.finished import read_finished

TORCH = (Path(__file__).with_name("events") / "torch.tfevents").read_bytes()
OLD = "epoch,loss\n0,0.30000000000000004\n1,0.1\n"


@pytest.mark.parametrize(
    ("text", "mode", "curve"),
    [
        ("", "a", None),
        ("0,9\n1,8\n", "a", {0: 9, 1: 8}),
        ("epoch,loss\n0,9\n", "a", {0: 9}),
        ("epoch,loss\n0,9\n1,8\n2,7\n", "w", {0: 9, 1: 8, 2: 7}),
        ("epoch,loss,acc\n0,0.3,\n1,0.1,\n0,9,1\n", "w", {0: 9}),  # pandas has read it, and added a row.
        ("epoch,loss\n0,0.3\n1,5\n", "w", {0: 0.3, 1: 5}),
        (OLD, "w", {0: 0.1 + 0.2, 1: 0.1}),  # The trial has the settings and the seed of the run by hand.
    ],
)
def test_rows_of_an_earlier_run_do_not_count(tmp_path, text, mode, curve):
    (tmp_path / "log.csv").write_text(OLD)
    trial = Following(tmp_path, {"csv": "*.csv"})
    if text:
        trial.write(text, mode=mode)
    assert trial.end().curve() == (curve or {})
    assert os.listdir(tmp_path) == ["log.csv"]


def test_a_file_that_begins_afresh_is_live_even_if_it_repeats_the_old_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "REWRITE_S", 0)
    (tmp_path / "log.csv").write_text(OLD)
    trial = Following(tmp_path, {"csv": "log.csv"}).write("epoch,loss\n0,0.3\n")
    assert trial.write("1,0.1\n2,5\n", mode="a").curve() == {0: 0.3, 1: 0.1, 2: 5}


def test_several_files_with_one_metric_are_never_mixed(tmp_path):
    trial = Following(tmp_path, {"csv": "**/*.csv"})
    trial.write("loss\n1\n", "logs/fold0/m.csv").write("loss,acc\n2,3\n", "logs/fold1/m.csv").end()
    assert trial.metrics == {"fold0/loss": 1, "fold1/loss": 2, "acc": 3}
    assert trial.notes == ["several files have 'loss'. Name one of them: fold0/loss, fold1/loss"]
    finished = read_finished({"csv": "**/*.csv", "step": "step"}, str(tmp_path))
    assert {name: value for event in finished for name, value in event["values"].items()} == trial.metrics


def test_a_file_under_a_second_name_counts_once(tmp_path):
    (tmp_path / "latest").symlink_to("running")
    trial = Following(tmp_path, {"csv": "*/log.csv"}).write("loss\n1\n", "running/log.csv")
    (tmp_path / "running").rename(tmp_path / "done")
    assert trial.end().metrics == {"loss": 1}


def test_names_of_keras_hold_from_the_first_point(tmp_path):
    trial = Following(tmp_path, {"tensorboard": "logs", "include": ["perf"]}, judged=["validation/perf/time"])
    trial.write(TORCH, "logs/0101/train/tfevents")
    assert trial.metrics == {}
    trial.write(TORCH, "logs/0101/validation/tfevents")
    assert trial.metrics.keys() == {"train/perf/time", "validation/perf/time"}
    assert trial.end().curve("validation/perf/time") == {1: 2, 2: 9, 3: 4}


def test_the_output_folder_comes_before_the_working_folder(tmp_path):
    trial = Following(tmp_path / "work", {"csv": "log.csv"}, output=tmp_path / "out")
    trial.write("loss\n1\n1\n").write("loss\n2\n", "../out/log.csv")
    assert (trial.end().curve(), trial.notes) == ({0: 2}, [])


def test_a_shared_folder_is_read_only_by_a_trial_that_was_alone_in_it(tmp_path):
    def begin():
        return Following(tmp_path, {"csv": "log.csv"}, shared=True)

    assert begin().write("loss\n1\n").end().metrics == {"loss": 1}
    first = begin().write("2\n", mode="a")
    assert first.metrics == {"loss": 2}
    second = begin().write("3\n", mode="a").end()
    first.end()
    other_runner = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(other_runner, fcntl.LOCK_SH)
    third = begin().write("4\n", mode="a").end()
    os.close(other_runner)
    for trial in (first, second, third):
        assert trial.metrics == {} and "Set `isolate: true`" in trial.notes[-1]


def test_a_file_behind_a_link_is_not_the_trials_own(tmp_path):
    for name in ("work", "logs"):
        (tmp_path / name).mkdir()
    (tmp_path / "work/logs").symlink_to(tmp_path / "logs")
    trial = Following(tmp_path / "work", {"csv": "logs/log.csv"}).write("loss\n1\n", "logs/log.csv").end()
    assert trial.metrics == {} and "a link leads to it" in trial.notes[0]


def test_a_search_keeps_out_of_data_environments_and_other_trials(tmp_path, monkeypatch):
    monkeypatch.setattr(finding, "LARGEST_FOLDER", 8)
    names = ["a/b/m.csv", ".git/m.csv", "env/pyvenv.cfg", "env/m.csv", "exp/runners/x", "exp/trials/t/m.csv"]
    for name in [*names, "../elsewhere/m.csv", *(f"data/{n}.csv" for n in range(9))]:
        (tmp_path / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "code" / name).touch()
    (tmp_path / "code/linked").symlink_to(tmp_path / "elsewhere")
    assert finding.Search(str(tmp_path / "code"), beside_code=True).files("**/*.csv") == ["a/b/m.csv"]
