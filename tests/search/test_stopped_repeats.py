"""With repeats, a stopper stops settings, and an early value is not averaged with final ones."""

import pytest

from tests.search.harness import of, spec_of, unit_cube
from tests.search.test_guard import ruthless  # noqa: F401
from tests.search.test_repeats import CRASHED, order, trials_of
from tests.search.test_stoppers import STOPPERS
from trialyard import Search
from trialyard.analysis import means
from trialyard.analysis.ranking import best_of, ranking_of
from trialyard.search.history import History
from trialyard.spec.records import State


def stopped(value, **fields):
    return {"state": State.EARLY_STOPPED, "values": (value,), **fields}


@pytest.mark.parametrize("stopper", STOPPERS)
@pytest.mark.parametrize("at_once", [1, 6])
def test_the_best_setting_wins_although_each_repeat_trails_the_one_before(stopper, at_once):
    search = Search({"x": of("choice", 0.2, 0.5)}, "GridSearch", "minimize", repeats=6, assessor=stopper)
    for _ in range(12 // at_once):
        running = [search.ask() for _ in range(at_once)]
        for epoch in range(1, 21):
            for trial in list(running):
                loss = trial.params["x"] + 0.002 * trial.repeat + 3 / epoch
                if search.report(trial, loss) or epoch == 20:
                    search.tell(trial, loss)
                    running.remove(trial)
    assert (search.best.params, search.best.repeats.count) == ({"x": 0.2}, 6)
    assert search.best.value == pytest.approx(0.355)


def test_once_a_repeat_has_run_to_its_end_the_others_do(ruthless):  # noqa: F811
    run = ruthless(repeats=3)
    for _ in range(3):
        run.ended([2, 1])
    assert not run.spares(9)
    run.ended([9, 8])
    assert run.spares(20)


def test_no_stopper_ends_a_repeat_for_trailing_its_own_setting(ruthless):  # noqa: F811
    run = ruthless(repeats=2)
    first, second = run.start(), run.start()
    run.report(first, [1])
    assert run.report(second, [5]) is None
    assert not run.spares(6)


def test_only_the_full_runs_are_averaged():
    spec = spec_of(unit_cube(1), repeats=4)
    trials = trials_of([3] * 4, [stopped(90), 1, CRASHED, 2])
    best, ranking = best_of(spec, trials), ranking_of(spec, trials)
    assert means.described(best) == "1.5 ± 0.71 (2 of 4 repeats, 1 failed, 1 stopped early)"
    assert ranking.repeats(ranking.ranked[:1]) == [best.repeats]
    assert best.sequence == ranking.ranked[0] == 5
    setting = History(spec, trials).observations[1]
    assert (setting.losses, setting.failed) == ((1.5,), False)


def test_a_setting_that_was_stopped_as_a_whole_ranks_by_its_early_values():
    assert order(2, [stopped(4), stopped(6)], [6, 6], [4, 4]) == [2, 0, 1]


def test_a_metric_constraint_goes_by_the_full_runs():
    full, early = {"values": (1,), "metrics": {"size": 1}}, stopped(9, metrics={"size": 50})
    assert order(3, [early, full, early], metricConstraints=["size < 5"]) == [0]
