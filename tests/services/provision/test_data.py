"""Which files `data` names, how they get into a cache, and how they come out of it."""

import json
import os
import tracemalloc
from types import SimpleNamespace

import pytest

from trialyard.errors import InputError
from trialyard.runner import layout
from trialyard.runner.code import written
from trialyard.runner.provision import cache as caches
from trialyard.runner.provision import file_sets, transfer
from trialyard.runner.provision.cache import Cache
from trialyard.services.base import ServiceError
from trialyard.services.provision import hashes, provisions
from trialyard.services.provision.data import Data
from trialyard.services.snapshot import Snapshot
from trialyard.spec.sections import LocalSection

LONG_AGO = (1, 1)


@pytest.fixture
def code(tmp_path):
    (tmp_path / "project/src").mkdir(parents=True)
    return tmp_path / "project/src"


@pytest.fixture
def cache(tmp_path):
    return Cache(str(tmp_path / "worker/experiment"))


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
        os.utime(root / name, LONG_AGO)


def read(code, *paths, secret_files=(), secrets=None):
    context = SimpleNamespace(folder=code.parents[1] / "home/id", notify_once=print)
    return Data(paths, code, context, secret_files, secrets or {})


def deliver(data, cache, folder):
    cache.note_use(data.files.summary)
    transfer.send(data.files.sources(), cache)
    assert file_sets.is_whole(cache, data.files.summary)
    file_sets.place(cache, data.files.summary, str(folder))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_data_with_one_of_the_experiments_secrets_in_it_is_refused(code):
    make(code, {"data/download.sh": b"curl -H 'Token: Zq81xLp0hunter'", "data/a.csv": b"42"})
    secrets = {"Zq81xLp0hunter": "$TOKEN", "42": "$PIN"}
    with pytest.raises(InputError, match=r"data/download.sh has the value of \$TOKEN"):
        read(code, "data", secrets=secrets)
    make(code, {"data/.trialyardignore": b"download.sh"})
    assert read(code, "data", secrets=secrets).files.count == 2


def test_data_arrives_as_it_is_without_what_is_private(code, cache, tmp_path):
    kept = {"data/a b/é\n.csv": b"1", "data/same.csv": b"1", "data/empty": b"", "data/.trialyardignore": b"*.tmp"}
    make(code, kept | {"labels.txt": b"l", ".gitignore": b"data/", ".trialyardignore": b"data/"})
    make(code, dict.fromkeys(["data/x.tmp", "data/kaggle.json", "data/.git/HEAD", "data/services.yml"], b"no"))
    make(tmp_path, {"elsewhere/far.bin": b"far", "project/shared/up.csv": b"up"})
    (code / "data/linked").symlink_to(tmp_path / "elsewhere")
    (code / "data/loop").symlink_to(".")
    (code / "data/nothing").mkdir()
    paths = "./data/", "data/same.csv", "*.txt", "../shared", str(code / "labels.txt")
    data = read(code, *paths, secret_files=[code / "data/services.yml"])
    deliver(data, cache, tmp_path / "copy/src")
    more = {"labels.txt": b"l", "data/linked/far.bin": b"far"}
    assert contents(tmp_path / "copy") == {f"src/{k}": v for k, v in (kept | more).items()} | {"shared/up.csv": b"up"}
    assert (tmp_path / "copy/src/data/nothing").is_dir()
    assert "data/kaggle.json (credentials)" in data.describe()

    snapshot = Snapshot(code, 1, data=data.paths, data_digest="abc")
    assert (snapshot.files, snapshot.cwd, snapshot.root) == (2, f"{snapshot.name}/src", "../..")


def test_a_link_on_the_way_to_data_is_not_sent_with_the_code(code, tmp_path):
    make(tmp_path, {"sets/train/a": b""})
    (code / "sets").symlink_to(tmp_path / "sets")
    with_link, without = (Snapshot(code, 1, data=data).name for data in ([], read(code, "sets/train").paths))
    (code / "sets").unlink()
    assert with_link != without == Snapshot(code, 1).name


@pytest.mark.parametrize(
    ("path", "said"),
    [("absent", "there is no absent in"), (".", "holds the code"), ("..", "holds the code"), ("/etc", "ln -s /etc")],
)
def test_a_path_that_cannot_be_sent_is_refused(code, path, said):
    with pytest.raises(InputError, match=said):
        read(code, path)


def test_only_changed_files_are_read_and_sent_again(code, cache, tmp_path, sent, monkeypatch):
    make(code, {f"data/{number}": os.urandom(5000) for number in range(5)})
    deliver(read(code, "data"), cache, tmp_path / "first")
    hashed = []
    monkeypatch.setattr(hashes, "digest_of", lambda path: hashed.append(path) or caches.digest_of(path))
    sent.clear()
    (code / "data/new").write_bytes(os.urandom(5000))
    os.utime(code / "data/new", LONG_AGO)
    (code / "data/new").replace(code / "data/3")  # It has the size and the time of the old one.
    data = read(code, "data")
    deliver(data, cache, tmp_path / "second")
    assert hashed == [str(code / "data/3")]
    assert sum(sent) == 5000 + data.files.summary["size"]
    assert contents(tmp_path / "second") == contents(code)


def test_a_cut_transfer_goes_on_inside_a_file_and_memory_stays_flat(code, cache, tmp_path, sent):
    make(code, {"data/big": os.urandom(1 << 20) * 40})
    data = read(code, "data")

    def cut():
        if len(sent) == 6:
            raise ConnectionError

    with pytest.raises(ConnectionError):
        transfer.send(data.files.sources(), cache, cut)
    assert not file_sets.is_whole(cache, data.files.summary)
    before = sum(sent[:-1])
    sent.clear()
    tracemalloc.start()
    deliver(data, cache, tmp_path / "copy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert before + sum(sent) == (40 << 20) + data.files.summary["size"]
    assert peak < 4 * transfer.MOST_BYTES
    assert contents(tmp_path / "copy") == contents(code)


def test_a_file_that_changes_during_a_run_is_not_sent_as_the_old_one(code, cache):
    make(code, {"data/touched": b"same", "data/z": b"old"})
    data = read(code, "data")
    (code / "data/touched").touch()
    (code / "data/z").write_bytes(b"new")
    with pytest.raises(ServiceError, match="data/z has changed since the run began") as caught:
        transfer.send(data.files.sources(), cache)
    assert caught.value.permanent


def test_large_data_is_linked_and_a_write_through_a_link_does_not_reach_the_next_experiment(
    code, cache, tmp_path, monkeypatch
):
    monkeypatch.setattr(file_sets, "COPY_BYTES", 0)
    make(code, {"data/data.mdb": b"x" * file_sets.SMALL_BYTES, "data/lock.mdb": b"x"})
    data = read(code, "data")
    deliver(data, cache, tmp_path / "first")
    large, small = (tmp_path / "first/data" / name for name in ("data.mdb", "lock.mdb"))
    assert [(path.stat().st_nlink, bool(path.stat().st_mode & 0o200)) for path in (large, small)] == [(2, 0), (1, 1)]
    large.chmod(0o644)
    large.write_bytes(b"y" * file_sets.SMALL_BYTES)
    assert not file_sets.is_whole(cache, data.files.summary)
    deliver(data, cache, tmp_path / "second")
    assert contents(tmp_path / "second") == contents(code)


def test_pruning_keeps_what_a_recent_set_shares_with_an_old_one(code, cache, tmp_path):
    make(code, {"old/only": b"only", "old/shared": b"shared", "new/shared": b"shared"})
    old, new = read(code, "old"), read(code, "new")
    deliver(old, cache, tmp_path / "copy")
    deliver(new, cache, tmp_path / "copy")
    os.utime(cache.note_use(old.files.summary), LONG_AGO)
    cache.prune()
    assert file_sets.is_whole(cache, new.files.summary)
    assert len(contents(tmp_path / "worker")) == 3  # The shared file, the new list, and the note of its use.


def test_a_cache_is_private_and_one_that_is_not_the_users_own_is_refused(tmp_path):
    place = tmp_path / f"cache-{os.getuid()}"
    place.mkdir(mode=0o755)
    Cache(str(tmp_path / "experiment"))
    assert place.stat().st_mode & 0o777 == 0o700
    place.rename(tmp_path / "other")
    place.symlink_to("other")
    with pytest.raises(PermissionError, match="is not this user's own folder"):
        Cache(str(tmp_path / "experiment"))


def test_a_model_is_found_beside_more_data_than_would_be_listed(code, monkeypatch):
    monkeypatch.setattr(written, "MAX_ENTRIES", 10)
    monkeypatch.setattr(provisions, "DATA_ENTRIES", 10)
    make(code, {f"data/{number}": b"" for number in range(20)} | {"small/a": b""})
    context = SimpleNamespace(folder=code.parents[1] / "home/id", notify=print, notify_once=print)
    section = LocalSection(trial_code_directory=str(code), data=["data", "small"])
    files = written.WrittenFiles(str(code.parent), "lease", 100)
    files.watch(code.name, provisions.Provisions(section, context).settings["provision"]["crowded"])
    make(code, {"runs/1/checkpoints/model.pt": b"", "small/features": b""})
    assert files.update()
    listed = json.loads((code.parent / layout.written_index("lease")).read_text())
    assert listed["files"].keys() == {"runs/1/checkpoints/model.pt", "small/features"}
