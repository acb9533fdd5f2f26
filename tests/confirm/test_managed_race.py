"""A race under the real manager and store, on a simulated clock."""

import random
from collections import Counter
from dataclasses import asdict, replace

import pytest

from tests.simulation.experiment import Simulation
from tests.simulation.runner import Plan
from trialyard import InputError
from trialyard.analysis import shortlist
from trialyard.analysis.confirmation import confirmation_in, plan_in
from trialyard.analysis.ranking import best_in, ranking_in, update_shortlist
from trialyard.manager import warm_start
from trialyard.manager.control import edits
from trialyard.manager.tuning import confirming
from trialyard.runner import layout
from trialyard.search.confirming.plan import Wish
from trialyard.search.warm_start.earlier import EarlierExperiment
from trialyard.spec.load import load_changed
from trialyard.spec.records import State, Trial
from trialyard.store.reader import Reader
from trialyard.store.specs import spec_of
from trialyard.store.writer import Writer

LOSS = {"metric": "default", "mode": "minimize"}


def noisy(start):
    rng = random.Random(f"{start['params']['x']} {start['repeat']}")
    return Plan(seconds=rng.uniform(1, 2), final={"default": start["params"]["x"] + rng.gauss(0, 0.5)})


def searched(tmp_path, script=noisy, **keys):
    sim = Simulation(tmp_path, script, **{"objective": LOSS, "maxTrialNumber": 6, "trialConcurrency": 4} | keys)
    assert sim.run().state == "done"
    return sim


def begin(sim, **wish):
    with Writer(sim.folder) as store:
        confirming.begin(store, confirming.plan_for(store, spec_of(store), Wish(**wish)))
        store.commit()


def read(sim, reading):
    with Reader(sim.folder) as store:
        return reading(spec_of(store), store)


def runs(sim):
    return [trial for trial in sim.trials() if trial.confirms is not None]


def most_at_once(processes):
    return max(sum(other.began_at <= one.began_at < other.ended_at for other in processes) for one in processes)


def test_a_race_outlives_a_crash_and_a_stop_and_leaves_the_search_its_budget(tmp_path):
    sim = searched(tmp_path, repeats=2, maxTrialNumber=8)
    begin(sim, top=3, trials=15)
    sim.at(sim.clock.now + 3, sim.kill_manager)
    assert sim.run() is None
    sim.at(sim.clock.now + 1, sim.stop)
    assert sim.run().state == "stopped" and State.CANCELLED in sim.states()
    assert read(sim, confirmation_in).verdict == "unfinished"
    assert sim.run().state == "done"
    assert Counter((run.repeat, run.state) for run in runs(sim)) == {(seed, "succeeded"): 3 for seed in range(2, 7)}
    assert most_at_once([one for one in sim.processes() if one.start["repeat"] > 1]) == 4
    assert read(sim, best_in).sequence == read(sim, confirmation_in).winner.trial

    with Writer(sim.folder) as store:
        edits.update_live(store, {"maxTrialNumber": 12})
        store.commit()
    assert sim.run().state == "done"
    assert [trial.repeat for trial in sim.trials() if trial.confirms is None] == [0, 1] * 6
    sim.assert_nothing_left()


def test_a_race_goes_ahead_of_a_running_search(tmp_path):
    sim = Simulation(tmp_path, noisy, objective=LOSS, maxTrialNumber=24, trialConcurrency=2)

    def ask():
        sim.ask("confirm", plan=asdict(read(sim, lambda spec, store: confirming.plan_for(store, spec, Wish(2, 8)))))

    sim.at(6, ask)
    totals = set()
    sim.progress = lambda progress: totals.add(progress.total)
    assert sim.run().state == "done" and totals == {24, 32}
    assert (len(sim.trials()), len(runs(sim)), sim.trials()[-1].confirms) == (32, 8, None)


def test_a_used_up_duration_does_not_stop_a_race_or_let_the_search_go_on(tmp_path):
    sim = searched(tmp_path, maxTrialNumber=100, maxExperimentDuration=2)
    before = len(sim.trials())
    begin(sim, top=2, trials=6)
    assert sim.run().state == "done"
    assert sim.states()[before:] == ["succeeded"] * 6


def test_a_seed_that_is_ignored_costs_one_run_each_whatever_the_concurrency(tmp_path):
    sim = searched(tmp_path, lambda start: noisy(start | {"repeat": 0}), trialConcurrency=16)
    begin(sim)
    sim.run()
    assert (read(sim, confirmation_in).verdict, len(runs(sim))) == ("seed_ignored", 5)


def test_a_stopped_trial_that_might_have_won_runs_to_its_end(tmp_path):
    def script(start):
        x = start["params"]["x"]
        curve = [1 + 0.1 * x + 2 * 0.5**step for step in range(10)] if x < 6 else [9 * 0.7**step for step in range(10)]
        curve = [{"default": loss + 0.001 * random.Random(repr(start["repeat"])).random()} for loss in curve]
        return Plan(seconds=5, curve=curve, final=curve[-1])

    assessor = {"name": "Medianstop", "classArgs": {"start_step": 3}}
    space = {"x": {"_type": "choice", "_value": list(range(7))}}
    starts = [{"x": x} for x in (5, 4, 3, 2, 1, 0, 6)]
    keys = {"searchSpace": space, "startingPoints": starts, "maxTrialNumber": 7, "trialConcurrency": 1}
    sim = searched(tmp_path, script, assessor=assessor, **keys)
    assert sim.states()[6] == "early_stopped"
    begin(sim, top=3, trials=12)
    sim.run()
    assert {run.state for run in runs(sim)} == {"succeeded"}
    assert read(sim, best_in).params == {"x": 6}


def test_hyperbands_candidates_all_get_the_full_budget(tmp_path):
    sim = searched(tmp_path, tuner={"name": "Hyperband", "classArgs": {"R": 3}}, maxTrialNumber=8)
    begin(sim, top=4, trials=8)
    sim.run()
    assert {run.params["TRIAL_BUDGET"] for run in runs(sim)} == {3}
    assert len({run.params["x"] for run in runs(sim)}) == 4


def test_the_winners_files_come_back_from_a_worker_that_ran_only_that_trial(tmp_path):
    sim = Simulation(tmp_path, noisy, objective=LOSS, maxTrialNumber=4, trialConcurrency=2)
    sim.cloud.place["once"] = True
    sim.run()
    begin(sim, top=3, trials=9)
    sim.run()
    best = read(sim, best_in)
    assert best.confirms is not None and (sim.folder / layout.output(best.id) / "model.txt").exists()
    sim.assert_nothing_left()


def test_a_race_ends_when_its_command_has_changed(tmp_path):
    sim = searched(tmp_path)
    begin(sim)
    with Writer(sim.folder) as store:
        edits.save_spec(store, load_changed(store.fact("spec"), ["trialCommand=train again"]).spec)
        store.commit()
    sim.run()
    assert sim.said("For a new race") and (runs(sim), read(sim, confirmation_in).verdict) == ([], "unfinished")


def test_a_run_that_waited_does_not_run_with_another_command(tmp_path):
    sim = searched(tmp_path)
    begin(sim)
    with Writer(sim.folder) as store:
        plan = plan_in(store)
        (first,) = plan.next_runs(plan.race_of(spec_of(store), store.numbered(plan.candidates), []), 1)
        store.add_trial(Trial("waits", 6, first.params, repeat=first.repeat, tag=first.tag))
        edits.save_spec(store, load_changed(store.fact("spec"), ["trialCommand=train again"]).spec)
        store.commit()
    sim.run()
    assert [(run.state, run.attempts) for run in runs(sim)] == [("cancelled", 0)]


def test_a_cancelled_run_is_made_up_for(tmp_path):
    sim = searched(tmp_path)
    begin(sim, top=2, trials=5)
    sim.at(sim.clock.now + 0.5, lambda: sim.ask("cancel", trials=["6"]))
    sim.run()
    assert Counter(run.state for run in runs(sim)) == {"cancelled": 1, "succeeded": 5}


def test_a_warm_start_begins_with_the_confirmed_winner(tmp_path):
    def lucky(start):
        return Plan(seconds=1, final={"default": noisy(start).final["default"] + 100 * bool(start["repeat"])})

    sim = searched(tmp_path, lucky)
    begin(sim, top=2, trials=6)
    sim.run()
    spec = read(sim, lambda spec, store: spec.model_copy(update={"warm_start": [str(sim.folder)]}))
    with Writer(sim.folder) as store:
        store.set_facts(warmStart=warm_start.copied(spec, None)[0])
        earlier = EarlierExperiment(warm_start.stored(store)[0], spec, ())
    assert earlier.best_point == spec.space.point(read(sim, best_in).params) != earlier.results[0].point


def test_pbt_is_refused(tmp_path):
    sim = searched(tmp_path, tuner={"name": "PBT", "classArgs": {"all_checkpoint_dir": str(tmp_path)}})
    with pytest.raises(InputError, match="chain of checkpoints"):
        begin(sim)


def test_the_shortlist_keeps_the_race(tmp_path, monkeypatch):
    for name, value in {"MIN_TRIALS": 10, "BEST": 2, "LATEST": 1, "OTHERS": 1}.items():
        monkeypatch.setattr(shortlist, name, value)
    sim = searched(tmp_path, maxTrialNumber=30, startingPoints=[{"x": 1}])
    begin(sim, top=2, trials=9)
    sim.run()
    with Writer(sim.folder) as store:
        store.update_trial(replace(store.trial("1"), reason="This drops the shortlist."))
        update_shortlist(spec_of(store), store)
        store.commit()
    assert read(sim, shortlist.stored).omitted > 20 and read(sim, confirmation_in).baseline.runs == 3
    of_all = read(sim, lambda spec, store: ranking_in(spec, store).best())
    assert read(sim, best_in) == of_all and of_all.confirms is not None
