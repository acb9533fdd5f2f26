"""No stopper ends a trial that is level with or ahead of the best trial at the same report."""

import dataclasses
import math
import random

import pytest

from tests.search.harness import Run, spec_of, unit_cube
from tests.search.test_stoppers import STOPPERS, Training, falling
from trialyard import Search
from trialyard.search.stoppers.median import Medianstop
from trialyard.spec.records import State

NAN = math.nan


def rows(curve):
    return tuple({"step": step, "default": float(loss)} for step, loss in enumerate(curve))


class Ruthless(Run):
    """A search whose stopper would end every trial, so that only the guard decides."""

    def __init__(self, use="last", trials=(), **fields):
        objective = [{"mode": "minimize", "use": use}]
        super().__init__(spec_of(unit_cube(1), assessor={"name": "Medianstop"}, objective=objective, **fields), trials)

    def ended(self, curve, value=None, **fields):
        trial = self.start()
        result = {"state": State.SUCCEEDED, "values": (curve[-1] if value is None else value,)}
        self.change(trial, intermediate=rows(curve), **result | fields)
        return trial

    def report(self, trial, curve):
        return self.source.should_stop(dataclasses.replace(trial, intermediate=rows(curve)))

    def spares(self, *curve):
        trial = self.start()
        verdict = self.report(trial, curve)
        self.change(trial, state=State.CANCELLED)
        return verdict is None


@pytest.fixture
def ruthless(monkeypatch):
    monkeypatch.setattr(Medianstop, "judge", lambda *_: "it is a trial")
    return Ruthless


@pytest.mark.parametrize(
    ("best", "curve", "spared"),
    [
        ([9, 5, 1], [9], True),
        ([9, 5, 1], [20, 5], True),
        ([9, 5, 1], [9, 4], True),
        ([9, 5, 1], [1, 5.01], False),
        ([9, 5, 1], [9, NAN], False),
        ([NAN, NAN, 1], [NAN, NAN], True),
        ([9, NAN, 1], [9, 100], True),
        ([9, 3], [9, 9, 9, 3], True),
        ([9, 3], [9, 9, 9, 4], False),
        ([9, 1, 4], [9, 3], True),
    ],
)
def test_the_latest_report_is_held_against_the_best_trials(ruthless, best, curve, spared):
    run = ruthless()
    run.ended([50, 50, 50])
    run.ended(best)
    assert run.spares(*curve) is spared


@pytest.mark.parametrize("name", ["defaults", "mine"])
def test_the_defaults_run_to_their_end(ruthless, name):
    run = ruthless(startingPoints=[{"_name": name}])
    first = run.start()
    run.ended([1, 1])
    assert (run.report(first, [9]) is None) is (name == "defaults")
    assert not run.spares(9)


def test_with_use_best_a_lead_outlasts_a_bad_report(ruthless):
    run = ruthless("best")
    run.ended([9, 5, 1])
    assert run.spares(4, NAN) and run.spares(4, 8) and not run.spares(4, 8, 8)


def test_the_best_trial_is_the_one_with_the_best_result_not_the_best_curve(ruthless):
    run = ruthless("final")
    run.ended([2, 2], value=7)
    run.ended([8, 8], value=3)
    run.ended([], value=1)
    assert run.spares(8) and not run.spares(9)


@pytest.mark.parametrize(
    "fields",
    [{"excluded": True}, {"state": State.FAILED, "values": None}, {"metrics": {"size": 9}}],
    ids=["excluded", "failed", "infeasible"],
)
def test_a_trial_that_cannot_win_sets_no_standard(ruthless, fields):
    run = ruthless(metricConstraints=["size < 5"])
    run.ended([1, 1], **{"metrics": {"size": 1}} | fields)
    assert run.spares(100)
    run.ended([6, 5], metrics={"size": 1})
    assert run.spares(6) and not run.spares(7)


def test_the_next_best_takes_over_from_an_excluded_trial_and_a_resume_changes_nothing(ruthless):
    run = ruthless()
    run.ended([6, 5])
    best = run.ended([2, 1])
    assert not run.spares(6) and not ruthless(trials=run.trials).spares(6)
    run.change(best, excluded=True)
    for search in (run, ruthless(trials=run.trials)):
        assert search.spares(6) and not search.spares(7)


def test_among_trials_that_began_together_the_leader_is_the_best(ruthless):
    run = ruthless()
    leader, second, third, fourth = (run.start() for _ in range(4))
    run.report(leader, [5])
    assert run.report(second, [5]) is None
    assert run.report(leader, [5, 2]) is None
    assert run.report(third, [9])
    run.change(third, state=State.EARLY_STOPPED, values=(9,), intermediate=rows([9]))
    assert run.report(fourth, [8])


def test_a_slow_starter_that_has_overtaken_the_best_counts_while_it_runs(ruthless):
    run = ruthless()
    run.ended([4, 3, 3, 3])
    assert not run.spares(8)
    assert run.report(run.start(), [8, 5, 2]) is None
    assert run.spares(8) and not run.spares(9)


def test_repeats_of_a_leading_setting_finish_and_any_of_them_may_be_matched(ruthless):
    run = ruthless(repeats=2)
    run.ended([6, 4])
    run.ended([8, 4])
    run.ended([5, 3])
    unlucky = run.start()
    assert run.report(unlucky, [20]) is None
    run.change(unlucky, state=State.SUCCEEDED, values=(9,), intermediate=rows([20, 9]))
    assert not run.spares(9)
    assert run.spares(8)


@pytest.mark.parametrize("stopper", STOPPERS)
class TestEveryStopper:
    def test_a_trial_that_follows_a_slow_winner_finishes(self, stopper):
        run, slow = Training(stopper), [1.0] * 8 + falling(0.1)[:12]
        for curve in (falling(0.3), falling(0.25), falling(0.35), slow):
            run.train(curve, stoppable=False)
        assert run.train(slow) is None

    @pytest.mark.parametrize("use", ["best", "last"])
    def test_only_trials_that_are_behind_are_stopped(self, stopper, use):
        rng, stops = random.Random(3), 0
        search = Search(unit_cube(1), "Random", "maximize", 0, assessor=stopper, objective={"use": use})

        def score(scores):
            return max(scores) if use == "best" else scores[-1]

        for _ in range(40):
            trial, best = search.ask(), search.best
            curve = falling(rng.uniform(0, 0.8), speed=rng.uniform(0.1, 1))[: rng.randint(12, 20)]
            scores = [0.0] * 2 + [round(1 - loss + rng.gauss(0, 0.03), 1) for loss in curve]
            for count, latest in enumerate(scores, 1):
                if search.report(trial, latest):
                    stops += 1
                    assert score(scores[:count]) < score([row["default"] for row in best.intermediate[:count]])
                    break
            search.tell(trial, latest)
        assert stops > 10
