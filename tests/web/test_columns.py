"""The dashboard ranks and thins with arrays. It has to agree with what the command line works out from the trials."""

import math
import random

import numpy as np
import pytest

from tests.search.harness import pareto_front, ranked
from tests.web.searches import START, losses, search
from trialyard.analysis import thinning
from trialyard.analysis.columns import Columns
from trialyard.analysis.readings import readings_of
from trialyard.store import scanner
from trialyard.store.scanner import Scanner
from trialyard.store.specs import spec_of
from trialyard.store.writer import Writer


@pytest.fixture(autouse=True)
def small_spans(monkeypatch):
    monkeypatch.setattr(scanner, "SPAN", 7)


@pytest.mark.parametrize("constraints", [[], ["a + x < 6", "b != 2"]])
@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("names", ["a", "ab", "abc"])
def test_ranking_and_front_are_those_of_the_command_line(tmp_path, names, repeats, constraints):
    dice, rows = random.Random(f"{names}{repeats}"), []
    for _ in range(40):
        params = {"x": dice.randint(1, 5)}  # settings come again, and results tie
        for repeat in range(repeats):
            state = dice.choice(["succeeded"] * 8 + ["failed", "running"])
            metrics = {name: dice.choice([0.0, 1.0, 2.0, 3.0, 4.0] * 5 + [math.nan]) for name in "abc"}
            excluded = dice.random() < 0.1
            rows.append({"params": params, "repeat": repeat, "state": state, "metrics": metrics, "excluded": excluded})
    objective = [{"metric": name, "mode": "maximize" if name == "b" else "minimize"} for name in names]
    folder = search(tmp_path / "e", rows[:-1], objective=objective, repeats=repeats, metricConstraints=constraints)
    with Scanner(folder) as store:
        spec, trials = spec_of(store), store.trials()
        columns = Columns(store, spec)
        assert columns.counts() == store.counts()
    expected = ranked(spec, trials)
    assert len(expected) > 5
    assert columns.sequence[columns.ranked].tolist() == [trial.sequence for trial in expected]
    assert list(zip(*(means[columns.ranked] for means in columns.means), strict=True)) == [
        trial.values for trial in expected
    ]
    assert columns.sequence[columns.front].tolist() == [trial.sequence for trial in pareto_front(spec, trials)]


def test_elapsed_time_leaves_out_the_hours_in_which_nothing_ran(tmp_path):
    spans = [(0, 10), (2, 4), (8, 12), (3600, 3605)]
    rows = [{"started": START + a, "ended": START + b} | losses(1)[0] for a, b in spans]
    with Scanner(search(tmp_path / "e", rows)) as store:
        columns = Columns(store, spec_of(store))
    assert columns.elapsed(columns.ended).tolist() == [10, 4, 12, 17]


def test_curves_are_those_of_the_export(tmp_path):
    dice, folder = random.Random(0), search(tmp_path / "e", losses(1))
    with Writer(folder) as store:
        trial = store.trial("0")
        for _ in range(300):
            value = dice.choice([dice.randint(0, 999) / 8, math.inf, -math.inf, math.nan])
            node, rank, step = dice.randrange(2), dice.randrange(3), dice.randrange(40) / 2
            store.add_measurements(trial, node, rank, step, {dice.choice("ab"): value, "note": "text"}, 0)
        store.commit()
    with Scanner(folder) as store:
        curves, rows = thinning.curves_of(store, trial), readings_of(store, trial).intermediate()
    assert sorted(curves) == ["a", "b"]
    for name, curve in curves.items():
        np.testing.assert_array_equal(np.array(curve).T, [(row["step"], row[name]) for row in rows if name in row])


def test_a_thinned_curve_keeps_its_ends_its_spikes_and_its_gaps():
    values = np.linspace(1, 2, 100_000)
    values[[31_337, 50_001, 77_777]] = 99, -99, math.nan
    thinned = thinning.Curve(np.arange(100_000.0), values).thinned(100)
    assert len(thinned.steps) <= 100
    assert {0, 31_337, 50_001, 77_777, 99_999} <= set(thinned.steps)


def test_a_sample_shows_all_of_a_grid_and_changes_little_as_trials_come():
    before, after = (thinning.sample(np.arange(count), 1000) for count in (64_000, 64_100))
    assert np.bincount(before % 64).min() > 10
    assert len(set(after) - set(before)) <= 3
