"""What `doctor` says of a script's imports."""

import json

import pytest

from tests.rigs.packages import bare_python, give_pip
from trialyard.runner.provision.trial_imports import calls_in

SCRIPT = """
from __future__ import annotations
import json, yaml
from models import net
from helpers.plots import draw
try:
    import optional_one
except ImportError:
    pass
if json:
    import optional_two
def later():
    import optional_three
open("has-run", "w")
if __name__ == "__main__":
    import wandb_like
"""


def imports_rows(yard, code):
    rows = json.loads(yard.cli("doctor", "exp.yml", "--json", code=code).out)
    return [(row["level"], row["text"]) for row in rows if row["check"] == "imports"]


def test_own_modules_are_followed_and_nothing_of_them_is_run(yard):
    yard.file("app/train.py", SCRIPT)
    yard.file("app/models/__init__.py", "open('has-run', 'w')")
    yard.file("app/models/net.py", "from .layers import dense\nif __name__ == '__main__':\n    import optional_four")
    yard.file("app/models/layers.py", "import cv2_like.data\nfrom yaml import no_such_name")
    yard.file("app/helpers/plots.py", "from bs4_like import x")
    yard.file("app/wandb_like/run-1/output.log", "")
    yard.write(trialCommand="cd app && python -u train.py --x {{x}}", preload=["json"])
    broken, missing = imports_rows(yard, code=1)
    assert "yaml cannot be imported at models/layers.py:2: ImportError: cannot import name 'no_such_name'" in broken[1]
    assert missing == (
        "problem",
        "missing: wandb_like (train.py:16), bs4_like (helpers/plots.py:1), cv2_like (models/layers.py:1). "
        "Install them here: pip install wandb_like bs4_like cv2_like",
    )
    assert not list(yard.project.rglob("has-run"))


def test_a_module_that_the_script_may_find_by_itself_is_no_problem(yard):
    yard.file("pkg/__main__.py", "import sys\nsys.path.append('lib')\nimport somewhere")
    yard.write(trialCommand="python -m pkg", preload=["json"])
    assert [level for level, _ in imports_rows(yard, code=0)] == ["warning"]


def test_an_import_that_ends_python_is_named(yard):
    yard.file("site/crashes.py", "import os\nos._exit(3)")
    yard.file("train.py", "import crashes")
    yard.write(trialCommand='PYTHONPATH="$PWD/site" python train.py', preload=["json"])
    assert imports_rows(yard, code=1) == [
        ("problem", "crashes cannot be imported at train.py: its import ended Python with code 3")
    ]


@pytest.mark.parametrize(
    ("command", "targets"),
    [
        ("A=1 python3 -W ignore a.py {{args:hydra}} | tee log", ["a.py"]),
        ("mkdir -p out\npython a.py && /opt/bin/python -m b", ["a.py", "b"]),
        ("torchrun --nproc-per-node 2 a.py", ["a.py"]),
        ("python -m torch.distributed.run --nnodes 1 a.py", ["a.py"]),
        ("source venv/bin/activate && python a.py", []),
        ("uv run a.py", []),
        ("python {{script}}.py", []),
        ("python -c 'import a'", []),
    ],
)
def test_only_programs_whose_python_is_known_are_tried(command, targets):
    assert [call.target for call in calls_in(command)] == targets


def test_the_reason_why_packages_cannot_be_installed_keeps_its_lines(yard, tmp_path, monkeypatch):
    give_pip(python := bare_python(tmp_path / "bare"))
    monkeypatch.setenv("PATH", str(python))
    yard.file("requirements.txt", "--no-such-option")
    yard.write(trainingService={"platform": "local", "requirements": "requirements.txt"}, preload=["json"])
    lines = [line.strip() for line in yard.cli("doctor", "exp.yml", code=1).out.splitlines()]
    assert "no such option: --no-such-option" in lines[-2]
    assert lines[-1].startswith("Correct requirements.txt")
    assert yard.home.stat().st_mode & 0o777 == 0o700
