"""Where `setupCommand` runs: in the code that was sent, unless it names a path that only the home folder has."""

import subprocess

import pytest

from trialyard.services.stream import find_python


@pytest.mark.parametrize(
    ("setup", "said"),
    [
        ("source tools/env.sh", "code"),
        ("source venv/bin/activate; true", "home"),
        ("cd venv && . bin/activate", "home"),
        ("true activate venv && source ~/venv/bin/activate && test -f train.py", "home"),
        ("source both.sh", "code"),
        ("source absent/activate", "write a path in the home folder as ~/PATH."),
        ("source venv/bin/activate && test -f train.py", "/home/venv/bin/activate."),
    ],
)
def test_relative_paths_are_found(tmp_path, setup, said):
    for name in ["code/tools/env.sh", "code/both.sh", "code/train.py", "home/venv/bin/activate", "home/both.sh"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"echo {name[:4]}")
    script, home = "\n".join(find_python(None, setup, setup_folder="../code")), tmp_path / "home"
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    done = subprocess.run(["bash", "-c", script], cwd=home, env=env, capture_output=True, text=True)
    assert done.stdout.strip().endswith(said)
