"""A store of format 1 reads the same before and after its upgrade, and only a change upgrades it."""

import contextlib
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from trialyard.errors import TrialyardError
from trialyard.spec.records import Cause, State
from trialyard.store import database, writer
from trialyard.store.reader import Reader
from trialyard.store.writer import Writer

CAUSES = {
    "good": None,
    "broken": None,
    "dependent": Cause.DEPENDENCY_FAILED,
    "unfit": Cause.CANNOT_RUN,
    "big": Cause.NO_CAPACITY,
    "own-missed": None,
    "own-needs": None,
    "own-cannot": None,
    "silent": Cause.NO_VALUE,
}


def opened(folder):
    return contextlib.closing(sqlite3.connect(folder / database.FILE, isolation_level=None))


def ask(folder, query):
    with opened(folder) as db:
        return db.execute(query).fetchall()


def everything(folder):
    with Reader(folder) as store:
        return store.trials(), store.attempts_at("local"), store.counts(), store.leases(released=True)


def upgrade(folder):
    with Writer(folder) as store:
        store.set_facts(revision=1)
        store.commit()


@pytest.fixture
def old(tmp_path):
    with opened(tmp_path) as db:
        db.execute("PRAGMA synchronous = OFF")
        db.executescript(Path(__file__).with_name("format-1-suite.sql").read_text())
    return tmp_path


def test_causes_and_code_versions_are_the_same_before_and_after_the_upgrade(old):
    ask(old, """UPDATE attempts SET progress = '{"notes": ["a"], "code": ["12ab", null]}' WHERE trial = 1""")
    trials, attempts, counts, _ = before = everything(old)
    assert {trial.tag["run"]: trial.cause for trial in trials} == CAUSES
    assert [(one.code, one.progress) for one in attempts[:2]] == [(None, {}), (("12ab", None), {"notes": ["a"]})]
    assert counts == {State.SUCCEEDED: 2, State.FAILED: 2, State.SKIPPED: 6}
    upgrade(old)
    assert ask(old, "PRAGMA user_version") == [(database.FORMAT,)]
    assert everything(old) == before


def test_it_is_reported_on_without_the_plug_in_that_ran_it(old, yard):
    yard.cli("report", old, "-o", "report.html")
    assert "The quota is used up" in (yard.project / "report.html").read_text()


def test_a_dependency_that_failed_in_another_experiment_is_no_skip_of_the_users(old):
    reason = "needs broken, which timed out in nightly-20310505"
    ask(old, f"UPDATE facts SET value = replace(value, 'needs fp8, which was skipped', '{reason}')")
    ask(old, f"UPDATE trials SET reason = '{reason}' WHERE sequence = 7")
    assert everything(old)[0][7].cause is Cause.DEPENDENCY_FAILED


def test_an_upgraded_store_has_the_schema_of_a_new_one(old):
    (new := old / "new").mkdir()
    writer.create(new, {})
    upgrade(old)
    query = """
        SELECT m.type, m.name, c.* FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c ORDER BY m.name, c.cid
    """
    assert ask(old, query) == ask(new, query)


def test_it_stays_as_it_is_until_something_is_changed(old):
    before = ask(old, "SELECT * FROM sqlite_master")
    everything(old)
    with Writer(old) as store:
        assert store.trial("5").cause is Cause.NO_CAPACITY
        store.commit()
    assert (ask(old, "PRAGMA user_version"), ask(old, "SELECT * FROM sqlite_master")) == ([(1,)], before)


def test_a_reader_follows_a_manager_of_format_1_and_outlives_an_upgrade(old):
    with Reader(old) as store:
        with opened(old) as manager:
            manager.execute("UPDATE trials SET state = 'skipped', reason = 'missed: no quota' WHERE sequence = 0")
        assert (store.trial("0").cause, store.counts()[State.SKIPPED]) == (Cause.NO_CAPACITY, 7)
        trials = store.trials()
        upgrade(old)
        assert store.trials() == trials


def test_a_full_disk_leaves_it_in_format_1(old):
    before = everything(old)
    with pytest.raises(TrialyardError, match="is full"), Writer(old) as store:
        store._db.execute("PRAGMA max_page_count = 1")  # SQLite raises this to the file's present size.
        store.set_facts(revision=1)
    assert (ask(old, "PRAGMA user_version"), everything(old)) == ([(1,)], before)
    upgrade(old)
    assert everything(old) == before


def test_a_kill_leaves_it_in_format_1(old):
    before = everything(old)
    program = """
import os, pathlib, sys
from trialyard.store.writer import Writer
store = Writer(pathlib.Path(sys.argv[1]))
store._db.execute("PRAGMA cache_size = 1")  # so that changed pages reach the disk before the commit
store._db.set_trace_callback(lambda statement: "COMMIT" in statement and os.kill(os.getpid(), 9))
store.set_facts(revision=1)
"""
    assert subprocess.run([sys.executable, "-c", program, old]).returncode == -signal.SIGKILL
    assert (everything(old), ask(old, "PRAGMA user_version")) == (before, [(1,)])
    upgrade(old)
    assert everything(old) == before
