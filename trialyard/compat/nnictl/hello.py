"""hello: a small experiment, written as for NNI."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from trialyard.errors import InputError

FOLDER = "nni_hello_hpo"
FILES = {
    "model.py": '''\
"""Rolls down a parabola. Put your own training in its place."""

import nni

params = {"lr": 0.01, "momentum": 0.0} | nni.get_next_parameter()
x, speed = 5.0, 0.0
for epoch in range(10):
    speed = params["momentum"] * speed - params["lr"] * 2 * x
    x += speed
    nni.report_intermediate_result(x * x)
nni.report_final_result(x * x)
''',
    "config.yml": """\
trialCommand: python model.py
searchSpace:
  lr: {_type: loguniform, _value: [0.001, 0.5]}
  momentum: {_type: uniform, _value: [0, 0.9]}
tuner: {name: TPE, classArgs: {optimize_mode: minimize}}
maxTrialNumber: 10
trialConcurrency: 2
trainingService: {platform: local}
""",
    "main.py": '''\
"""Runs config.yml from Python."""

from pathlib import Path

from trialyard.compat.nni import Experiment, ExperimentConfig

experiment = Experiment(ExperimentConfig.load(Path(__file__).with_name("config.yml")))
experiment.run(port=8080)
print("The best:", min(experiment.export_data(), key=lambda result: result.value))
experiment.stop()
''',
}


def write(given: Namespace) -> Iterator[str]:
    try:
        Path(FOLDER).mkdir()
    except FileExistsError:
        raise InputError(f"{FOLDER} exists already. To run it: nnictl create -c {FOLDER}/config.yml") from None
    for name, text in FILES.items():
        Path(FOLDER, name).write_text(text)
    yield f"An example is in {FOLDER}. Run `nnictl create -c {FOLDER}/config.yml`, or `python {FOLDER}/main.py`."
