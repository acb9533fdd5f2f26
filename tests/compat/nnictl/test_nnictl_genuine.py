"""One small run under the genuine nnictl and under ours."""

import csv
import json
import re
import socket

import pytest

from tests.compat.nnictl.using import experiment_id, listed
from tests.rigs.nni import free_port
from trialyard.compat import servers

pytestmark = pytest.mark.nni

# One trial at a time, as NNI may otherwise record parameters for the wrong trial.
CONFIG = """
experimentName: both
trialCommand: python trial.py
trialConcurrency: 1
maxTrialNumber: 2
searchSpace:
  x: {_type: choice, _value: [0.5, 1.5, 2.5]}
  flag: {_type: choice, _value: [true]}
  sizes: {_type: choice, _value: [[1, a]]}
tuner: {name: GridSearch}
trainingService: {platform: local}
"""
TRIAL = """
import nni
x = nni.get_next_parameter()["x"]
nni.report_intermediate_result(x / 2)
nni.report_final_result({"default": x, "loss": -x})
"""
# All in one process, as each start of NNI costs a second.
THEIRS = """
import contextlib, io, json, sys
from nni.tools.nnictl.nnictl import get_parser
outputs = []
for words in json.loads(sys.argv[1]):
    given = get_parser().parse_args(words)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        given.func(given)
    outputs.append(output.getvalue())
print(json.dumps(outputs))
"""
COMMANDS = [
    "experiment status",
    "trial ls --head 2",
    "experiment show",
    "experiment list",
    "log trial",
    "experiment export -t json -f out.json -i",
    "experiment export -t csv -f out.csv -i",
    "update concurrency -v 1",
    "stop",
]


def shape(data):
    """Its keys and types, and where a text has digits."""
    if isinstance(data, dict):
        return {key: shape(value) for key, value in data.items()}
    if isinstance(data, list):
        return [shape(item) for item in data]
    return "a time" if re.fullmatch(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d", str(data)) else type(data).__name__


def masked(text):
    return re.sub(r"(Id: |Port: |id:|path:|experiment )(?!success).*?(?=    | path|$)|\d", r"\1#", text, flags=re.M)


def exports(folder):
    records = json.loads((folder / "out.json").read_text())
    for record in records:
        record.update(value=json.loads(record["value"]), intermediate=list(map(json.loads, record["intermediate"])))
    rows = list(csv.DictReader((folder / "out.csv").read_text().splitlines()))
    for row in rows:
        row["intermediate"] = json.loads(row["intermediate"])
    return [[{**one, "trialJobId": len(one["trialJobId"])} for one in table] for table in (records, rows)]


def test_the_outputs_are_nnis_and_its_experiments_go_on_here(yard, ctl, nni, monkeypatch):
    config = yard.file("exp.yml", CONFIG)
    yard.file("trial.py", TRIAL)
    genuine = nni.create(config)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(servers, "PORT", taken.getsockname()[1])  # the default
        started = ctl("create", "-c", "exp.yml")
    assert f"Port {servers.PORT} is in use" in started.err
    assert f":{servers.PORT}" not in started.out
    ctl.wait("DONE")
    ours = dict(zip(COMMANDS, (ctl(*command.split()).out for command in COMMANDS), strict=True))
    genuine.wait("DONE")
    commands = [command.split() for command in [*COMMANDS, f"experiment save {genuine.id}"]]
    commands.insert(-1, ["experiment", "list", "--all"])  # only then does NNI see that it has stopped
    theirs = dict(zip(COMMANDS, json.loads(nni.python(THEIRS, json.dumps(commands))), strict=False))

    assert ours["experiment status"] == theirs["experiment status"]
    for command in ("experiment list", "log trial", "update concurrency -v 1", "stop"):
        assert masked(ours[command]) == masked(theirs[command])
    assert listed(ours["experiment list"])[0]["Id"] == experiment_id(started.out)
    mine, nnis = (json.loads(side["trial ls --head 2"]) for side in (ours, theirs))
    assert [json.loads(row["hyperParameters"][0])["parameters"]["x"] for row in mine] == [1.5, 0.5]
    assert shape(mine) == shape(nnis)
    assert '"status":"SUCCEEDED"' in ours["trial ls --head 2"]
    mine, nnis = (json.loads(side["experiment show"]) for side in (ours, theirs))
    assert shape(mine | {"params": {}}) == shape(nnis | {"params": {}})
    assert exports(yard.project) == exports(nni.home)

    # The zip that NNI saved, and then its own folder.
    ctl("experiment", "load", "-p", nni.home / f"nni_experiment_{genuine.id}.zip", "-c", ".")
    assert ctl.states(genuine.id) == ["SUCCEEDED"] * 2
    yard.cli("delete", genuine.id)
    monkeypatch.setenv("HOME", str(nni.home))
    ctl("view", genuine.id, "-p", free_port())
    assert ctl.status() == "VIEWED"
    ctl("stop", "--all")
    ctl("update", "trialnum", genuine.id, "-v", 3)
    ctl("resume", genuine.id, "-p", free_port(), "--foreground")
    assert sorted(trial["params"]["x"] for trial in yard.trials(genuine.id)) == [0.5, 1.5, 2.5]
