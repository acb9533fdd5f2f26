"""Forecast on the shapes that real curves have."""

import itertools
import math

import pytest

from tests.search.harness import distance, unit_cube
from tests.search.test_stoppers import Training, falling
from trialyard import Search


def after(*curves, args=None):
    run = Training("Forecast", args)
    for curve in curves:
        run.train(curve, stoppable=False)
    return run


def test_a_slower_trial_that_is_catching_up_finishes():
    assert after(falling(0.3, speed=0.8)).train(falling(0.1, speed=0.12)) is None


def test_a_trial_that_has_levelled_off_behind_is_stopped():
    assert after(falling(0.3, speed=0.8)).train(falling(0.4, speed=1.5)) <= 8


def test_a_shared_warm_up_decides_nothing_even_where_it_is_slightly_worse():
    run = after([1.0] * 10 + falling(0.3))
    assert run.train([1.02] * 10 + falling(0.2)) is None
    assert 10 < run.train([1.02] * 10 + falling(0.9)) < 20


def test_a_late_drop_in_the_best_curve_is_expected_of_the_others():
    run = after([*falling(0.5), *[0.3] * 10])
    assert run.train([*falling(0.51), *[0.2] * 10]) is None


def test_noise_is_allowed_for():
    best, behind = falling(0.3, speed=1), falling(0.34, speed=1)
    assert after(best).train(behind)
    assert after(best).train([loss + 0.1 * (step % 2) for step, loss in enumerate(behind)]) is None


@pytest.mark.parametrize("bad", [math.nan, 50])
@pytest.mark.parametrize("step", [0, 1, 2, 9])
def test_one_bad_report_does_not_end_a_leading_trial(step, bad):
    curve = falling(0.2)
    curve[step] = bad
    assert after(falling(0.3)).train(curve) is None


def test_divergence_does_not_pass_for_noise():
    assert after(falling(0.3)).train([2.0**step for step in range(20)]) <= 3


def test_a_trial_longer_than_any_before_is_not_judged_by_their_length():
    run = after(falling(0.3, speed=1)[:6], falling(0.4, speed=1)[:8])
    assert run.train([0.6 * step**-0.4 for step in range(1, 41)]) is None


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e6, 0), (100, -100)])
def test_units_make_no_difference(factor, offset):
    curves = [falling(0.3), falling(0.45, speed=0.3), falling(0.7), falling(0.2, speed=0.2)]
    plain, scaled = after(), after()
    stops = [plain.train(curve) for curve in curves]
    assert stops == [scaled.train([factor * loss + offset for loss in curve]) for curve in curves]
    assert stops[1] and stops[2]


def test_the_arguments_move_the_stop():
    def stop(**args):
        return after(falling(0.3), falling(0.5), args=args).train(falling(0.4))

    assert stop(caution=0) < stop() < stop(caution=6)
    assert stop(min_gain=2) < stop()
    assert stop(start_step=15) == 15


def test_auto_moves_on_from_settings_that_only_tie_with_the_best():
    """A tie is never stopped, so each near copy of the best costs a whole trial."""
    ties = 0
    for seed in range(3):
        search = Search(unit_cube(4), mode="minimize", seed=seed, assessor="Forecast")
        for trial in itertools.islice(search, 24):
            for loss in falling(0.2 if distance(trial.params, tip=0.5) < 0.3 else 0.9):
                if search.report(trial, loss):
                    break
            search.tell(trial, loss)
        ties += sum(trial.value == search.best.value for trial in search.trials) - 1
    assert ties <= 18
