"""What an isolated trial finds in its working folder, and what comes out of it."""

import errno
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from trialyard.runner import lifecycle
from trialyard.runner.bundle import contents
from trialyard.runner.code import earlier_results, isolation, survey
from trialyard.runner.code.template import Template
from trialyard.runner.code.working_folder import WorkingFolder
from trialyard.runner.transport.mailbox import Mailbox

LARGE = "x" * (survey.SMALL_BYTES + 1)
NO_LEASES = SimpleNamespace(guard=lambda path: None)  # This is how macOS and network file systems behave.


@pytest.fixture
def opened(tmp_path):
    """Makes a code directory with these files, and a working folder from it."""

    def open_folder(files, directory="code", **settings):
        for name, text in files.items():
            (tmp_path / directory / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / directory / name).write_text(text)
        settings = {"data": [], "above": [], "private": [], "searchesFolders": False, "run": 0, **settings}
        template = Template(str(tmp_path / directory), settings, str(tmp_path / "root"), NO_LEASES, print)
        folder = WorkingFolder(str(tmp_path / "root" / "trials" / "a" / "work"))
        cwd = template.stand_in(folder.top, template.directory)
        folder.open("a.1", cwd, str(tmp_path / "root/trials/a/output"), template.fill(folder.top), 0)
        return SimpleNamespace(template=template, folder=folder, cwd=Path(cwd))

    return open_folder


def test_results_are_left_out_and_inputs_are_not(opened):
    results = [
        "model.pt",
        "best_model.keras",
        "last.ckpt",
        "checkpoint.pth.tar",
        "state.json",
        "checkpoints/net_10.pth",
        "out/net.pt",
        "output/glue/config.json",
        "output/glue/training_args.bin",
        "results/checkpoint-500/config.json",
        "lightning_logs/version_0/metrics.csv",
        "outputs/2024-01-31/10-00-00/main.log",
        "runs/a/events.out.tfevents.1.host",
    ]
    inputs = [
        "weights.pt",
        "yolov8n.pt",
        "pretrained_model.pt",
        "checkpoints/base.pt",
        "bert/config.json",
        "bert/model.safetensors",
        "conf/checkpoint/default.yaml",
        "conf/model_checkpoint.yaml",
        "checkpoint.py",
        "data/state.json",
        "log.csv",
        "outputs/vocab.json",
        "checkpoints/sam.pth",
    ]
    cwd = opened(dict.fromkeys(results + inputs, ""), data=["checkpoints/sam.pth"]).cwd
    assert [name for name in results + inputs if (cwd / name).exists()] == inputs
    assert (cwd / "lightning_logs").is_dir()


def test_only_the_error_itself_asks_for_a_file():
    names = ["model.pt", "last.pt", "results"]
    assert earlier_results.named_in_error("FileNotFoundError: '/work/model.pt'", names) == ["model.pt"]
    assert (
        earlier_results.named_in_error("    save('model.pt')\nMemoryError: no results my_last.pt last.pth", names) == []
    )


def test_without_leases_only_data_and_secrets_are_links(opened, tmp_path):
    files = {"weights.pt": LARGE, "data/big.npy": LARGE, "data/labels.csv": "", "table.h5": LARGE, ".env": ""}
    cwd = opened(files, data=["table.h5"], private=[str(tmp_path / "code" / ".env")]).cwd
    assert [name for name in files if (cwd / name).is_symlink()] == ["data/big.npy", "table.h5", ".env"]
    assert (cwd / "weights.pt").read_text() == LARGE


@pytest.mark.parametrize(("searches", "link"), [(False, "data/images"), (True, "data")])
def test_a_very_large_folder_is_one_link_unless_it_is_for_results(opened, monkeypatch, searches, link):
    monkeypatch.setattr(survey, "MAX_FOLDER_ENTRIES", 20)
    names = [f"{folder}/{number}" for folder in ("data/images", "logs") for number in range(30)]
    trial = opened(dict.fromkeys([*names, "data/small/a", "env/pyvenv.cfg"], ""), searchesFolders=searches)
    links = {str(path.relative_to(trial.cwd)) for path in trial.cwd.rglob("*") if path.is_symlink()}
    assert links == {link, "env"}
    assert list((trial.cwd / "logs").iterdir()) == []
    os.utime(trial.cwd / link, ns=(0, 0))
    assert trial.template.changed_shared_folders() == [link]
    assert trial.folder.close() == {}
    assert len(os.listdir(f"{trial.template.directory}/data/images")) == 30


def test_a_link_of_the_users_to_a_folder_is_not_written_through(opened, tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "outputs").symlink_to(tmp_path / "scratch")
    (tmp_path / "code" / "loop").symlink_to(".")
    trial = opened({})
    (trial.cwd / "outputs" / "new").write_text("own")
    (trial.cwd / "outside").symlink_to(tmp_path / "scratch")
    assert trial.folder.written_so_far() == {str(trial.cwd / "outputs" / "new"): "outputs/new"}
    assert trial.folder.close(only_of="a.0") == {}
    assert trial.folder.close() == {"outputs/new": 3}
    assert os.listdir(tmp_path / "scratch") == []
    assert os.listdir(tmp_path / "root" / "trials" / "a" / "output") == ["outputs"]


def test_sent_code_has_its_data_above_it_and_shares_only_pbts_checkpoints(opened, tmp_path):
    trial = opened({"train.py": "", "../data/a": "sent"}, directory="root/code-1/src")
    (trial.cwd / "../data/a").write_text("own")
    assert (tmp_path / "root/code-1/data/a").read_text() == "sent"
    assert (trial.cwd / "../../checkpoint").resolve() == tmp_path / "root" / "checkpoint"


def test_the_directorys_path_leads_into_the_working_folder(opened, tmp_path):
    code, kept = tmp_path / "code", tmp_path / "kept"
    kept.mkdir()
    (kept / "train.py").write_text(f"out = '{code}/out'")
    trial = opened({"train.py": "edited", "env/pyvenv.cfg": ""}, source=str(kept))
    assert (trial.cwd / "train.py").read_text() == f"out = '{trial.cwd}/out'"
    others = f"{code}/env/bin/python {code}2 /old{code}"
    assert trial.template.redirect(f"{others} --out={code}", trial.folder.top) == f"{others} --out={trial.cwd}"
    with pytest.raises(ValueError, match="Use relative paths"):
        trial.template.redirect(f"cd {code}", "/my home")
    assert trial.folder.close() == {}


def run_python(trial, tmp_path, code, search_path=""):
    startup = os.path.join(contents.install_here(str(tmp_path / "bundles")), "startup")
    env = {
        "PYTHONPATH": f"{startup}:{search_path}",
        "TRIALYARD_ISOLATED": f"{tmp_path}/code\n{trial.cwd}\n{trial.folder.top}",
    }
    return subprocess.check_output([sys.executable, "-c", code], env=env, cwd=trial.cwd, text=True).strip()


def test_without_leases_python_and_folders_for_results_still_spare_the_users_files(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "CROWDED", 2)
    names = [f"{folder}/{name}" for folder in ("samples", "results") for name in "abc"]
    trial = opened(dict.fromkeys(names, "user"))
    assert [name for name in names if (trial.cwd / name).is_symlink()] == names[:3]
    code = """
import os, pathlib
open("samples/a", "w").write("own")
open(file="samples/b", mode="a").write("own")
pathlib.Path("samples/c").resolve().write_text("own")
"""
    run_python(trial, tmp_path, code)
    assert trial.folder.close() == {"samples/a": 3, "samples/b": 7, "samples/c": 3}
    assert {(tmp_path / "code" / name).read_text() for name in names} == {"user"}


def test_an_output_folder_on_another_disk_keeps_its_checkpoint_while_the_next_attempt_runs(opened, monkeypatch):
    replace = os.replace

    def across_disks(path, target):
        if ("/output/" in path) != ("/output/" in target):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        replace(path, target)

    monkeypatch.setattr(os, "replace", across_disks)
    first = opened({"train.py": ""})
    (first.cwd / "state").write_text("1")
    first.folder.close()
    second = opened({})
    output = Path(second.folder.top).with_name("output")
    assert (second.cwd / "state").read_text() == (output / "state").read_text() == "1"
    (second.cwd / "state").write_text("2")
    second.folder.close()
    assert {path.name: path.read_text() for path in output.iterdir()} == {"state": "2"}


def test_storage_without_links_gets_the_output_also_of_a_killed_runner(tmp_path, monkeypatch):
    symlink = os.symlink

    def except_in_the_bucket(target, path, *_):
        if "/bucket/" in str(path):
            raise OSError(errno.ENOSYS, "Function not implemented")
        symlink(target, path)

    monkeypatch.setattr(os, "symlink", except_in_the_bucket)
    monkeypatch.setattr(isolation, "WriteGuard", lambda: NO_LEASES)
    root, mailbox = tmp_path / "root", tmp_path / "root/runners/a"
    (root / "code").mkdir(parents=True)
    isolate = {"data": [], "above": [], "private": [], "searchesFolders": False, "run": 0}
    settings = {"cwd": "code", "isolate": isolate, "node": 0, "env": {}, "outputRoot": str(tmp_path / "bucket")}
    order = {"attempt": "a.1", "trial": "a", "command": "true"}
    with isolation.Isolation(str(root), str(mailbox), print).opened(order, settings, {}) as (_, env):
        Path(env["PWD"], "best.pt").write_text("own")
        Path(env["PWD"], "last.pt").symlink_to("best.pt")
    Path(Mailbox(str(mailbox)).lock).touch()
    lifecycle.release(str(mailbox))
    assert [path.read_text() for path in (tmp_path / "bucket/trials/a/output").iterdir()] == ["own"]


def test_a_package_that_is_installed_as_editable_comes_from_the_working_folder(opened, tmp_path):
    trial = opened({"src/mine.py": ""})
    # A .pth file has the same effect as this search path.
    found = run_python(trial, tmp_path, "import mine; print(mine.__file__)", f"{tmp_path}/code/src")
    assert found == str(trial.cwd / "src" / "mine.py")
