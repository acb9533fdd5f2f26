import io
import os
import tarfile

import pytest

from trialyard.errors import InputError
from trialyard.services.snapshot import Snapshot


def make(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def members(snapshot):
    with tarfile.open(fileobj=io.BytesIO(b"".join(snapshot.chunks()))) as tar:
        return {member.name: member for member in tar if not member.isdir()}


def test_ignore_files_version_control_environments_and_secrets_are_left_out(tmp_path):
    kept = {
        ".gitignore": "data/\n*.log\n\\\n",
        ".nniignore": "\ufeff!data/\r\nnotes/\r\n",
        "sub/.gitignore": "/own.txt\n!keep.log\n",
        "sub/keep.log": "",
        "sub/deep/own.txt": "",
        "data/set.csv": "",
        "train.py": "pw = 'abc'",
    }
    gone = {f".git/objects/{n}": "" for n in range(1100)} | dict.fromkeys(
        ["a.log", "sub/own.txt", "notes/x", "env/pyvenv.cfg", "runs/e/experiment.sqlite", "services.yml"], ""
    )
    make(tmp_path, kept | gone | {"copy.yml": "password: abc", "run.sh": "login long-secret"})
    snapshot = Snapshot(
        tmp_path, 1, [tmp_path / "services.yml"], {"abc": "$PASS", "long-secret": "token in trialCommand"}
    )
    assert members(snapshot).keys() == kept.keys()
    assert snapshot.left_out[".git/"] == "version control"
    assert "copy.yml (holds a secret)" in snapshot.describe()


def test_the_name_follows_content_and_mode_but_not_time_or_place(tmp_path):
    one, two = (make(tmp_path / name, {"run.sh": "x"}) for name in "ab")
    os.utime(two / "run.sh", (1, 1))
    assert Snapshot(one, 1).name == Snapshot(two, 1).name
    (two / "run.sh").chmod(0o755)
    assert Snapshot(one, 1).name != Snapshot(two, 1).name
    assert members(Snapshot(two, 1))["run.sh"].mode == 0o755


def test_links_to_code_are_followed_and_absolute_links_to_folders_are_kept(tmp_path):
    code = make(tmp_path, {"code/a.py": "", "common/util.py": "shared"}) / "code"
    (code / "lib").symlink_to("../common")
    (code / "data").symlink_to(tmp_path / "common")
    (code / "loop").symlink_to(".")
    os.mkfifo(code / "pipe")
    found = members(Snapshot(code, 1))
    assert {name: member.issym() for name, member in found.items()} == {
        "a.py": False,
        "data": True,
        "lib/util.py": False,
        "loop": True,
    }


def test_too_much_code_is_refused_with_the_largest_files(tmp_path):
    make(tmp_path, {"data/huge.bin": "x" * (2 << 20), "train.py": ""})
    with pytest.raises(
        InputError, match=r"maxCodeSize of 1 MB. The largest: data/huge.bin \(2.0 MB\).*\.trialyardignore"
    ):
        Snapshot(tmp_path, 1)
