"""`tune` with an `id` that exists: a notebook's cell is run again, perhaps after an edit or a restart."""

import json
import os
import pickle
import subprocess
import sys

import pytest

import trialyard
from trialyard.function import fingerprint
from trialyard.runner import call


@pytest.fixture(autouse=True)
def in_project(yard, monkeypatch):
    monkeypatch.chdir(yard.project)
    monkeypatch.syspath_prepend(yard.project)


def cell(source, **variables):
    script = {"__name__": "__main__", **variables}
    exec(source, script)
    return script["f"]


def tune(function, trials=2, space=None, **keys):
    return trialyard.tune(function, space or {"x": range(100)}, trials, tuner="Random", id="exp", **keys)


def test_it_goes_on_only_with_the_same_function_and_space(yard):
    yard.file("tune_helper.py", "def twice(x): return 2 * x")
    source = """def f(p):
    import tune_helper
    return {"loss": tune_helper.twice(p["x"]) + offset, "accuracy": p["x"]}"""
    first = tune(cell(source, offset=1), metric="loss")
    leases = os.listdir(first.folder / "runners")
    assert tune(cell(source, offset=1), metric="loss") == first
    assert os.listdir(first.folder / "runners") == leases

    for changes, message in [
        ({"function": cell(source, offset=2)}, "^id: .* has changed: the variable `offset`"),
        ({"function": cell(source.replace("+", "-"), offset=1)}, "has changed: its code"),
        ({"space": {"x": range(50)}}, 'differs in x. .* warm_start="exp"'),
        ({"metric": "val_loss"}, "^metric: .* only accuracy, loss"),
    ]:
        with pytest.raises(trialyard.InputError, match=message):
            tune(**{"function": cell(source, offset=1), "metric": "loss"} | changes)
    yard.file("tune_helper.py", "def twice(x): return 3 * x")
    with pytest.raises(trialyard.InputError, match="has changed: the module tune_helper"):
        tune(cell(source, offset=1), metric="loss")

    yard.file("tune_helper.py", "# A comment changes nothing.\ndef twice(x):\n    'Nor does this.'\n    return 2 * x")
    more = tune(cell(f"\n\n{source}", offset=1), trials=4, metric="accuracy")
    assert [one.id for one in more.trials[:2]] == [one.id for one in first.trials]
    assert len({one.params["x"] for one in more.trials}) == 4
    assert more.best.value == max(one.params["x"] for one in more.trials)


def test_a_function_that_never_worked_can_be_corrected_and_its_logs_stay(yard):
    with pytest.raises(trialyard.TrialyardError, match="KeyError"):
        tune(lambda params: params["typo"], trials=1)
    result = tune(lambda params: params["x"], trials=1)
    assert [one.state for one in result.trials] == ["succeeded"]
    (log,) = result.folder.glob("exp.replaced-*/trials/*/attempt-1/log")
    assert "KeyError" in log.read_text()
    assert len(yard.json("list", "--json")) == 1


def test_results_under_a_name_that_was_not_given_are_kept():
    def objective(params):
        return {"gain": params["x"]}

    with pytest.raises(trialyard.TrialyardError, match='again with id="exp", metric="gain"'):
        tune(objective, trials=1)
    result = tune(objective, trials=1, metric="gain", mode="maximize")
    assert (result.best.value, result.best.attempts) == (result.best.params["x"], 1)

    # The first release stored the function in this form.
    (result.folder / call.FILE).write_bytes(pickle.dumps((len, "gain")) + pickle.dumps({}))
    assert trialyard.Experiment.open("exp").resume(["maxTrialNumber=2"]).trials[1].value == 1


def test_the_id_of_another_kind_of_experiment_is_refused(yard):
    config = {"trialCommand": "exit 1", "searchSpace": {"x": [1]}, "tuner": "Random"}
    with pytest.raises(trialyard.TrialyardError):
        trialyard.Experiment(config).run("exp")
    with pytest.raises(trialyard.InputError, match=r"^id: 'exp' is taken"):
        tune(len)
    with pytest.raises(trialyard.InputError, match=r'Experiment.open\("exp"\).resume\(\)`, or choose another `id`'):
        trialyard.Experiment(config).run("exp")
    with pytest.raises(trialyard.InputError, match=r"^settings: maxTrialNumber: "):
        trialyard.Experiment(config, ["maxTrialNumber=0"])


NOTEBOOK = """
import dataclasses, enum, functools, json, logging, random, re
import numpy as np
from trialyard.function import fingerprint

class Kind(enum.Enum):
    A = 1

@dataclasses.dataclass
class Config:
    kind: Kind = Kind.A
    words: frozenset = frozenset("abcdefg")
    @property
    def size(self): return len(self.words)

@functools.lru_cache
def deep(n): return n and deep(n - 1)

config, table, draw = Config(), np.arange(6.0).reshape(2, 3).T, random.random
others = [{word: 1 for word in config.words}, re.compile("a"), logging.getLogger("x"), np.random.default_rng(0)]
others.append(others)

def f(params, scale=2):
    return params in {"x", "y", "z"}, config, table, draw, deep, others, [lambda: scale]

print(json.dumps(fingerprint.of(f, {"lambda": lambda: Config}, {})))
"""


def test_a_restarted_notebook_has_the_same_fingerprint(yard):
    def printed(name, source, hash_seed):
        env = {**os.environ, "PYTHONHASHSEED": hash_seed}
        return json.loads(subprocess.check_output([sys.executable, yard.file(name, source)], env=env))

    first = printed("one.py", NOTEBOOK, "1")
    edited = NOTEBOOK.replace("scale=2):", 'scale=2):\n    "A docstring."').replace("len(self.words)", "0")
    changed = fingerprint.differences(first, printed("other.py", f"\n\n{edited}", "2"))
    assert changed == ["the variable `config`", "the option lambda"]


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        ("def f(p): return dict(gamma=p['x'])", "gamma", "C"),
        ("import pydantic\nclass Config(pydantic.BaseModel): epochs: int = 10\ndef f(p): return Config()", "10", "20"),
    ],
)
def test_a_small_edit_changes_the_fingerprint(source, old, new):
    first, again, edited = (fingerprint.of(cell(one), {}, {}) for one in (source, source, source.replace(old, new)))
    assert first == again != edited


@pytest.mark.stack
def test_tensors_count_by_their_values_and_a_model_from_a_gpu_loads_without_one():
    torch = pytest.importorskip("torch")
    assert fingerprint.digest(torch.ones(2, 2).T) == fingerprint.digest(torch.ones(2, 2))
    assert fingerprint.digest(torch.ones(2)) != fingerprint.digest(torch.zeros(2))

    def objective(params):
        # Each tensor is saved as if it were on a GPU that no machine has.
        torch.serialization.register_package(0, lambda storage: "cuda:99", lambda storage, location: None)
        return 1, torch.nn.Linear(2, 3)

    assert tune(objective, trials=1).load_model()(torch.ones(2)).shape == (3,)
