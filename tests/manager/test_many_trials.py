"""What makes very short trials cheap and a long history light changes no result."""

import math
import random
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.yard import ID, WAIT_S, choice, wait_for
from trialyard.analysis.ranking import best_in, best_of
from trialyard.analysis.readings import Readings
from trialyard.manager.tuning.queue_depth import AHEAD, IN_A_ROW, MAX_QUEUE, QueueDepth
from trialyard.search.models.cube import Cube
from trialyard.spec.load import load_data
from trialyard.spec.records import State, Trial
from trialyard.spec.space import Space
from trialyard.store import writer

QUICK = """
case $1 in
  31) head -c 300000 /dev/zero | tr '\\0' x; echo ;;
  34) sleep 600 >/dev/null 2>&1 & ;;
  37) (setsid sleep 600 >/dev/null 2>&1 &) ;;
  40) echo "the reason" >&2; exit 3 ;;
esac
grep -q "\\"n\\": $1}" "$NNI_SYS_DIR/parameter.cfg" && echo "trialyard: {\\"default\\": $1}"
"""


def test_very_short_trials_keep_their_own_results_logs_and_processes(yard):
    yard.file("quick.sh", QUICK)
    space = {"n": choice(*range(70))}
    yard.write(trialCommand="sh quick.sh {{n}}", searchSpace=space, tuner="GridSearch", trialConcurrency=2)
    yard.run()
    trials = yard.trials()
    assert [trial["value"] for trial in trials] == [None if n == 40 else n for n in range(70)]
    assert trials[40]["reason"] == "exit code 3: the reason"
    assert yard.cli("logs", ID, 31).out == "x" * 300_000 + '\ntrialyard: {"default": 31}\n'
    yard.assert_nothing_left()


def test_trials_wait_when_their_runner_may_open_no_more_files(yard):
    yard.file("quick.sh", """until [ -e "$STAGE/gate" ]; do sleep 0.2; done; echo 'trialyard: {"default": 1}'""")
    yard.write(trialCommand="sh quick.sh", maxTrialNumber=4, trialConcurrency=4)
    limited = f'ulimit -n 70 && exec "$0" -m trialyard run exp.yml --no-ui --id {ID}'
    with subprocess.Popen([shutil.which("bash"), "-c", limited, sys.executable], cwd=yard.project) as manager:
        try:
            yard.wait_states("running", "running", "waiting", "waiting")
            wait_for(lambda: "ulimit -Hn" in yard.cli("status", ID).out, "the reason")
        finally:
            yard.open()
        assert manager.wait(WAIT_S) == 0
    assert yard.states() == ["succeeded"] * 4


def test_the_shorter_the_trials_the_more_are_queued():
    def ahead(seconds, concurrency):
        pace = QueueDepth()
        for n in range(10 * IN_A_ROW):
            pace.record(Trial("a", n, {}, State.SUCCEEDED, started=1.0, ended=1.0 + seconds))
        return pace.ahead(concurrency)

    assert 2 * AHEAD == ahead(0.2, 2) < ahead(0.04, 2) < ahead(0.001, 2) == ahead(0, 2) == MAX_QUEUE
    assert ahead(0.001, 100) == 100 * AHEAD


@pytest.mark.parametrize(
    "keys",
    [
        {"objective": {"metric": "a", "mode": "minimize"}},
        {"objective": [{"metric": "a", "mode": "maximize"}, {"metric": "b", "mode": "minimize"}]},
        {"objective": {"metric": "a", "mode": "minimize"}, "metricConstraints": ["a > 2"]},
        {"objective": {"metric": "a", "mode": "minimize"}, "metricConstraints": ["a > 99"]},
        {"objective": {"metric": "a", "mode": "minimize"}, "repeats": 2},
    ],
)
def test_the_best_of_a_store_is_the_best_of_its_trials(tmp_path, keys):
    space = {"x": {"_type": "uniform", "_value": [0, 5000]}}
    spec = load_data({"trialCommand": "true", "searchSpace": space, **keys}).spec
    rng, trials = random.Random(0), []
    for n in range(1200):  # more than one batch, and full of ties
        metrics = {"a": float(rng.randrange(9)), "b": float(rng.randrange(9))}
        trial = Trial(f"t{n}", n, {"x": n // spec.repeats}, State.FAILED, attempts=1)
        trial = replace(trial, repeat=n % spec.repeats, metrics=metrics)
        if rng.random() < 0.8:
            values = tuple(metrics[objective.metric] for objective in spec.objective)
            trial = replace(trial, state=State.SUCCEEDED, values=values, excluded=rng.random() < 0.3, service="local")
        trials.append(trial)
    writer.create(tmp_path, {"id": "a"})
    with writer.Writer(tmp_path) as store:
        assert best_in(spec, store) is None
        for trial in trials:
            store.add_trial(trial)
            store.update_trial(trial)
        assert store.trials() == trials
        assert best_in(spec, store) == best_of(spec, trials)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("uniform", [0, 3]),
        ("uniform", [1, 1]),
        ("loguniform", [0.001, 3]),
        ("randint", [0, 3]),
        ("quniform", [0, 3, 0.5]),
        ("normal", [0, 1]),
        ("lognormal", [0, 1]),
        ("choice", [1, 1.0, True, "a", None, [2]]),
    ],
)
def test_the_quick_ways_from_parameters_to_rows_agree_with_the_general_ones(kind, arguments):
    parameter = {"x": {"_type": kind, "_value": arguments}}
    flat, nested = Space(parameter), Space({"in": parameter})
    values = [0, 0.001, 0.3, 0.5, 1, 1.0, 2, 3, 3.0, -1, 9, True, False, "a", None, [2], math.inf, math.nan]
    points = [flat.point({"x": value}) for value in values]
    assert repr(points) == repr([nested.point({"in": {"x": value}}) for value in values])
    assert flat.point({}) is None
    cube, inside = Cube(flat), [point[0] for point in points if point]
    for column in (inside, [*inside, None]):
        assert repr(cube.axes[0].positions(column).tolist()) == repr([cube.row((x,))[0] for x in column])


def test_forgetting_curves_keeps_each_last_value():
    rng, whole, lean = random.Random(0), Readings(), Readings()
    for n in range(3000):
        name = "rare" if n < 20 else rng.choice("ab")
        report = 0, rng.randrange(3), n // 4 - rng.choice([0, 0, 1, 200]), name, rng.random()
        whole.add(*report)
        lean.add(*report)
        lean.forget_curves()
        assert lean.metrics() == whole.metrics()
    assert len(lean.intermediate()) < 120 < len(whole.intermediate())
