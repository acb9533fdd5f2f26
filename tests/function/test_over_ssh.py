"""`tune` on a machine whose Python has neither Trialyard nor cloudpickle."""

import json
import subprocess
import sys
import venv

import pytest
import yaml

import trialyard
from trialyard.runner import call


@pytest.fixture
def bare_python(yard, monkeypatch):
    monkeypatch.chdir(yard.project)
    venv.create(yard.root / "bare", symlinks=True)
    return yard.root / "bare/bin/python3"


SCRIPT = """
import sys, trialyard
sys.path.append(sys.argv[1])
import beside

class Model:
    def __init__(self, slope): self.slope = slope

def train(params):
    from library.parts import offset
    trialyard.trial.report(step=1, loss=9)
    with open("data.txt") as file:
        loss = params["step"](int(file.read())) + offset
    return {"loss": loss, "model": Model(loss), "python": sys.executable}

space = {"step": [beside.twice, lambda x: x * 3], "kind": Model}
for trials in (1, 2):
    keys = {"id": "exp", "tuner": "GridSearch", "mode": "maximize", "isolate": trials == 2}
    result = trialyard.tune(train, space, trials, service="remote", services="services.yml", **keys)
    model = result.load_model()
    kind = trialyard.Experiment.open("exp").result().load_objects().best.params["kind"]
    print(type(model) is kind is Model, model.slope, result.best.params["step"](1), result.best.metrics["python"])
"""


def test_a_scripts_function_runs_there_and_its_best_model_comes_back(yard, sshd, bare_python):
    section = {"trainingService": sshd().service({"pythonPath": str(bare_python)})}
    yard.file("services.yml", yaml.safe_dump({"remote": section}))
    yard.file("data.txt", "5")
    yard.file("src/beside.py", "def twice(x): return 2 * x")
    (library := yard.root / "elsewhere/library").mkdir(parents=True)
    (library / "__init__.py").write_text("")
    (library / "parts.py").write_text("from constants import ONE as offset")
    (library.parent / "constants.py").write_text("ONE = 1")
    script = yard.file("src/script.py", SCRIPT)
    done = subprocess.run([sys.executable, script, library.parent], capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"True 11 2 {bare_python}", f"True 16 3 {bare_python}"], done.stderr
    assert "cold" not in done.stderr
    yard.assert_nothing_left()


def test_a_worker_that_lacks_a_package_costs_no_trial(yard, sshd, bare_python, capsys):
    def objective(params):
        return len(yaml.safe_dump(params))

    server, arguments = sshd(), {"space": {"x": range(100)}, "concurrency": 1, "tuner": "Random", "id": "exp"}
    trialyard.tune(objective, trials=1, **arguments)
    with pytest.raises(trialyard.TrialyardError, match=f"{bare_python} lacks PyYAML=={yaml.__version__}"):
        trialyard.tune(objective, service=server.service({"pythonPath": str(bare_python)}), **arguments)
    assert f"need Python 3.{sys.version_info.minor}, with: PyYAML==" in capsys.readouterr().err
    assert yard.states() == ["succeeded", "failed"]

    # From here on the stored experiment is used, with no function at hand.
    needs = yard.home / "exp" / call.NEEDS
    needs.write_text(json.dumps(json.loads(needs.read_text()) | {"python": "3.0"}))
    with pytest.raises(trialyard.TrialyardError, match=r"Give the service a Python 3\.0"):
        trialyard.Experiment.open("exp").resume()

    result = trialyard.tune(objective, trials=3, service=server.service({"pythonPath": sys.executable}), **arguments)
    assert [one.state for one in result.trials] == ["succeeded"] * 3
    assert [one.service for one in result.trials] == ["local", "remote", "remote"]
