import contextlib
import shutil
import sqlite3
import subprocess
import sys

import pytest

from tests.faults.storm import Storm
from trialyard.store import database

FINAL = "FROM measurements WHERE trial = {trial} AND attempt = {attempt} AND step IS NULL"
STEP = FINAL.replace("IS NULL", "= 0")
PLANTED = [
    ("lost", f"DELETE {FINAL}"),
    ("lost", f"DELETE {STEP}"),
    ("lost", "DELETE FROM trials WHERE sequence = {trial}"),
    ("lost", "UPDATE trials SET state = 'failed' WHERE sequence = {trial}"),
    ("doubled", f"INSERT INTO measurements SELECT * {STEP}"),
    ("mispaired", "UPDATE trials SET params = json_object('x', 2) WHERE sequence = {trial}"),
    ("mispaired", "UPDATE trials SET objectives = '[0.5]' WHERE sequence = {trial}"),
    ("mispaired", f"UPDATE measurements SET value = 0.5 WHERE rowid IN (SELECT rowid {STEP})"),
]


def kinds(storm):
    return {problem.partition(":")[0] for problem in storm.problems()}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_random_faults_cost_no_result_and_the_oracle_would_notice(yard, sshd):
    storm = Storm(yard, sshd(), seed=0)
    storm.run(25)
    assert list(storm.counts.values()) == [5] * 5
    assert storm.problems() == []

    path, last = yard.folder / database.FILE, yard.trials()[-1]
    sound = shutil.copy(path, yard.root)
    for kind, statement in PLANTED:
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            assert db.execute(statement.format(trial=last["sequence"], attempt=last["attempts"])).rowcount == 1
        assert kind in kinds(storm), statement
        shutil.copy(sound, path)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"STAGE": yard.stage}) as cat:
        cat.stdin.write(b"\n")
        cat.stdin.flush()
        cat.stdout.readline()  # it has started
        assert kinds(storm) == {"orphan"}
