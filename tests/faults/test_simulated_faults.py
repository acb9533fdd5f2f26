"""Random faults on the simulated clock. benchmarks/faults.py runs thousands of them."""

import contextlib
import sqlite3

import pytest

from tests.simulation.storm import SimulatedStorm
from trialyard.store import database


@pytest.mark.parametrize("seed", [0, 1, 14])
def test_random_faults_cost_no_result(tmp_path, seed):
    storm = SimulatedStorm(tmp_path, seed)
    storm.run_faults(20)
    assert storm.counts.total() == 20
    assert storm.problems() == []


@pytest.mark.parametrize(
    ("kind", "statement"),
    [
        ("lost", "DELETE FROM measurements WHERE step = 1"),
        ("lost", "DELETE FROM trials WHERE sequence = 0"),
        ("doubled", "INSERT INTO measurements SELECT * FROM measurements WHERE step = 1"),
        ("mispaired", "UPDATE trials SET params = json_object('x', 2)"),
        ("mispaired", "UPDATE trials SET objectives = '[0.5]'"),
        ("orphan", "UPDATE leases SET state = 'active'"),
    ],
)
def test_the_check_would_notice(tmp_path, kind, statement):
    storm = SimulatedStorm(tmp_path, 0)
    storm.run_faults(0)
    with contextlib.closing(sqlite3.connect(storm.folder / database.FILE)) as db, db:
        db.execute(statement)
    assert {problem.partition(":")[0] for problem in storm.problems()} == {kind}
