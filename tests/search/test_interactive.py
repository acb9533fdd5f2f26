import itertools
import math

import numpy as np
import pytest

from tests.search.harness import of, unit_cube
from trialyard import InputError, Search
from trialyard.ask_and_tell import NothingToAsk
from trialyard.spec.records import State

FOUR = {"n": of("randint", 0, 4)}


def test_ask_and_tell_until_the_space_is_used_up():
    search = Search(FOUR, mode="Minimize", seed=0)
    assert search.best is None
    for trial in search:
        search.tell(trial, np.float32((trial.params.pop("n") - 2) ** 2))
    assert (search.best.params, search.best.value, len(search.trials)) == ({"n": 2}, 0, 4)
    with pytest.raises(NothingToAsk, match="every point"):
        search.ask()


def test_open_asks_may_be_told_in_any_order_and_may_fail():
    search = Search(FOUR, "GridSearch", "maximize")
    trials = [search.ask() for _ in range(4)]
    for trial, result in zip(reversed(trials), [math.nan, None, 5, 3], strict=True):
        search.tell(trial, result)
    assert [trial.state for trial in search.trials] == [State.SUCCEEDED] * 2 + [State.FAILED] * 2
    assert search.best.params == {"n": 1}
    search.exclude(trials[1])
    assert search.best.params == {"n": 0}


def test_a_front_under_a_metric_constraint():
    objectives = ["error", {"metric": "speed", "mode": "maximize"}]
    search = Search(FOUR, "GridSearch", "minimize", objective=objectives, metric_constraints="gb < 8")
    for trial, (error, speed, gb) in zip(search, [(1, 1, 1), (2, 3, 1), (3, 2, 1), (0, 9, 9)], strict=True):
        search.tell(trial, {"error": error, "speed": speed, "gb": gb})
    assert [trial.values for trial in search.front] == [(1, 1), (2, 3)]


def test_a_stopped_trial_keeps_its_best_report():
    search = Search(FOUR, "Random", "minimize", assessor="Medianstop", objective={"use": "best"})
    good, poor = search.ask(), search.ask()
    assert [search.report(good, loss) for loss in (1, 2)] == [False, False]
    search.tell(good, 2)
    assert search.report(poor, 5)
    search.tell(poor, 5)
    assert [(t.state, t.value) for t in search.trials] == [(State.SUCCEEDED, 1), (State.EARLY_STOPPED, 5)]


def test_a_wait_is_told_apart_from_the_end():
    search = Search(FOUR, {"name": "Hyperband", "classArgs": {"R": 3, "exec_mode": "serial"}})
    with pytest.raises(NothingToAsk, match="rung") as error:
        list(search)
    assert not error.value.finished


def test_a_target_and_a_warm_start():
    first = Search(FOUR, "GridSearch", "maximize", target=1)
    for trial in first:
        first.tell(trial, trial.params["n"])
    second = Search(FOUR, "GridSearch", warm_start=first.trials, starting_points={"n": 1})
    assert [trial.params["n"] for trial in second] == [1, 2, 3]


@pytest.mark.parametrize("sampler", ["random", "NSGAIISampler", "optuna.samplers.TPESampler"])
def test_optuna_samplers_by_name(sampler):
    search = Search(unit_cube(2), {"name": "Optuna", "classArgs": {"sampler": sampler}}, "maximize", seed=0)
    for trial in itertools.islice(search, 5):
        search.tell(trial, trial.params["x0"])
    assert len({trial.value for trial in search.trials}) == 5


def test_misuse_is_refused():
    search = Search(FOUR, "Random")
    trial = search.ask()
    for result, words in [("abc", "expected a number"), ([1, 2], "expected a number"), ({"a": 1}, "lacks")]:
        with pytest.raises(InputError, match=words):
            search.tell(trial, result)
    with pytest.raises(InputError, match="this search's"):
        search.tell(Search(FOUR, "Random").ask(), 1)
    search.tell(trial, 1)
    with pytest.raises(InputError, match="already"):
        search.tell(trial, 1)
    with pytest.raises(InputError, match="unknown value 'min'"):
        Search(FOUR, mode="min")
    with pytest.raises(InputError, match="folder for checkpoints"):
        Search(FOUR, "PBT")
