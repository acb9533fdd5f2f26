import pytest

from tests.search.harness import Run, spec_of, unit_cube
from trialyard.spec.records import State


def run_of(**fields):
    return Run(spec_of(unit_cube(1), **fields))


def feed(run, results):
    results = iter(results)
    return run.go(20, lambda params: next(results))


@pytest.mark.parametrize(("mode", "results"), [("minimize", [3, None, 2]), ("maximize", [1, None, 2.5])])
def test_a_target_ends_the_search_until_its_trial_is_excluded(mode, results):
    run = feed(run_of(objective=[{"mode": mode, "target": 2}]), results)
    assert run.answer.reason == "trial t2 reached the target"
    assert Run(run.spec, run.trials).start() is None
    run.change(run.trials[2], excluded=True)
    assert run.start()


def test_one_trial_must_reach_every_target():
    objectives = [{"metric": name, "mode": "minimize", "target": 1} for name in "ab"]
    assert len(feed(run_of(objective=objectives), [(0, 2), (2, 0), (1, 1)]).trials) == 3


def test_a_target_needs_the_mean_of_all_repeats_and_the_metric_constraints():
    objective = [{"mode": "minimize", "target": 1}]
    assert len(feed(run_of(objective=objective, repeats=2), [0, 4, 2, 0]).trials) == 4
    results = [{"default": 0, "ms": 9}, {"default": 1, "ms": 1}]
    assert len(feed(run_of(objective=objective, metricConstraints=["ms < 5"]), results).trials) == 2


def test_patience_counts_from_the_last_improvement():
    run = feed(run_of(patience=3), [5, 6, 6, 4, 4, None, 7])
    assert len(run.trials) == 7 and "3 settings in a row" in run.answer.reason
    assert Run(run.spec, run.trials).start() is None
    run.change(run.trials[5], state=State.RUNNING)  # retried
    assert run.start()


def test_with_several_objectives_any_gain_on_the_front_is_an_improvement():
    objectives = [{"metric": name, "mode": "minimize"} for name in "ab"]
    assert len(feed(run_of(objective=objectives, patience=2), [(1, 5), (2, 6), (9, 4), (9, 9), (3, 5)]).trials) == 5


def test_a_metric_constraint_on_a_name_never_reported_ends_the_search():
    run = feed(run_of(metricConstraints=["latncy < 5"]), [{"default": 1, "latency": 2}] * 20)
    assert len(run.trials) == 3 and "Did you mean 'latency'?" in run.answer.reason
