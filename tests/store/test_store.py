import contextlib
import shutil
import sqlite3
from pathlib import Path

from tests.yard import ID
from trialyard.store import database


def test_a_finished_experiment_is_one_file_that_opens_anywhere(yard, monkeypatch):
    yard.write(["print:hello save", ""], maxTrialNumber=1)
    yard.run()
    before = yard.trials()
    assert [path.name for path in yard.folder.glob("experiment.*")] == [database.FILE]
    moved = shutil.move(yard.folder, yard.root / "elsewhere")
    code = shutil.move(yard.project, yard.root / "code")
    yard.project.mkdir()
    yard.project.rmdir()
    yard.project = yard.root
    monkeypatch.setenv("TRIALYARD_HOME", str(yard.root / "another home"))
    assert yard.json("export", moved) == before
    assert yard.cli("logs", moved, 0).out == "hello\n"
    assert "trialCodeDirectory" in yard.cli("resume", moved, code=2).err
    yard.cli("resume", moved, "--set", f"trialCodeDirectory={code}", "--set", "maxTrialNumber=2")
    assert [trial["value"] for trial in yard.json("export", moved)] == [1, 2]


def test_a_reader_that_holds_its_transaction_does_not_disturb_the_run(yard):
    yard.write(["wait", "", ""])
    run = yard.start()
    yard.wait_starts(1)
    with contextlib.closing(sqlite3.connect(yard.folder / database.FILE, isolation_level=None)) as viewer:
        viewer.execute("BEGIN")
        assert viewer.execute("SELECT count(*) FROM trials").fetchone() == (1,)
        yard.open()
        run.finish()
    assert yard.states() == ["succeeded"] * 3


def test_a_network_file_system_gets_a_journal_that_needs_no_shared_memory(yard, monkeypatch):
    monkeypatch.setattr(database, "is_local", lambda folder: False)
    yard.write(trialCommand='ls "$TRIALYARD_OUTPUT_DIR/../../.."; python actor.py', maxTrialNumber=3)
    yard.run()
    assert yard.states() == ["succeeded"] * 3
    files = yard.cli("logs", ID, 0).out.split()
    assert database.FILE in files
    assert f"{database.FILE}-shm" not in files


def test_a_working_directory_holds_the_experiment_and_its_id_still_finds_it(yard):
    yard.write([""], experimentWorkingDirectory="out put")
    yard.run()
    assert yard.json("status", ID[:2], "--json")["folder"] == str(yard.project / "out put" / ID)
    yard.cli("delete", ID)
    assert list(yard.home.glob("[!.]*")) == list((yard.project / "out put").iterdir()) == []


def test_an_id_never_takes_over_a_folder_of_the_users(yard):
    yard.file(f"{ID}/data.txt", "precious")
    yard.write([""], experimentWorkingDirectory=".")
    assert "is not an experiment" in yard.run(code=2).err
    assert "cannot be an id" in yard.cli("run", "exp.yml", "--id", "../up", code=2).err
    assert "no experiment" in yard.cli("delete", yard.project / ID, code=2).err


def test_an_experiment_of_format_1_opens_and_goes_on(yard):
    yard.folder.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(yard.folder / database.FILE)) as db:
        db.executescript(Path(__file__).with_name("format-1.sql").read_text())
    first, second, third = yard.trials()
    assert (first["value"], first["metrics"]) == (3, {"loss": 3, "odd": "NaN", "note": "text"})
    assert (second["reason"], third["intermediate"]) == ("exit code 3", [{"step": 0, "loss": 9}])
    yard.cli("resume", ID, "--set", "trialCodeDirectory=.", "--set", "maxTrialNumber=4")
    assert [trial["value"] for trial in yard.trials()] == [3, None, 1, 0]
