"""A run keeps the code that it began with. An edit takes effect at `resume` or `retry`, which name it."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.yard import ID, choice, wait_for
from trialyard.runner import layout
from trialyard.runner.code import kept_code
from trialyard.runner.code.mirror import Mirror, dissolve
from trialyard.services.source_files import source_files

# Trial 1 waits until the test has made its edits, and loads its module and its settings only then.
TRAIN = """
import os, pathlib, shutil, time
from trialyard import trial
x, stage = trial.params()["x"], pathlib.Path(os.environ["STAGE"])
if x == 1:
    (stage / "waiting").touch()
    while not (stage / "gate").exists():
        time.sleep(0.01)
import model, installed
shutil.rmtree("scratch")
os.mkdir("scratch")
pathlib.Path(f"scratch/{x}").touch()
with open("history.txt", "a") as file:
    print(x, file=file)
numbers = [model.VALUE, installed.VALUE, *(int(open(name).read()) for name in ("conf/a.yaml", "data/n", "../shared"))]
trial.report(SCALE * (sum(numbers) + x))
"""


def write(yard, trials=3, **keys):
    yard.file("train.py", "SCALE = 1" + TRAIN)
    for name, text in {"model.py": "VALUE = 10", "src/installed.py": "VALUE = 100", "conf/a.yaml": "1000"}.items():
        # Python takes bytecode for current if its source has the same size, and a time in the same second.
        os.utime(yard.file(name, text), (1e9, 1e9))
    for name in ("data/n", "../shared", "scratch/old"):
        yard.file(name, "0")
    env = {"PYTHONPATH": str(yard.project / "src")}  # as `pip install -e` makes a package known
    space = {"x": choice(*range(trials))}
    keys = {"objective": {"mode": "minimize"}, **keys}
    yard.write(trialCommand="python train.py", searchSpace=space, tuner="GridSearch", env=env, **keys)


def values(yard):
    return [trial["value"] for trial in yard.trials()]


def test_edits_do_not_reach_a_run_and_its_files_still_do(yard):
    write(yard, trials=4, maxTrialNumber=3)
    yard.file("data/big.bin", "x" * 2_000_000)
    git = ["git", "-C", yard.project, "-c", "user.name=a", "-c", "user.email=a@b"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], check=True)
    manager = yard.start()
    wait_for((yard.stage / "waiting").exists)
    yard.file("train.py", "SCALE = -1" + TRAIN)
    for name, text in {"model.py": "VALUE = 20", "src/installed.py": "VALUE = 200", "conf/a.yaml": "2000"}.items():
        yard.file(name, text)
    yard.open()
    assert "This run keeps the code that it began with" in manager.finish()
    assert values(yard) == [1110, 1111, 1112]
    assert (yard.project / "history.txt").read_text().split() == ["0", "1", "2"]
    assert (yard.project / "scratch" / "2").is_file()
    assert not [path for path in yard.root.rglob("*") if path.is_symlink()]
    assert not list(yard.folder.rglob("big.bin"))
    assert "different versions" not in yard.cli("best", ID).out

    said = yard.cli("resume", ID, "--set", "maxTrialNumber=4").err
    assert "conf/a.yaml (edited), model.py (edited), src/installed.py (edited), train.py (edited)" in said
    assert values(yard)[3] == -2223
    best = yard.json("best", ID, "--json")
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert [(v["trials"], v["best"]["sequence"], v["code"]["commit"]) for v in best["versions"]] == [
        (3, 0, commit),
        (1, 3, commit),
    ]
    assert best["code"] == best["versions"][1]["code"] != best["versions"][0]["code"]
    assert best["versions"][0]["code"]["hash"] in yard.cli("best", ID).out


def test_an_edit_of_python_alone_leaves_trials_where_and_as_they_are(yard):
    yard.write(["", "wait", ""])
    manager = yard.start()
    yard.wait_starts(2)
    yard.file("actor.py", "raise SystemExit(3)")
    yard.open()
    manager.finish()
    assert values(yard) == [1, 2, 3]
    assert [start["cwd"] for start in yard.starts()] == [str(yard.project)] * 3


def test_an_edited_shell_script_is_kept_too_and_a_trial_that_may_have_read_it_goes_on_anew(yard, tmp_path):
    code = tmp_path / "plain"
    code.mkdir()
    (code / "last.sh").write_text('echo \'trialyard: {"default": 5, "step": 9}\'')
    shutil.copy(yard.project / "actor.py", code)
    command = f"python actor.py && sh {code}/last.sh"
    acts = ["1/steps:2 1/wait exit", "exit"]
    yard.write(acts, trialCommand=command, trialCodeDirectory=str(code), objective={"mode": "minimize"})
    manager = yard.start()
    wait_for(lambda: [len(trial["intermediate"]) for trial in yard.trials()] == [2])
    (code / "last.sh").write_text("echo 'trialyard: {\"default\": 0}'")
    yard.open()
    manager.finish()
    assert [[row["default"] for row in trial["intermediate"]] for trial in yard.trials()] == [[1, 1, 5], [5]]
    assert values(yard) == [5, 5]
    assert sorted(os.listdir(code)) == ["actor.py", "last.sh"]


def test_a_crashed_attempts_reports_are_no_result_of_other_code(yard):
    yard.write(["steps:2 fail"])
    yard.run(code=1)
    yard.file("actor.py", "print('trialyard: {\"renamed\": 1}')")
    yard.cli("retry", ID, code=1)
    assert "reported only renamed" in yard.trials()[0]["reason"]


def test_a_retry_gives_a_running_experiment_the_mended_code(yard):
    yard.file("check.sh", "exit 4")
    yard.write(["", "wait"], trialCommand='if [ "$TRIALYARD_SEQUENCE" = 0 ]; then sh check.sh; fi && python actor.py')
    manager = yard.start()
    yard.wait_states("failed", "running")
    yard.file("check.sh", "exit 0")
    assert "check.sh (edited)" in yard.cli("retry", ID).err
    yard.open()
    manager.finish()
    assert values(yard) == [1, 2]
    yard.assert_nothing_left()


def test_new_code_is_taken_with_a_secret_that_only_the_running_manager_has(yard):
    yard.file("check.sh", "exit 4")
    yard.write(["", "wait"], trialCommand='if [ "$TRIALYARD_SEQUENCE" = 0 ]; then sh check.sh; fi && python actor.py')
    manager = yard.start("run", "exp.yml", "--id", ID, "--set", "env.SEEN_API_KEY=Zq8x7Lm2Pw4r")
    yard.wait_states("failed", "running")
    yard.cli("update", ID, "--set", "maxTrialNumber=5")
    yard.file("check.sh", "exit 0")
    yard.cli("retry", ID)
    yard.open()
    manager.finish()
    assert values(yard) == [1, 2]
    assert {start["env"]["SEEN_API_KEY"] for start in yard.starts()} == {"Zq8x7Lm2Pw4r"}


def test_on_a_worker_each_attempt_has_its_version_too(yard, sshd):
    yard.service = sshd().service()
    yard.file("check.sh", "exit 4")
    yard.write(["", "wait"], trialCommand='if [ "$TRIALYARD_SEQUENCE" = 0 ]; then sh check.sh; fi && python actor.py')
    manager = yard.start()
    yard.wait_states("failed", "running")
    yard.file("check.sh", "exit 0")
    yard.cli("retry", ID)
    yard.open()
    manager.finish()
    assert [version["best"]["sequence"] for version in yard.json("best", ID, "--json")["versions"]] == [0, 1]
    assert len(yard.starts()) == 2


def test_a_trial_may_write_its_own_settings_modules_and_results(yard):
    for name in ("by_shell.py", "by_python.py", "config.yaml", "results.yaml", "best_params.json"):
        yard.file(name, "X = -1\n")
    script = """
import os, pathlib, sys
pathlib.Path("by_python.py").write_text(f"X = {sys.argv[1]}")
import by_python, by_shell
total = by_python.X + by_shell.X + int(open("config.yaml").read())
with open("results.yaml", "a") as file:
    print(total, file=file)
pathlib.Path("next").write_text(str(total))
os.replace("next", "best_params.json")
print("trialyard:", {"default": total})
"""
    yard.file("train.py", script)
    yard.file("run.sh", 'echo "X = $1" > by_shell.py; echo $1 | tee config.yaml\npython -B train.py $1')
    yard.write(trialCommand="sh run.sh {{x}}", searchSpace={"x": choice(1, 2, 3)}, tuner="GridSearch", maxTrialNumber=2)
    assert "changed" not in yard.run().err + yard.cli("resume", ID, "--set", "maxTrialNumber=3").err
    assert values(yard) == [3, 6, 9]
    assert (yard.project / "results.yaml").read_text().split()[3:] == ["3", "6", "9"]


def test_resume_names_what_has_changed_in_the_experiments_files_and_can_take_it(yard):
    keys = {"searchSpace": None, "searchSpaceFile": "space.json", "tuner": "GridSearch", "maxTrialNumber": 1}
    yard.file("space.json", '{"x": {"_type": "choice", "_value": [1]}}')
    yard.write(**keys, env={"SEEN_A": "file", "SEEN_B": "file"})
    yard.run("--set", "env.SEEN_A=flag")
    assert "has changed" not in yard.cli("resume", ID).err
    yard.file("space.json", '{"x": {"_type": "choice", "_value": [1, 2]}}')
    yard.write(**keys | {"maxTrialNumber": 5}, env={"SEEN_A": "file", "SEEN_B": "edited"})
    said = yard.cli("resume", ID).err
    assert all(key in said for key in ("searchSpace.x", "maxTrialNumber", "env.SEEN_B", "--reload"))
    assert "The code has changed" not in said
    assert values(yard) == [1]
    yard.cli("resume", ID, "--reload")
    assert values(yard) == [1, 2]
    assert [yard.starts()[1]["env"][name] for name in ("SEEN_A", "SEEN_B")] == ["flag", "edited"]
    assert "has changed" not in yard.cli("resume", ID).err


@pytest.mark.parametrize(
    "program",
    [
        "import lazy; print(lazy.VALUE)",
        "import subprocess, sys; subprocess.run([sys.executable, '-u', 'later.py', 'a'])",
        "import pathlib, pickle; pickle.dumps(open); print(pathlib.Path('lazy.py').read_text().split(chr(39))[1])",
        "import runpy; runpy.run_path('later.py', run_name='__main__')",
    ],
)
def test_python_loads_the_kept_source_however_late(program, tmp_path):
    """As in a trial that had been running for long when the edit came."""
    code, copy, site = (tmp_path / name for name in ("code", "copy", "site"))
    for folder, value in ((code, "edited"), (copy, "kept")):
        folder.mkdir()
        (folder / "lazy.py").write_text(f"VALUE = {value!r}")
        (folder / "later.py").write_text(f"import lazy\nassert __name__ == '__main__'\nprint({value!r})")
    site.mkdir()
    (site / "sitecustomize.py").write_text("import os; os.environ['OF_THE_SITE'] = 'ran'")
    startup = tmp_path / "startup"
    startup.mkdir()
    shutil.copy(os.path.join(os.path.dirname(kept_code.__file__), "..", "bundle", "shims", "sitecustomize.py"), startup)
    env = {"PYTHONPATH": f"{startup}:{site}", "TRIALYARD_KEPT_CODE": f"{code}\n{copy}"}
    argv = [sys.executable, "-c", f"{program}; import os; print(os.environ['OF_THE_SITE'])"]
    assert subprocess.check_output(argv, cwd=code, env=env, text=True).split() == ["kept", "ran"]
    by_hand = subprocess.check_output([sys.executable, "-c", program], cwd=code, text=True)
    assert by_hand.split() == ["edited"]


def test_a_mirror_and_its_directory_see_each_others_files(tmp_path):
    code, copy = tmp_path / "project" / "code", tmp_path / "copy"
    for folder, text in ((code, "edited"), (copy, "kept")):
        folder.mkdir(parents=True)
        (folder / "train.py").write_text(text)
        (folder / "results.yaml").write_text("old")
    for name in ("replaced", "removed"):
        (code / name).write_text("old")
    mirror = Mirror(str(code), str(copy), str(code / layout.mirrors("a")), set())
    mirror.refresh()
    script = """
        cat train.py
        echo new > next && mv next replaced
        mkdir -p out/deep && echo model > out/deep/model
        echo above > ../above; touch passing; mkdir -p work/in
        echo rewritten | tee train.py results.yaml > /dev/null
    """
    assert subprocess.check_output(["sh", "-ec", textwrap.dedent(script)], cwd=mirror.path) == b"kept"
    (code / "late").write_text("late")
    (code / "removed").unlink()
    mirror.refresh()
    assert [(code / name).read_text() for name in ("out/deep/model", "replaced")] == ["model\n", "new\n"]
    assert not (code / "out").is_symlink() and not (code / "out/deep/model").is_symlink()
    os.unlink(f"{mirror.path}/passing")
    shutil.rmtree(f"{mirror.path}/work")
    mirror.refresh()
    assert sorted(os.listdir(mirror.path)) == ["late", "out", "replaced", "results.yaml", "train.py"]

    dissolve(str(code / layout.mirrors("a")))
    assert not (code / "work").exists()
    found = {
        str(path.relative_to(tmp_path)): path.read_text().strip() for path in tmp_path.rglob("*") if path.is_file()
    }
    assert found == {
        "copy/train.py": "kept",
        "copy/results.yaml": "old",
        "project/code/train.py.by-trials": "rewritten",
        "project/code/results.yaml": "rewritten",
        "project/above": "above",
        "project/code/train.py": "edited",
        "project/code/replaced": "new",
        "project/code/late": "late",
        "project/code/out/deep/model": "model",
    }
    assert not [path for path in tmp_path.rglob("*") if path.is_symlink()]


def test_source_is_programs_and_their_settings(tmp_path):
    source = ["train.py", "data/loader.py", "hyper.yaml", "model_config.json", "conf/db/mysql.yaml", "run", "a.ipynb"]
    others = [
        *("data/train.csv", "data/train.json", "results.json", "notes.ipynb", "secrets.toml", "plain", "exp.yml"),
        *("saved/config.json", "outputs/1/train.py", "wandb/run/config.yaml", ".hydra/config.yaml"),
        *("env/pyvenv.cfg", "env/lib/site.py", "live.yaml"),
    ]
    for name in source + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text({"run": "#!/bin/sh", "exp.yml": "trialCommand: run"}.get(name, "x"))
        (tmp_path / name).chmod(0o755)
    (tmp_path / ".gitignore").write_text("outputs/\nhyper.yaml")
    (tmp_path / ".trialyardignore").write_text("live.yaml")
    assert sorted(file.name for file in source_files(tmp_path, "papermill a.ipynb")) == sorted(source)
