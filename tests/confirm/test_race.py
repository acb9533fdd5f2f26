"""What a race decides from its runs, with no manager."""

import importlib.util
import math
import random
from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

from trialyard import InputError, Search
from trialyard.analysis.ranking import ranking_of
from trialyard.search.confirming.confirmation import Confirmation, with_interval
from trialyard.search.confirming.intervals import Interval, coarse_step, t_quantile
from trialyard.search.confirming.plan import Wish, planned
from trialyard.spec.records import State, Trial


class Table:
    """A search that has tried x = 0, 1, 2, ... once each. `script(x, seed)` gives metrics, a loss, or None to fail."""

    def __init__(self, script, count=4, **keys):
        self.script, self.trials, self.plan = script, [], None
        self.spec = Search({"x": list(range(20))}, "Random", "minimize", **keys).spec
        for x in range(count):
            self.run({"x": x}, 0, {})

    def run(self, params, seed, tag):
        result = self.script(params["x"], seed)
        metrics = result if isinstance(result, dict) else {"default": result}
        trial = Trial(f"t{len(self.trials)}", len(self.trials), params, State.FAILED, repeat=seed, tag=tag)
        if result is not None:
            values = tuple(metrics[objective.metric] for objective in self.spec.objective)
            trial = replace(trial, state=State.SUCCEEDED, values=values, metrics=metrics)
        self.trials.append(trial)

    def confirm(self, code="", **wish):
        plan = planned(self.spec, self.trials, Wish(**wish), self.plan, code)
        origins = [self.trials[number] for number in plan.candidates]
        while proposals := plan.next_runs(race := plan.race_of(self.spec, origins, self.runs), 3):
            for proposal in proposals:
                self.run(proposal.params, proposal.repeat, proposal.tag)
        self.plan = replace(plan, is_open=False)
        return Confirmation.of(self.spec, self.plan, race)

    @property
    def runs(self):
        return [trial for trial in self.trials if trial.confirms is not None]

    @property
    def ranking(self):
        return ranking_of(self.spec, self.trials)

    def exclude(self, number):
        self.trials[number] = replace(self.trials[number], excluded=True)


def noise(*key):
    return random.Random(repr(key)).gauss(0, 1)


def lucky_three(x, seed):
    """0 is the best by far, but 3 looks it on the search's seed."""
    return -5 + noise(x) if (x, seed) == (3, 0) else x + 0.05 * noise(x, seed)


def statuses(confirmation):
    return {one.origin: one.status for one in confirmation.candidates}


@pytest.mark.parametrize("degrees", [1, 2, 3, 8, 41])
def test_the_quantiles_are_students(degrees):
    assert t_quantile(0.002, degrees) == pytest.approx(stats.t.isf(0.002, degrees), rel=1e-6)


@pytest.mark.parametrize("name", ["5 equal, noises from 0.3 to 3", "2 equal, skewed noise, 12 runs"])
def test_intervals_hold_and_equal_settings_are_seldom_told_apart(name):
    module = importlib.util.spec_from_file_location(
        "errors", Path(__file__).parents[2] / "benchmarks/confirm_errors.py"
    )
    module.loader.exec_module(errors := importlib.util.module_from_spec(module))
    rates = errors.rates(errors.SCENARIOS[name], races=120)
    assert rates["Intervals hold"] >= 0.93 and rates["Called clearly the best"] <= 0.05


@pytest.mark.parametrize(
    ("values", "step"),
    [
        ([0.9667, 0.9333, 1.0], 1 / 30),
        ([3.0, 9.0, 5.0], 2),
        ([math.exp(8), math.exp(8.01), math.exp(8.02)], None),
        ([1e-9, 3e-9], None),
    ],
)
def test_a_coarse_metric_is_known_by_its_values(values, step):
    assert coarse_step(values) == step


def test_the_lucky_trial_loses_and_only_fresh_runs_count():
    table = Table(lucky_three, starting_points=[{"x": 1}, {"_name": "defaults", "x": 2}])
    assert table.ranking.best().params == {"x": 3}
    found = table.confirm()
    best, fresh = table.ranking.best(), [run.value for run in table.runs if run.confirms == 0]
    assert (found.verdict, found.winner.origin, found.winner.trial) == ("clear", 0, best.sequence)
    assert best.value == pytest.approx(sum(fresh) / len(fresh)) == found.winner.means[0].mean
    assert found.runs < found.budget and found.baseline.origin == 2 and 1 < found.gain.low < 2 < found.gain.high
    assert sorted(trial.params["x"] for trial in table.ranking.trials(table.ranking.ranked)) == [0, 1, 2, 3]
    assert table.confirm().runs == found.runs  # It is decided, so nothing more is spent.


def test_a_seed_that_moves_all_alike_cancels_out():
    table = Table(lambda x, seed: 10 * noise(seed) + x + 0.01 * noise(x, seed))
    assert table.confirm().verdict == "clear"


def test_settings_within_the_margin_end_the_race():
    table = Table(lambda x, seed: noise(seed) + 0.01 * noise(x, seed))
    assert (table.confirm().verdict, len(table.runs)) == ("close", 12)
    assert table.confirm(margin=1e-6).verdict == "undecided"


def test_a_second_race_goes_on_and_keeps_each_budget():
    table = Table(lambda x, seed: noise(x, seed), count=6)
    assert table.confirm(top=3, trials=10).runs == 9
    assert table.confirm(trials=6).runs == 15
    assert [one.runs for one in table.confirm(top=4, trials=9).candidates] == [6] * 4
    assert {(run.confirms, run.repeat) for run in table.runs} == {
        (n, s) for n in table.plan.candidates for s in range(1, 7)
    }


@pytest.mark.parametrize(("value", "runs"), [(math.e, 4), (0.25, 12)])
def test_a_script_that_ignores_the_seed_is_noticed(value, runs):
    table = Table(lambda x, seed: value * (4 - x))
    assert (table.confirm().verdict, len(table.runs)) == ("seed_ignored", runs)
    assert table.ranking.is_confirmed and table.ranking.best().params == {"x": 3}


def test_a_coarse_metric_that_repeats_by_chance_is_raced_on():
    table = Table(lambda x, seed: (x + (seed == 3 and x == 0) + 3 * (seed == 4)) / 50, count=2)
    found = table.confirm()
    assert found.verdict == "undecided" and found.candidates[1].means[0].low < found.candidates[1].means[0].high


def test_one_that_keeps_failing_is_dropped_and_does_not_rank_first():
    table = Table(lambda x, seed: None if x == 0 and seed else x + 0.05 * noise(x, seed))
    found = table.confirm()
    assert (found.winner.origin, statuses(found)[0], found.candidates[-1].failed) == (1, "unstable", 2)
    assert table.ranking.trials(table.ranking.ranked)[-1].sequence == 0


def test_when_all_fail_the_search_s_ranking_stands_and_the_next_best_race():
    table = Table(lambda x, seed: None if seed and x < 2 else x + 0.05 * noise(x, seed))
    assert (table.confirm(top=2).verdict, len(table.runs), table.ranking.best().sequence) == ("no_winner", 4, 0)
    assert table.confirm().winner.origin == 2


def test_a_constraint_has_to_hold_on_fresh_seeds():
    def script(x, seed):
        return {"default": x + 0.05 * noise(x, seed), "ms": 30 if x == 0 and seed else 10}

    table = Table(script, metric_constraints="ms < 20")
    found = table.confirm()
    assert (statuses(found)[0], found.winner.origin, table.ranking.best().params) == ("infeasible", 1, {"x": 1})


def test_a_front_loses_the_member_that_was_only_lucky():
    def script(x, seed):
        return {"loss": [1, 2, 2.5 if seed == 0 else 9, 3][x] + 0.02 * noise(x, seed), "size": [9.0, 5.0, 4.0, 1.0][x]}

    table = Table(script, objective=["loss", "size"])
    assert len(table.ranking.front()) == 4
    found = table.confirm(trials=40)
    assert (found.verdict, statuses(found)[2]) == ("front", "behind")
    assert [trial.params["x"] for trial in table.ranking.winners()] == [0, 1, 3]


def test_new_code_gets_a_new_race_on_new_seeds_with_the_earlier_winner_in_it():
    table = Table(lucky_three)
    table.confirm()
    used = {trial.repeat for trial in table.trials}
    found = table.confirm(code="edited", top=1, trials=4)
    assert (found.verdict, found.winner.origin, table.ranking.best().repeats.count) == ("alone", 0, 4)
    assert used.isdisjoint(trial.repeat for trial in table.trials[-4:])


def test_what_holds_after_the_race():
    table = Table(lucky_three)
    table.confirm()
    winner = table.ranking.best()
    table.script = lambda x, seed: {4: winner.value - 0.01, 5: -3}[x] + 0.001 * noise(seed)
    table.run({"x": 4}, 0, {})
    assert table.ranking.best() == winner
    table.run({"x": 5}, 0, {})
    assert (table.ranking.best().params, table.ranking.is_confirmed) == ({"x": 5}, False)
    table.exclude(-1)
    table.exclude(-2)
    table.exclude(0)
    assert table.ranking.best().params == {"x": 1}
    table.spec = table.spec.model_copy(update={"metric_constraints": ["x < 4"]})
    assert (table.ranking.race, table.ranking.best().sequence) == (None, 3)


def test_a_later_trial_that_looks_better_joins_though_the_lucky_ones_reported_more():
    table = Table(lambda x, seed: (-0.5 if x == 19 else -9 + x / 9 if seed == 0 else 0) + noise(x, seed) / 3, count=7)
    table.confirm(top=2)
    table.run({"x": 19}, 0, {})
    assert table.ranking.is_confirmed and table.ranking.challengers == [later := len(table.trials) - 1]
    assert later in statuses(table.confirm(top=2)) and not table.ranking.challengers


def test_a_single_run_does_not_lead():
    table = Table(lambda x, seed: [1, 2, 0][x] + noise(x, seed) / 9, count=3)
    table.confirm(top=3, trials=6)
    table.trials.remove(next(run for run in reversed(table.runs) if run.params == {"x": 2}))
    assert table.ranking.best().params == {"x": 0}


@pytest.mark.parametrize(
    ("interval", "text"),
    [
        ((0.85893, 0.84916, 0.86871), "0.859 (0.849 to 0.869)"),
        ((-0.0003, -0.0208, 0.0202), "0.000 (-0.021 to 0.020)"),
        ((2e-9, 1e-9, 3e-9), "2e-09 (1e-09 to 3e-09)"),
        ((0.5, -math.inf, math.inf), "0.5"),
    ],
)
def test_an_interval_has_no_more_digits_than_it_knows(interval, text):
    assert with_interval(Interval(*interval)) == text


def test_a_search_in_memory_confirms_and_goes_on():
    search = Search({"x": [0, 1, 2, 3]}, "Random", "minimize", max_trial_number=4)
    for _ in range(3):
        search.tell(trial := search.ask(), lucky_three(trial.params["x"], 0))
    for trial in search.confirm(trials=12):
        search.tell(trial, lucky_three(trial.params["x"], trial.repeat))
    assert search.confirmation.verdict == "clear" and search.best.sequence == search.confirmation.winner.trial
    assert search.best.params["x"] == min(trial.params["x"] for trial in search.trials)
    assert search.ask().confirms is None


@pytest.mark.parametrize(
    ("wish", "words"),
    [({"top": 0}, "--top"), ({"margin": math.nan}, "--margin"), ({"top": 4, "trials": 7}, "Give 8 or more")],
)
def test_bad_wishes_are_refused(wish, words):
    with pytest.raises(InputError, match=words):
        Table(lucky_three).confirm(**wish)
