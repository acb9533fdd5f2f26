import math
import pickle
import threading

import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState, create_trial

import trialyard
from trialyard.optuna import Sampler
from trialyard.search.models.table import Table
from trialyard.search.tuners.define_by_run import DefineByRun

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
optuna.logging.set_verbosity(optuna.logging.ERROR)


def optimized(objective, trials, seed=0, **options):
    study = optuna.create_study(sampler=Sampler(seed=seed), **options)
    study.optimize(objective, n_trials=trials, catch=[MemoryError])
    return study


def settings(study):
    return [tuple(trial.params.items()) for trial in study.trials]


def bowl(trial):
    return (trial.suggest_float("x", 0, 1) - 0.2) ** 2 + (trial.suggest_float("y", 0, 1) - 0.7) ** 2


@pytest.mark.parametrize("at_once", [1, 3])
def test_in_a_fixed_space_it_proposes_just_what_auto_does(at_once):
    space = {
        "lr": FloatDistribution(1e-5, 1, log=True),
        "units": optuna.distributions.IntDistribution(8, 512, log=True),
        "depth": optuna.distributions.IntDistribution(2, 10, step=2),
        "drop": FloatDistribution(0, 0.5, step=0.1),
        "batch": optuna.distributions.CategoricalDistribution([64, 16, 32]),
        "act": optuna.distributions.CategoricalDistribution(["relu", None, "tanh"]),
    }

    def score(p):
        return math.nan if p["depth"] == 10 else p["drop"] - abs(math.log(p["lr"] * p["units"])) + (p["act"] is None)

    search = trialyard.Search(space, mode="maximize", seed=5)
    study = optuna.create_study(sampler=Sampler(seed=5), direction="maximize")
    for _ in range(15 // at_once):
        for ours, theirs in [(search.ask(), study.ask(space)) for _ in range(at_once)]:
            assert repr(theirs.params) == repr(ours.params)
            search.tell(ours, score(ours.params))
            failed = math.isnan(score(ours.params))
            study.tell(theirs, *([None, TrialState.FAIL] if failed else [score(ours.params)]))


def test_the_parameters_of_a_branch_are_modelled():
    def objective(trial):
        if trial.suggest_categorical("model", ["tree", "linear", "net"]) != "net":
            return 1 + trial.suggest_float("alpha", 0, 1)
        layers = trial.suggest_int("layers", 1, 3)
        widths = [trial.suggest_float(f"width{n}", 0, 1) for n in range(layers)]
        return 0.3 * abs(layers - 2) + sum(abs(width - 0.8) for width in widths) / layers

    study = optimized(objective, 35)
    assert study.best_value < 0.02  # 35 random trials get there in one study of a hundred


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_a_finite_conditional_space_is_tried_whole_before_anything_is_repeated():
    def objective(trial):
        kernel = trial.suggest_categorical("kernel", ["linear", "poly", "rbf"])
        if kernel == "poly" and trial.suggest_int("degree", 1, 3) > 1:
            return trial.suggest_float("coef", 0, 2, step=1.0)
        return len(trial.suggest_categorical("shape", [(1,), (1, 2)])) if kernel == "rbf" else 3

    study = optimized(objective, 12)
    assert len(set(settings(study)[:10])) == 10
    assert {type(trial.params.get("coef", 0.0)) for trial in study.trials} == {float}


def test_plans_that_differ_but_come_to_the_same_trial_count_as_one():
    def objective(trial):
        a, use = trial.suggest_int("a", 1, 4), trial.suggest_categorical("use", [True, False])
        extra = trial.suggest_int("extra", 0, 2) if use or a == 2 else 0
        return extra + abs(a - 4) + trial.suggest_int("b", 0, a)

    assert len(set(settings(optimized(objective, 25)))) == 25


def test_a_range_that_follows_from_another_parameter():
    def objective(trial):
        a = trial.suggest_float("a", 0.1, 1)
        return a - 2 * trial.suggest_float("b", 0, a) + 4 * abs(a - 0.3)

    study = optimized(objective, 25)
    assert all(trial.params["b"] <= trial.params["a"] for trial in study.trials)
    assert study.best_value < -0.27


def test_it_learns_from_another_samplers_trials_and_follows_edits_to_the_objective():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(lambda trial: bowl(trial) + 0 * trial.suggest_int("removed", 0, 9), n_trials=40)
    space = {"x": FloatDistribution(0, 1), "y": FloatDistribution(0, 1)}
    study.add_trial(create_trial(params={"x": 0.9, "y": 0.1}, distributions=space, value=math.inf))
    study.sampler = Sampler(seed=0)

    def edited(trial):
        x, y = trial.suggest_float("x", 0.3, 2), trial.suggest_float("y", 0, 1)
        return (x - 0.2) ** 2 + (y - 0.7) ** 2 + 0 * trial.suggest_float("added", 0, 1)

    study.optimize(edited, n_trials=7)
    assert all(0.3 <= trial.params["x"] <= 2 for trial in study.trials[41:])
    assert min(trial.value for trial in study.trials[41:]) < 0.015


def test_a_narrowed_range_is_tried_whole():
    study = optimized(lambda trial: abs(trial.suggest_int("x", 0, 40) - 4), 12)
    study.optimize(
        lambda trial: abs(trial.suggest_int("x", 0, 11) - 4), n_trials=sum(t.value > 7 for t in study.trials)
    )
    assert set(range(12)) <= {trial.params["x"] for trial in study.trials}


def test_the_rest_of_a_trial_suits_the_values_that_it_was_given():
    def valley(trial):
        return (trial.suggest_float("x", 0, 1) - (y := trial.suggest_float("y", 0, 1))) ** 2 + 0.2 * y

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(valley, n_trials=40)
    study.sampler = sampler = Sampler(seed=0)
    study.enqueue_trial({"y": 0.8})
    study.optimize(valley, n_trials=1)
    assert study.trials[-1].params == {"x": pytest.approx(0.8, abs=0.2), "y": 0.8}
    study.sampler = optuna.samplers.PartialFixedSampler({"y": 0.6}, study.sampler)
    study.optimize(valley, n_trials=2)
    assert study.trials[-1].params == {"x": pytest.approx(0.6, abs=0.2), "y": 0.6}
    study.sampler = sampler
    study.optimize(valley, n_trials=1)
    assert study.trials[-1].params["y"] < 0.5


@pytest.mark.parametrize("end", [MemoryError, optuna.TrialPruned, math.inf])
def test_it_keeps_away_from_trials_that_gave_no_result(end):
    def objective(trial):
        if (x := trial.suggest_float("x", 0, 1)) > 0.5:  # before the trial has asked for y
            if end is math.inf:
                return end
            raise end
        return abs(x - 0.3) + trial.suggest_float("y", 0, 1)

    study = optimized(objective, 18)
    assert len(set(settings(study))) == 18
    assert sum(trial.params["x"] > 0.5 for trial in study.trials[8:]) <= 2
    assert study.best_value < 0.1


def test_it_learns_from_pruned_trials_of_all_brackets():
    def objective(trial):
        final = bowl(trial)
        for epoch in range(1, 10):
            trial.report(-final - 1 / epoch, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return -final - 1 / 9

    pruner = optuna.pruners.HyperbandPruner(max_resource=9)
    study = optimized(objective, 25, direction="maximize", pruner=pruner, study_name="brackets")
    assert sum(trial.state == TrialState.PRUNED for trial in study.trials) >= 5
    assert study.best_value > -1 / 9 - 0.003


def test_several_objectives():
    def objective(trial):
        x, waste = trial.suggest_float("x", 0, 1), abs(trial.suggest_float("y", 0, 1) - 0.7)
        return x**2 + waste, x - waste

    study = optimized(objective, 20, directions=["minimize", "maximize"])
    good = [trial.params["x"] for trial in study.best_trials if abs(trial.params["y"] - 0.7) < 0.05]
    assert len(good) >= 6
    assert max(good) - min(good) > 0.5


@pytest.mark.parametrize("by_function", [False, True])
def test_constraints(by_function):
    def objective(trial):
        total = trial.suggest_float("x", 0, 1) + trial.suggest_float("y", 0, 1)
        if not by_function:
            trial.set_constraint("x is large", 0.6 - trial.params["x"])
        return total

    sampler = Sampler(0, constraints_func=(lambda trial: [0.6 - trial.params["x"]]) if by_function else None)
    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=16)
    assert 0.6 <= study.best_value < 0.65


def test_workers_with_one_seed_that_plan_at_the_same_moment_differ(monkeypatch):
    def objective(trial):
        return trial.suggest_int("x", 0, 9) + trial.suggest_int("y", 0, 9)

    storage = optuna.storages.InMemoryStorage()
    first = optimized(objective, 1, storage=storage, study_name="shared")
    second = optuna.load_study(study_name="shared", storage=storage, sampler=Sampler(seed=0))
    plan, interrupting = DefineByRun.plan, []

    def interrupted(*arguments):
        """The second worker asks for a first value after the first has read the study, but before it stores a plan."""
        if interrupting:
            interrupting.pop().suggest_int("x", 0, 9)
        return plan(*arguments)

    monkeypatch.setattr(DefineByRun, "plan", interrupted)
    for _ in range(7):
        ours, theirs = first.ask(), second.ask()
        interrupting.append(theirs)
        first.tell(ours, objective(ours))
        second.tell(theirs, objective(theirs))
    assert len(set(settings(first))) == 15


def test_a_trial_that_another_thread_is_just_adding_a_value_to():
    study = optimized(bowl, 1)
    study.ask()
    study.get_trials(deepcopy=False)[-1].distributions["x"] = FloatDistribution(0, 1)  # Optuna adds the value next.
    assert bowl(study.ask()) >= 0


def test_threads_on_a_database(tmp_path):
    together = threading.Barrier(3, timeout=60)

    def objective(trial):
        together.wait()
        return bowl(trial)

    study = optuna.create_study(sampler=Sampler(seed=0), storage=f"sqlite:///{tmp_path}/study.db")
    study.optimize(objective, n_trials=12, n_jobs=3)
    assert len(set(settings(study))) == 12


def test_seeds_and_pickling():
    study = optimized(bowl, 9)
    assert settings(study) == settings(optimized(bowl, 9)) != settings(optimized(bowl, 9, seed=None))
    copies = [pickle.loads(pickle.dumps(study)) for _ in range(3)]
    copies[2].sampler.reseed_rng()
    for copy in copies:
        copy.optimize(bowl, n_trials=1)
    assert settings(copies[0]) == settings(copies[1]) != settings(copies[2])
    again = optuna.create_study(sampler=study.sampler)
    again.optimize(bowl, n_trials=9)
    assert settings(again) == settings(study)
    with pytest.raises(trialyard.InputError, match="seed"):
        Sampler(seed="0")


def test_a_suggestion_reads_only_the_trials_that_are_new(monkeypatch):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(bowl, n_trials=30)
    study.sampler = Sampler(seed=0)
    write, counts = Table._write, []
    monkeypatch.setattr(Table, "_write", lambda table, changed: (counts.append(len(changed)), write(table, changed)))
    study.optimize(bowl, n_trials=4)
    assert counts == [30, 1, 1, 1]
