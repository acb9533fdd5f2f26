"""How a setting's repeats decide its rank, what the tuners learn of it, and which setting is repeated next."""

import statistics
from dataclasses import replace

import pytest

from tests.search.harness import Run, ended, of, pareto_front, ranked, spec_of, unit_cube
from trialyard import Search
from trialyard.analysis.ranking import best_of
from trialyard.search.history import History
from trialyard.search.models.table import Kind, Table
from trialyard.spec.records import Done, State

CRASHED = {"state": State.FAILED, "values": None}
TOO_SLOW = {"state": State.TIMED_OUT, "values": None}
RUNNING = {"state": State.RUNNING, "values": None}
BLAMELESS = [CRASHED | {"lost": True}, CRASHED | {"excluded": True}, {"state": State.CANCELLED, "values": None}]


def trials_of(*settings):
    """Setting n has x0 = n / 100. Each of its repeats is a value, a tuple of them, or a trial's fields."""
    trials = []
    for number, repeats in enumerate(settings):
        for repeat, given in enumerate(repeats):
            fields = given if isinstance(given, dict) else {"values": given if isinstance(given, tuple) else (given,)}
            trials.append(ended(len(trials), {"x0": number / 100}, repeat=repeat, **fields))
    return trials


def order(repeats, *settings, **keys):
    spec = spec_of(unit_cube(1), repeats=repeats, **keys)
    return [round(100 * trial.params["x0"]) for trial in ranked(spec, trials_of(*settings))]


@pytest.mark.parametrize("failure", [CRASHED, TOO_SLOW])
def test_unstable_settings_follow_the_stable_ones_by_how_often_they_fail(failure):
    settings = [failure] * 3 + [99], [95, failure, 96, failure], [60] * 4, [70, 71, failure, 69], [failure] * 4
    assert order(4, *settings, mode="maximize") == [3, 2, 1, 0]


@pytest.mark.parametrize("mishap", BLAMELESS)
def test_a_lost_excluded_or_cancelled_repeat_is_not_held_against_its_setting(mishap):
    assert order(3, [5, 5, 5], [mishap, 1, mishap]) == [1, 0]


def test_the_best_says_what_its_mean_rests_on():
    trials = trials_of([9] * 6, [CRASHED, 1.0, 2.0, BLAMELESS[0], 4.0, 5.0])
    best = best_of(spec_of(unit_cube(1), repeats=6), reversed(trials))
    assert (best.sequence, best.value, best.sequences) == (7, 3, (6, 7, 8, 9, 10, 11))
    assert (best.repeats.count, best.repeats.failed, best.repeats.pending, best.repeats.planned) == (4, 1, 0, 6)
    assert best.repeats.spread == pytest.approx(statistics.stdev([1, 2, 4, 5]))


def test_the_largest_floats_have_a_finite_mean_and_spread():
    best = best_of(spec_of(unit_cube(1), repeats=3), trials_of([1.7e308, 1.7e308, -1.7e308]))
    assert 0 < best.value < 1e308 and 0 < best.repeats.spread < 1e308


def test_an_unstable_setting_is_not_on_the_front():
    objective = [{"metric": name, "mode": "minimize"} for name in "ab"]
    trials = trials_of([(0, 0), CRASHED], [(1, 5), (1, 5)], [(4, 2), (4, 2)], [(5, 5), (5, 5)])
    assert [t.values for t in pareto_front(spec_of(unit_cube(1), objective=objective, repeats=2), trials)] == [
        (1, 5),
        (4, 2),
    ]


@pytest.mark.parametrize("rest", [[], [RUNNING, RUNNING]])
def test_one_lucky_result_does_not_beat_a_good_complete_setting(rest):
    assert order(3, [7, 8, 9], [3, 4, 5], [6, 6, 6], [1, *rest])[0] == 1


def test_a_poor_setting_does_not_win_by_being_the_only_complete_one():
    assert order(3, [40, 41, 42], [20], [10], [30]) == [2, 1, 3, 0]
    assert order(3, [30], [1, 90, 90], [20], [10]) == [3, 2, 0, 1]  # it led until it was repeated


def test_repeats_that_were_run_count_after_repeats_is_lowered():
    trials = trials_of([1, 9, 11], [5], [6, 6])
    spec = spec_of(unit_cube(1))
    assert [trial.value for trial in ranked(spec, trials)] == [5, 6, 7]
    assert [o.losses for o in History(spec, trials).ranked()] == [(5,), (6,), (7,)]


def test_raised_repeats_go_to_the_leaders_first_and_never_to_an_excluded_setting():
    trials = trials_of([3], [CRASHED], [8], [{"values": (99,), "excluded": True}], [5])
    run = Run(spec_of(unit_cube(1), mode="maximize", repeats=3), trials).go(8, lambda params: 0.0)
    run = Run(run.spec, run.trials).go(14, lambda params: 0.0)
    added = [(round(100 * trial.params["x0"]), trial.repeat) for trial in run.trials[5:]]
    # The second leader did badly in its first repeat, so after the resume another setting is ahead of it.
    assert added[:8] == [(2, 1), (2, 2), (4, 1), (0, 1), (0, 2), (4, 2), (1, 1), (1, 2)]
    assert added[8][1] == 0


@pytest.mark.parametrize("is_warm_start", [False, True])
def test_the_models_take_an_unstable_setting_for_a_failure(is_warm_start):
    trials = trials_of([0.1, CRASHED, CRASHED], [0.5, 0.6, 0.7], [0.2, BLAMELESS[0], BLAMELESS[0]])
    spec = spec_of(unit_cube(1), repeats=3)
    table = Table(History(spec, earlier=trials) if is_warm_start else History(spec, trials))
    table.catch_up()
    assert (table.where(Kind.FAILED).tolist(), table.where(Kind.SCORED).tolist()) == ([0], [1, 2])


def test_stored_warm_start_results_are_not_taken_for_running_trials():
    earlier = [replace(trial, state=State.WAITING) for trial in trials_of([1], [2])]  # they are stored without one
    table = Table(History(spec_of(unit_cube(1)), earlier=earlier))
    table.catch_up()
    assert table.where(Kind.SCORED).tolist() == [0, 1]


def test_an_unstable_setting_does_not_reach_the_target():
    spec = spec_of(unit_cube(1), objective=[{"mode": "minimize", "target": 1}], repeats=2)
    assert Run(spec, trials_of([0, CRASHED])).start()
    assert isinstance(Run(spec, trials_of([0, CRASHED], [1, 1])).source.suggest(), Done)


def test_hyperband_promotes_the_stable_setting():
    run = Run(spec_of({"x": of("choice", 1, 2, 3)}, "Hyperband", {"R": 3, "exec_mode": "serial"}, repeats=2))
    for _ in range(6):
        trial = run.start()
        run.end(trial, None if trial.params["x"] == 1 and trial.repeat else float(trial.params["x"]))
    assert run.start().params == {"x": 2, "TRIAL_BUDGET": 3}


def test_a_search_in_python_names_the_stable_setting():
    search = Search({"lr": of("choice", 1.0, 0.1)}, "GridSearch", mode="maximize", repeats=3)
    for trial in search:
        diverged = trial.params["lr"] == 1 and trial.repeat != 1
        search.tell(trial, float("nan") if diverged else trial.params["lr"] + trial.repeat)
    assert (search.best.params, search.best.repeats.count) == ({"lr": 0.1}, 3)
    assert (search.best.value, search.best.repeats.spread) == pytest.approx((1.1, 1))
