"""A report holds no absolute path of its author's."""

import json
import re

import pytest

from tests.web.searches import search
from tests.yard import choice
from trialyard.web import report, report_paths


def test_a_report_names_no_folder_of_its_author(yard, monkeypatch):
    monkeypatch.setenv("HOME", "/users/ada")
    monkeypatch.setattr(report.assets, "plotly", bytes)
    data = ["/mnt/ada-disk/a/train", "/mnt/ada-disk/b/train"]
    rows = [{"params": {"data": path}, "metrics": {"loss": 1.0}} for path in data]
    reason = f'exit code 1: File "{yard.project}/train.py", see {yard.folder}/trials/t2 and /users/ada'
    search(
        yard.folder,
        [*rows, {"params": {"data": data[0]}, "state": "failed", "reason": reason}],
        trialCommand="/users/ada/env/bin/python train.py --cache=/scratch/ada/cache",
        trialCodeDirectory=str(yard.project),
        searchSpace={"data": choice(*data)},
    )
    embedded = re.search(r'id="replies">(.*?)</script>', report.render([yard.folder]))[1]
    text = json.dumps(json.loads(embedded), ensure_ascii=False)
    assert "ada" not in text and yard.root.name not in text
    for kept in ("~/env/bin/python", "--cache=…/cache", "<code>/train.py", "<experiment>/trials/t2", "…/b/train"):
        assert kept in text


@pytest.mark.parametrize(
    "text, expected",
    [
        ("PATH=/opt/x/bin:/usr/local/sbin", "PATH=…/bin:…/sbin"),
        ("file:///srv/ada/db, host:/srv/ada/out", "file://…/db, host:…/out"),
        ("-I/home/ada/include /home/adam/x /home/ada.", "-I~/include …/x ~."),
        ("cd '/my\n  code/src'", "cd '<code>/src'"),
        ("https://example.org/a/b s3://bucket/a/b ../a/b ${DATA}/a/b train/loss/mean 2>/dev/null 3 /s", None),
        ("/data/{{x}}/ada/proj cmd>/nfs/ada/log -o/nfs/ada/x //nfs/ada/y", "…/proj cmd>…/log -o…/x /…/y"),
        ("top-k/a/b {{root}}/a/b", None),
        ("echo 1 >/srv/ada/out", "echo 1 >…/out"),
    ],
)
def test_paths_are_shortened_and_other_slashes_stay(text, expected):
    assert report_paths.shortened([text], {"/home/ada": "~", "/my code": "<code>", "/": "root"}) == [expected or text]


def test_a_path_that_was_cut_short_is_left_out():
    texts = ["see /users/ada/…", "see /users/ad…", "see /users/ada/runs/a.log and so on…"]
    assert report_paths.shortened(texts, {"/users/ada/runs": "<home>"}) == [
        "see …",
        "see …",
        "see <home>/a.log and so on…",
    ]
