"""`trialyard.tune`, from this process and from scripts."""

import ctypes
import enum
import math
import os
import random
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

import numpy as np
import pytest

import trialyard
from tests.test_docs import ROOT, blocks
from tests.yard import Background, choice, wait_for
from trialyard import trial
from trialyard.runner.function.returned import divided

SPACE = {"x": {"_type": "uniform", "_value": [-5, 5]}}


@pytest.fixture(autouse=True)
def in_project(yard, monkeypatch):
    monkeypatch.chdir(yard.project)


def grid(function, options, **arguments):
    result = trialyard.tune(function, {"x": {"_type": "choice", "_value": options}}, tuner="GridSearch", **arguments)
    return result, {one.params["x"]: one for one in result.trials}


def test_a_closure_runs_as_an_ordinary_experiment(yard):
    calls = [10]

    def objective(params):
        calls.append(params["x"])
        trial.report(step=1, loss=99)
        print("called in", os.getcwd())
        return {"loss": np.float32(sum(calls)), "kind": "text"}

    result, by_x = grid(objective, np.arange(3), metric="loss", mode="maximize", id="exp")
    assert (result.state, result.best.params, calls) == ("done", {"x": 2}, [10])
    assert {x: one.metrics for x, one in by_x.items()} == {x: {"loss": 10 + x, "kind": "text"} for x in range(3)}
    assert list(result.best.intermediate) == [{"step": 1, "loss": 99}]
    assert "objective" in yard.cli("list", "--json").out
    assert yard.cli("logs", "exp", 0).out == f"called in {yard.project}\n"
    assert [path.parent.parent.name for path in yard.home.rglob("actor.py")] == ["code"]
    yard.assert_nothing_left()


def test_a_crash_costs_one_trial():
    acts = {"raise": lambda: 1 / 0, "segv": lambda: ctypes.string_at(0), "exit": lambda: os._exit(9), "ok": lambda: 4}
    result, by_x = grid(lambda params: acts[params["x"]](), list(acts))
    assert result.best.value == 4
    assert "ZeroDivisionError" in by_x["raise"].reason
    assert "SIGSEGV" in by_x["segv"].reason
    assert "exit code 9" in by_x["exit"].reason
    assert __file__ in (result.folder / "trials" / by_x["raise"].id / "attempt-1/log").read_text()


def test_a_hang_is_ended_and_the_next_trial_runs(yard):
    with pytest.raises(trialyard.TrialyardError, match="No trial gave a result"):
        grid(lambda params: time.sleep(600), [1, 2], time_limit=timedelta(seconds=0.1), concurrency=1, id="exp")
    assert [one["reason"] for one in yard.trials()] == ["ran past time_limit of 0.1s"] * 2
    yard.assert_nothing_left()


def test_a_seed_repeats_the_trials_and_a_lone_metric_is_the_objective():
    runs = [trialyard.tune(lambda p: {"loss": p["x"]}, SPACE, 3, tuner="Random", seed=5) for _ in range(2)]
    assert [one.params["x"] for one in runs[0].trials] == [one.value for one in runs[1].trials]


def test_a_lone_metric_whose_name_does_not_tell_is_not_minimised():
    with pytest.raises(trialyard.TrialyardError, match='metric="fitness", mode="minimize"'):
        grid(lambda params: {"fitness": params["x"]}, [1])


def test_the_assessor_stops_a_poor_call():
    def objective(params):
        for step in range(3):
            trial.report(params["x"], step=step)
        time.sleep(600 if params["x"] == 9 else 0)

    space = {"all": choice({"x": 1}, {"x": 9})}
    result = trialyard.tune(objective, space, concurrency=1, tuner="Batch", assessor="Medianstop")
    assert [(one.state, one.value) for one in result.trials] == [("succeeded", 1), ("early_stopped", 9)]


def test_the_callers_environment_is_not_stored(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "s3cret-value")
    environ = os.environ
    result, _ = grid(lambda params: len(environ["MY_TOKEN"] + environ["TRIALYARD_SEQUENCE"]), [1])
    assert result.best.value == 13
    assert b"s3cret-value" not in (result.folder / "function.pickle").read_bytes()


def test_each_call_draws_its_own_numbers_and_inner_imports_are_preloaded(yard, monkeypatch):
    yard.file("inner.py", "import os\npid = os.getpid()")
    monkeypatch.syspath_prepend(yard.project)
    draw, rand = random.random, np.random.rand

    def objective(params):
        import inner

        return {"default": draw(), "numpy": rand(), "forked": inner.pid != os.getpid()}

    first, second = (one.metrics for one in grid(objective, [1, 2])[0].trials)
    assert first["default"] != second["default"]
    assert first["numpy"] != second["numpy"]
    assert first["forked"] == (sys.platform == "linux")


class Shape(enum.Enum):
    ROUND = "round"


def test_objects_as_options_with_several_objectives_and_returned_models(yard):
    halve, table = (lambda x: x / 2), np.arange(3)

    def objective(params):
        assert params["shape"] is Shape.ROUND
        assert params["step"] in (halve, math.sqrt)
        model = {"weights": table * params["step"](16)}
        return params["step"](16), len(os.environ["WORD"]), model

    keys = {"objective": ["loss", "size"], "mode": "minimize", "env": {"WORD": "four"}, "tuner": "GridSearch"}
    space = {"step": [halve, math.sqrt], "shape": Shape}
    result = trialyard.tune(objective, space, id="exp", starting_points={"step": math.sqrt}, **keys)
    assert [(one.params["step"], one.values) for one in result.trials] == [(math.sqrt, (4, 4)), (halve, (8, 4))]
    assert result.best.params == {"step": math.sqrt, "shape": Shape.ROUND}
    assert [one["params"]["step"] for one in yard.trials()] == list(result.to_dataframe()["params.step"])
    assert yard.trials()[1]["params"] == {"step": "lambda", "shape": "Shape.ROUND"}
    assert "sqrt" in repr(result) and "Shape.ROUND" in result._repr_html_()
    assert list(result.load_model()["weights"]) == [0, 4, 8]
    stored = trialyard.Experiment.open("exp").result()
    assert list(stored.load_model(1)["weights"]) == [0, 8, 16]
    assert (stored.best.params["step"], stored.load_objects().best) == ("sqrt", result.best)
    with pytest.raises(trialyard.InputError, match="Did you mean 'model'"):
        result.load_model(name="modle")


def test_a_model_that_cannot_be_pickled_does_not_cost_the_result():
    result, _ = grid(lambda params: {"loss": 1, "model": threading.Lock()}, [1])
    assert result.best.value == 1
    with pytest.raises(trialyard.InputError, match="not saved: TypeError: cannot pickle"):
        result.load_model()


MODEL, ARRAY = object(), np.eye(2)


@pytest.mark.parametrize(
    ("returned", "metrics", "models"),
    [
        (np.float32(1), {"loss": 1}, []),
        (MODEL, {}, ["model"]),
        ((1, MODEL), {"loss": 1}, ["model"]),
        ((1, {"f1": 2, "loss": 3}), {"loss": 1, "f1": 2}, ["model"]),
        ((MODEL, 1), {"loss": 1}, ["model"]),
        (({"loss": 1, "f1": 2}, MODEL), {"loss": 1, "f1": 2}, ["model"]),
        ({"loss": 1, "model": {"slope": 2}}, {"loss": 1}, ["model"]),
        (
            {"loss": 1, "net": MODEL, "layers": [8, 4], "kind": "a"},
            {"loss": 1, "layers": "[8, 4]", "kind": "a"},
            ["net"],
        ),
        ({"val": {"f1": 1}, "test": {"f1": 2, "matrix": ARRAY}}, {"val.f1": 1, "test.f1": 2}, ["test"]),
    ],
)
def test_what_is_a_metric_and_what_is_saved(returned, metrics, models):
    reported, saved = divided(returned, ["loss"], has_reported=True)
    assert (reported, list(saved)) == (metrics, models)


@pytest.mark.parametrize(
    ("returned", "has_reported"), [((1, 2), True), (MODEL, False), ((1, MODEL, MODEL), True), (np.ones(5), True)]
)
def test_a_result_without_a_clear_score_is_refused(returned, has_reported):
    with pytest.raises(TypeError, match="Return a number or a dict"):
        divided(returned, ["loss"], has_reported)


def holding_a_lock():
    guard = threading.Lock()

    def inner():
        return guard

    return lambda params: inner()


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (holding_a_lock(), {}, "uses a lock, `guard`, that cannot be pickled"),
        (lambda x, y: 0, {}, "one argument, the dict of parameters"),
        (3, {}, "cannot be called"),
        (len, {"trials": 0}, "^trials: "),
        (len, {"mode": "min"}, "^mode: .*minimize"),
        (len, {"time_limit": "soon"}, "^time_limit: "),
        (len, {"tuner": "tpee"}, "Did you mean 'TPE'"),
        (len, {"retry": 1}, "^tune has no argument 'retry'. Did you mean 'retries'"),
        (len, {"n_jobs": 2}, "Did you mean 'concurrency'"),
        (len, {"services": {"platform": "local"}}, "^services: expected the path"),
        (len, {"max_trial_number": 0}, "^max_trial_number: "),
        (len, {"trials": 2, "max_trial_number": 3}, "^trials and max_trial_number set the same"),
        (len, {"trials": 2, "repeats": 3}, "^repeats: each repeat is a trial, so trials must be"),
        (len, {"starting_points": {"x": 9}}, "^starting_points.x: "),
        (len, {"constraints": "loss < 1"}, "under metric_constraints"),
        (len, {"objective": ["loss", "gain"]}, r"^objective\[1\]: .*Give it as"),
        (len, {"warm_start": "gone"}, r"^warm_start\[0\]: There is no experiment"),
        (len, {"trial_command": "true"}, "^trial_command: tune calls the function"),
        (len, {"service": "remot"}, "^`service` remot: no such section"),
        (len, {"service": {"platform": "remote"}}, "^service.machineList: is required.$"),
        (len, {"space": {"x": (0, 1)}}, "^space.x: a pair"),
        (len, {"space": {"x": [threading.Lock()]}}, "^space: the option lock cannot be pickled"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(yard, function, arguments, message):
    with pytest.raises(trialyard.InputError, match=message):
        trialyard.tune(function, **{"space": SPACE} | arguments)
    assert not yard.home.exists()


def test_a_script_without_a_guard_goes_on_after_ctrl_c(yard):
    gate = str(yard.stage / "gate")
    beside = f"""import os, time
def score(x):
    while x > 1 and not os.path.exists({gate!r}): time.sleep(0.01)
    return x"""
    yard.file("src/beside.py", beside)
    # A module that tunes while it is imported cannot be imported again by the workers.
    space = {"all": choice({"x": 1}, {"x": 2}, {"x": 3})}
    tuning = f"""import beside, trialyard
def objective(params): return beside.score(params["x"])
trialyard.tune(objective, {space}, concurrency=1, tuner="Batch", id="exp")"""
    yard.file("src/tuning.py", tuning)
    script = yard.file("src/script.py", "import signal\nsignal.signal(2, signal.default_int_handler)\nimport tuning")
    run = Background([sys.executable, script], yard.root / "log", start_new_session=True)
    try:
        wait_for(lambda: yard.states()[:2] == ["succeeded", "running"])
        os.killpg(run.process.pid, signal.SIGINT)
        wait_for(lambda: run.process.poll() is not None)
    finally:
        run.kill()
    assert 'call tune again with id="exp"' in run.text
    yard.assert_nothing_left()
    yard.open()
    result = trialyard.Experiment.open("exp").resume()
    assert [(one.value, one.attempts) for one in result.trials[:2]] == [(1, 1), (2, 2)]
    assert result.trials[2].value == 3


SCRIPT = """
import functools, multiprocessing, pickle, trialyard
scale = 1
class Model:
    def score(self): return scale
@functools.lru_cache(maxsize=3)
def steps(n): return n and 1 + steps(n - 1)
def objective(params):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pickle.loads(pickle.dumps(Model())).score() * pool.apply(steps, [5])
def best(function):
    return trialyard.tune(function, {"x": {"_type": "choice", "_value": [1]}}, 1, tuner="Random").best.value
first = best(objective)
scale = 2
print(first, Model().score(), best(lambda params: best(objective)))
"""


def test_a_scripts_classes_and_cached_functions_work_in_a_call_and_stay_as_they_are(yard):
    done = subprocess.run([sys.executable, yard.file("script.py", SCRIPT)], capture_output=True, text=True)
    assert done.stdout == "5.0 2 10.0\n", done.stderr


@pytest.mark.parametrize(
    ("value", "message"), [(None, "returned None"), ({"a": 1, "b": 2}, "call tune again with id=")]
)
def test_a_useless_result_is_explained_in_the_terms_of_tune(value, message):
    with pytest.raises(trialyard.TrialyardError, match=message):
        grid(lambda params: value, [1])


def test_the_manuals_examples(yard):
    script = yard.file("script.py", "\n".join(blocks(ROOT / "docs/tune.md", "python")))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[1:] == ["6", "Line", "8"]
    assert len(yard.json("list", "--json")) == 3
