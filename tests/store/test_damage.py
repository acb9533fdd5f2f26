"""Stores that must be refused untouched, and the one of format 1 that every release must open."""

import contextlib
import csv
import shutil
import sqlite3
from pathlib import Path

import pytest

from tests.yard import ID
from trialyard.errors import InputError
from trialyard.store import database, soundness
from trialyard.store.lock import Lock
from trialyard.store.reader import Reader

PAGE = 4096
READING = [
    ["status", ID],
    ["trials", ID],
    ["logs", ID, 1],
    ["best", ID],
    ["export", ID],
    ["compare", ID, "other"],
    ["report", ID, "-o", "report.html"],
    ["suite", "summary", ID],
    ["suite", "baseline", ID],
    ["suite", "diagnose", ID],
]
WRITING = [
    ["resume", ID],
    ["retry", ID],
    ["update", ID, "--set", "maxTrialNumber=9"],
    ["add", ID, "{x: 0}"],
    ["cancel", ID, 0],
    ["exclude", ID, 0],
    ["stop", ID],
    ["cleanup", ID],
    ["cleanup"],
    ["delete", ID],
]


def format_1(folder):
    folder.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(folder / database.FILE)) as db:
        db.execute("PRAGMA synchronous = OFF")
        db.executescript(Path(__file__).with_name("format-1.sql").read_text())
    return folder / database.FILE


def sql(statement):
    def spoil(path):
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute(statement)

    return spoil


def edit(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def zeroed(page):
    return edit(lambda data: data[: page * PAGE] + bytes(PAGE) + data[(page + 1) * PAGE :])


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (sql(f"PRAGMA user_version = {database.FORMAT + 1}"), "Upgrade Trialyard"),
        (edit(lambda data: b""), "not a Trialyard store"),
        (edit(lambda data: b"not a database" * 100), "is damaged"),
        (edit(lambda data: data[:5000]), "is damaged"),
        (edit(lambda data: data[:-PAGE]), "is damaged"),
        (edit(lambda data: data[:-1]), "is damaged"),
        (zeroed(6), "is damaged"),
        (sql("UPDATE trials SET params = '{\"x\": ' WHERE sequence = 2"), "unreadable params"),
        (sql("UPDATE facts SET value = 'null' WHERE name = 'spec'"), "fact 'spec'"),
    ],
)
def test_every_command_refuses_it_untouched_and_list_goes_on(yard, spoil, message):
    format_1(yard.home / "other")
    spoil(format_1(yard.folder))
    before = contents(yard.folder)
    for command in READING + WRITING:
        assert message in yard.cli(*command, code=2).err, command
    assert [row["id"] for row in yard.json("list", "--json")] == ["other"]
    assert message in yard.cli("list").err
    assert contents(yard.folder) == before
    yard.cli("delete", ID, "--force")
    assert not yard.folder.exists()


def test_a_page_that_ran_out_of_room_is_no_damage_while_the_log_has_it(tmp_path):
    path = format_1(tmp_path / "live")
    size = path.stat().st_size
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("INSERT INTO facts VALUES ('long', ?)", [f'"{"x" * 3 * PAGE}"'])
        left = shutil.copytree(path.parent, tmp_path / "left")
    (left / database.FILE).write_bytes(path.read_bytes()[: size + 100])
    with Reader(left) as store:
        assert store.fact("long") == "x" * 3 * PAGE


def test_any_zeroed_page_or_unreadable_row_is_found(tmp_path):
    sound = format_1(tmp_path / "sound")
    rows = [
        "UPDATE trials SET metrics = '[]'",
        "UPDATE trials SET objectives = '[3.0'",
        "UPDATE trials SET tag = x'ff00'",
        "UPDATE trials SET state = 'succeded'",
        "UPDATE attempts SET progress = ''",
        "UPDATE leases SET request = '{'",
        "UPDATE leases SET state = ''",
        "UPDATE facts SET value = 'x' WHERE name = 'ended'",
        "DROP TABLE measurements",
    ]
    for number, spoil in enumerate([*map(zeroed, range(sound.stat().st_size // PAGE)), *map(sql, rows)]):
        folder = shutil.copytree(sound.parent, tmp_path / str(number))
        spoil(folder / database.FILE)
        with pytest.raises(InputError, match="is damaged"):
            Reader(folder)


def test_in_a_large_store_a_reader_names_the_damage_that_it_meets(yard, monkeypatch):
    monkeypatch.setattr(soundness, "WHOLE_BYTES", 0)
    sql("UPDATE trials SET params = '{'")(format_1(yard.folder))
    assert "unreadable params" in yard.cli("export", ID, code=2).err


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_a_large_store_that_was_replaced_by_a_bad_copy_is_not_written_to(yard, monkeypatch, is_upgraded):
    monkeypatch.setattr(soundness, "WHOLE_BYTES", 0)
    path = format_1(yard.folder)
    if is_upgraded:
        yard.cli("exclude", ID, 1)
    copy = Path(shutil.copy2(path, yard.root / "copy"))
    sql("UPDATE trials SET params = '{' WHERE sequence = 2")(copy)
    copy.rename(path)
    before = contents(yard.folder)
    for command in (["resume", ID], ["add", ID, "{x: 0}"], ["exclude", ID, 0], ["stop", ID]):
        assert "unreadable params" in yard.cli(*command, code=2).err, command
    assert contents(yard.folder) == before


def test_a_large_store_is_checked_whole_only_after_a_writer_that_did_not_end_cleanly(yard, monkeypatch):
    monkeypatch.setattr(soundness, "WHOLE_BYTES", 0)
    format_1(yard.folder)
    yard.cli("exclude", ID, 1)
    whole_checks = []
    monkeypatch.setattr(soundness, "_flaw_in_rows", whole_checks.append)
    yard.cli("exclude", ID, 0)
    assert not whole_checks
    with pytest.raises(KeyboardInterrupt), Lock(yard.folder):
        raise KeyboardInterrupt
    yard.cli("exclude", ID, 2)
    assert len(whole_checks) == 1


def test_a_killed_managers_log_is_not_folded_into_a_damaged_store(yard):
    path = format_1(yard.root / "live")
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; UPDATE facts SET value = '\"running\"' WHERE name = 'state'")
        shutil.copytree(path.parent, yard.folder)
    zeroed(6)(yard.folder / database.FILE)
    index = Path(f"{database.FILE}-shm")  # holds no data: whoever opens the store first builds it anew
    before = contents(yard.folder) | {index: None}
    for command in ("status", "resume", "stop"):
        assert "is damaged" in yard.cli(command, ID, code=2).err
    assert contents(yard.folder) | {index: None} == before


def test_every_command_reads_format_1_and_leaves_it_as_it_is(yard):
    for folder in (yard.folder, yard.home / "other"):
        format_1(folder)
    log = yard.folder / "trials/onov7/attempt-1/log"
    log.parent.mkdir(parents=True)
    log.write_text("its last words\n")
    before = contents(yard.folder)
    status = yard.json("status", ID, "--json")
    assert (status["state"], status["counts"]) == ("done", {"succeeded": 2, "failed": 1})
    assert [row["trials"] for row in yard.json("list", "--json")] == [3, 3]
    assert yard.json("best", ID, "--json")["params"] == {"x": 1}
    assert "exit code 3" in yard.cli("trials", ID).out
    assert yard.cli("logs", ID, 1).out == "its last words\n"
    table = csv.DictReader(yard.cli("export", ID, "--format", "csv").out.splitlines())
    assert [(row["params.x"], row["metrics.odd"]) for row in table] == [("3", "NaN"), ("2", ""), ("1", "NaN")]
    assert "other" in yard.cli("compare", ID, "other").out
    yard.cli("report", ID, "-o", "report.html")
    assert "q18x0" in (yard.project / "report.html").read_text()
    assert "loss" in yard.cli("suite", "summary", ID).out
    assert contents(yard.folder) == before
