"""What every installed tuner must do. Batch, which takes one kind of space, joins where it can."""

import dataclasses
import json
import random
import statistics

import pytest

from tests.search.harness import Run, anything, distance, ended, of, spec_of, unit_cube
from trialyard.spec import plugins
from trialyard.spec.records import Done, State

# So that short runs get past each tuner's opening phase.
ARGS = {
    "BOHB": {"max_budget": 3, "min_points_in_model": 3},
    "Evolution": {"population_size": 6},
    "GP": {"selection_num_warm_up": 100},
    "Hyperband": {"R": 9},
    "PBT": {"population_size": 4, "fraction": 0.5},
}
ALL = sorted(point.name for point in plugins.installed("tuner").values())
TUNERS = [name for name in ALL if name != "Batch"]
LEARNING = [name for name in TUNERS if name not in ("Random", "GridSearch", "Hyperband")]
UNSCHEDULED = [name for name in TUNERS if not plugins.load("tuner", name).schedules]

EVERY_TYPE = {
    "randint": of("randint", 2, 9),
    "uniform": of("uniform", -1, 1),
    "quniform": of("quniform", 2, 10, 5),
    "loguniform": of("loguniform", 1e-5, 0.1),
    "qloguniform": of("qloguniform", 1, 5000, 1),
    "normal": of("normal", 0, 2),
    "qnormal": of("qnormal", 0, 2, 0.5),
    "lognormal": of("lognormal", 0, 1),
    "qlognormal": of("qlognormal", 0, 1, 1),
    "stepped": of("stepped", 0.2, 0.8, 0.3),
    "fixed": of("uniform", 3, 3),
    "constant": "adam",
    "odd": of("choice", None, True, "a", [1, 2], {"k": 1}),
    "opt": of(
        "choice",
        {"_name": "none"},
        {"_name": "sgd", "m": of("uniform", 0, 1), "decay": of("choice", 0, {"_name": "on", "n": of("randint", 1, 4)})},
    ),
}
SMALL = {  # 3 x (1 + 4) points
    "size": of("choice", 64, 16, 32),
    "opt": of("choice", {"_name": "a"}, {"_name": "b", "n": of("randint", 0, 4)}),
}
LISTED = {"settings": of("choice", *({"lr": n, "k": "a"} for n in range(15)))}


def spec_for(tuner, space, **fields):
    return spec_of(LISTED if tuner == "Batch" else space, tuner, ARGS.get(tuner), **fields)


def distinct(items):
    return len({json.dumps(item, sort_keys=True) for item in items})


def assert_no_repeats(run):
    assert distinct(trial.params for trial in run.trials) == len(run.trials)


@pytest.mark.parametrize("tuner", TUNERS)
def test_values_keep_their_bounds_and_types(tuner):
    run = Run(spec_for(tuner, EVERY_TYPE)).go(22, at_once=3)
    assert len(run.trials) == 22
    assert_no_repeats(run)
    for p in run.settings():
        assert p.keys() == EVERY_TYPE.keys()
        assert all(type(p[name]) is int for name in ("randint", "quniform", "qloguniform", "qlognormal"))
        assert all(type(p[name]) is float for name in ("uniform", "loguniform", "normal", "lognormal"))
        assert 2 <= p["randint"] < 9 and -1 <= p["uniform"] <= 1 and 1e-5 <= p["loguniform"] <= 0.1
        assert p["quniform"] in (2, 5, 10) and p["stepped"] in (0.2, 0.5, 0.8) and p["qnormal"] % 0.5 == 0
        assert p["lognormal"] > 0 and p["qlognormal"] >= 0 and 1 <= p["qloguniform"] <= 5000
        assert (p["fixed"], p["constant"]) == (3, "adam") and p["odd"] in EVERY_TYPE["odd"]["_value"]
        assert p["opt"].keys() == ({"_name"} if p["opt"]["_name"] == "none" else {"_name", "m", "decay"})


@pytest.mark.parametrize("tuner", TUNERS)
def test_the_seed_decides_the_run(tuner):
    first, again, other = (Run(spec_for(tuner, unit_cube(2), seed=seed)).go(14).settings() for seed in (1, 1, 2))
    assert first == again
    assert (first == other) == (tuner == "GridSearch")


@pytest.mark.parametrize("tuner", [name for name in ALL if name != "PBT"])  # its members train on for ever
@pytest.mark.parametrize("at_once", [1, 20])
def test_a_small_space_is_used_up_without_repeats_across_a_rebuild(tuner, at_once):
    run = Run(spec_for(tuner, SMALL)).go(7, at_once=at_once)
    run.start()
    run = Run(run.spec, run.trials).go(100, at_once=at_once)
    assert run.answer == Done("every point of the search space has been tried")
    assert distinct(run.settings()) == 15
    assert_no_repeats(run)


@pytest.mark.parametrize("tuner", ALL)
@pytest.mark.parametrize("space", [SMALL, EVERY_TYPE], ids=["small", "every-type"])
def test_it_is_rebuilt_from_any_history(tuner, space):
    rng = random.Random(0)
    run = Run(spec_for(tuner, space)).go(12)
    extremes = [0.0, 0.0, 1e308, -1e308, 5e-324]
    for trial in run.trials[:11]:
        state = rng.choice(list(State))
        ranks = state in (State.SUCCEEDED, State.EARLY_STOPPED, State.TIMED_OUT)
        values = (rng.choice(extremes),) if ranks else None
        run.change(trial, state=state, values=values, excluded=rng.random() < 0.2)
    by_hand = [ended(12, {"foreign": 1}, 0.5), ended(13, run.settings()[0], 0.1)]
    rebuilt = Run(run.spec, run.trials + by_hand).go(20, at_once=2)
    new = rebuilt.trials[14:]
    assert new
    assert distinct(trial.params for trial in run.trials + new) == 12 + len(new)
    assert all(run.spec.space.point(params) is not None for params in rebuilt.settings()[14:])


@pytest.mark.parametrize("tuner", TUNERS)
@pytest.mark.parametrize("result", [None, 1.0], ids=["all-fail", "all-equal"])
def test_results_that_say_nothing_do_not_stall_it(tuner, result):
    run = Run(spec_for(tuner, unit_cube(2))).go(16, lambda params: result)
    assert len(run.trials) == 16
    assert_no_repeats(run)


@pytest.mark.parametrize("tuner", TUNERS)
def test_a_changed_space_keeps_what_fits(tuner):
    run = Run(spec_for(tuner, unit_cube(2))).go(14)
    run.start()  # its result comes after the change
    narrower = {"x0": of("uniform", 0.3, 2), "x1": of("uniform", 0, 1)}
    run = Run(spec_for(tuner, narrower), run.trials).go(22)
    assert all(0.3 <= params["x0"] <= 2 for params in run.settings()[15:])
    run = Run(spec_for(tuner, {"other": of("randint", 0, 100)}), run.trials).go(26)
    assert [params.keys() for params in run.settings()[22:]] == [{"other"}] * 4


@pytest.mark.parametrize("tuner", TUNERS)
def test_constraints_and_starting_points_are_obeyed(tuner):
    starts = [{"x0": 0.1, "x1": 0.2}, {"x0": 0.25}]
    spec = spec_for(tuner, unit_cube(2), constraints=["x0 + x1 <= 0.8"], startingPoints=starts)
    settings = Run(spec).go(20, distance).settings()
    assert settings[:2] == [starts[0], {"x0": 0.25, "x1": 0.5}]
    assert len(settings) == 20 and all(p["x0"] + p["x1"] <= 0.8 + 1e-12 for p in settings)


@pytest.mark.parametrize("tuner", TUNERS)
def test_maximizing_mirrors_minimizing(tuner):
    down = Run(spec_for(tuner, unit_cube(2))).go(16, distance)
    up = Run(spec_for(tuner, unit_cube(2), mode="maximize")).go(16, lambda params: -distance(params))
    assert down.settings() == up.settings()


@pytest.mark.parametrize("tuner", LEARNING)
def test_later_trials_are_better_than_random_ones(tuner):
    run = Run(spec_for(tuner, unit_cube(3))).go(50, distance)
    by_chance = Run(spec_of(unit_cube(3))).go(200, distance)
    late, typical = (statistics.median(t.value for t in trials) for trials in (run.trials[30:], by_chance.trials))
    assert late < 0.7 * typical


@pytest.mark.parametrize("tuner", UNSCHEDULED)
def test_several_objectives_with_a_metric_constraint(tuner):
    objectives = [{"metric": "a", "mode": "minimize"}, {"metric": "b", "mode": "maximize"}]
    run = Run(spec_for(tuner, unit_cube(2), objective=objectives, metricConstraints=["a > 0.2"]))
    for _ in range(14):
        trial = run.start()
        a, b = trial.params["x0"], anything(trial.params)
        run.change(trial, state=State.SUCCEEDED, values=(a, b), metrics={"a": a, "b": b})
    assert_no_repeats(run)


@pytest.mark.parametrize("tuner", [name for name in ALL if name != "PBT"])
def test_repeats_follow_each_other_across_a_rebuild(tuner):
    run = Run(spec_for(tuner, SMALL, repeats=3)).go(4, at_once=2)
    run = Run(run.spec, run.trials).go(12, at_once=2)
    assert [trial.repeat for trial in run.trials] == [0, 1, 2] * 4
    assert [distinct(t.params for t in run.trials[i : i + 3]) for i in (0, 3, 6, 9)] == [1] * 4
    assert distinct(trial.params for trial in run.trials) == 4


@pytest.mark.parametrize("tuner", UNSCHEDULED)
def test_a_warm_start_is_not_run_again(tuner):
    earlier = Run(spec_of(SMALL)).go(12).trials
    earlier[0] = dataclasses.replace(earlier[0], state=State.FAILED, values=None)
    run = Run(spec_for(tuner, SMALL), earlier=earlier).go(100)
    assert len(run.trials) == 4
    assert distinct(trial.params for trial in earlier + run.trials) == 15


@pytest.mark.parametrize("tuner", UNSCHEDULED)
def test_a_space_with_nothing_to_tune_runs_once(tuner):
    assert Run(spec_for(tuner, {"lr": 0.1})).go(5).settings() == [{"lr": 0.1}]
