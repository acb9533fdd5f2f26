"""Hyperband, BOHB and PBT."""

import itertools

import pytest

from tests.search.harness import Run, distance, of, spec_of, unit_cube
from trialyard.spec.records import Wait


def budgets(run):
    return [(b, len(list(same))) for b, same in itertools.groupby(t.params["TRIAL_BUDGET"] for t in run.trials)]


def test_hyperband_follows_the_published_schedule_and_promotes_the_best():
    run = Run(spec_of(unit_cube(2), "Hyperband", {"R": 9})).go(23, distance)
    assert budgets(run) == [(1, 9), (3, 3), (9, 1), (3, 5), (9, 4), (1, 1)]
    assert all(type(trial.params["TRIAL_BUDGET"]) is int for trial in run.trials)
    settings = run.settings()
    assert settings[9:12] == sorted(settings[:9], key=distance)[:3] and settings[12] == settings[9]


def test_an_opening_budget_keeps_its_fraction_and_a_promoted_one_is_floored():
    run = Run(spec_of(unit_cube(1), "Hyperband", {"R": 10})).go(13)
    assert budgets(run) == [(pytest.approx(10 / 9), 9), (3, 3), (10, 1)]


@pytest.mark.parametrize(("exec_mode", "started"), [("serial", 9), ("parallelism", 12)])
def test_only_serial_brackets_wait(exec_mode, started):
    run = Run(spec_of(unit_cube(1), "Hyperband", {"R": 9, "exec_mode": exec_mode}))
    assert sum(run.start() is not None for _ in range(12)) == started
    assert isinstance(run.answer, Wait) == (exec_mode == "serial")


def test_failed_trials_are_not_promoted():
    results = iter([None] * 8 + [1.0] * 9)
    run = Run(spec_of(unit_cube(1), "Hyperband", {"R": 9})).go(12, lambda params: next(results))
    assert budgets(run) == [(1, 9), (3, 1), (9, 1), (3, 1)]
    assert run.settings()[8] == run.settings()[9] == run.settings()[10]


@pytest.mark.parametrize(
    ("tuner", "args"),
    [("Hyperband", {"R": 9}), ("BOHB", {"max_budget": 9}), ("PBT", {"population_size": 5})],
)
def test_a_rebuild_at_any_moment_changes_nothing(tuner, args):
    spec = spec_of(unit_cube(2), tuner, args)
    whole = Run(spec).go(26, distance)
    for cut in range(1, 26, 3):
        assert Run(spec, whole.trials[:cut]).go(26, distance).trials == whole.trials


def test_pbt_waits_for_a_generation_then_the_worst_copy_the_best():
    args = {"population_size": 5, "resample_probability": 0, "factor": 0.1}
    run = Run(spec_of({"x": of("uniform", 0, 1)}, "PBT", args, startingPoints=[{"x": 0.5}]))
    first = [run.start() for _ in range(5)]
    assert run.start() is None and isinstance(run.answer, Wait)
    for trial, loss in zip(first, [0, 1, None, 2, 3], strict=True):
        run.end(trial, loss)
    second = [run.start().params for _ in range(5)]
    assert all(t.params["load_checkpoint_dir"] == t.params["save_checkpoint_dir"] for t in first)
    assert [p["save_checkpoint_dir"] for p in second] == [f"/checkpoints/{n}/1" for n in range(5)]
    assert [p["load_checkpoint_dir"] for p in second] == [f"/checkpoints/{n}/0" for n in (0, 1, 0, 3, 4)]
    assert abs(second[2]["x"] - 0.5) == pytest.approx(0.1)
    assert all(second[n]["x"] == first[n].params["x"] for n in (0, 1, 3, 4))


def test_pbt_starts_afresh_when_no_member_survives():
    run = Run(spec_of(unit_cube(1), "PBT", {"population_size": 2, "all_checkpoint_dir": "/shared"}))
    last = run.go(4, lambda params: None).trials[-1].params
    assert last["load_checkpoint_dir"] == last["save_checkpoint_dir"] == "/shared/1/1"


def test_pbt_trains_on_in_a_space_smaller_than_its_population():
    run = Run(spec_of({"x": of("choice", 1, 2)}, "PBT")).go(8)
    assert [trial.tag["generation"] for trial in run.trials] == [0, 0, 1, 1, 2, 2, 3, 3]
