"""Our server beside NNI's own, and NNI's own client against ours."""

import json
import re

import pytest

from tests.rigs.nni import request
from tests.yard import ID, alive, choice, wait_for
from trialyard.compat import rest_client, servers
from trialyard.manager.progress import Watcher
from trialyard.spec.load import load_file

pytestmark = pytest.mark.nni

TRIAL = """
import nni

params = nni.get_next_parameter()
x, plain = params["x"], params["opt"]["_name"] == "adam"
for step in range(2):
    nni.report_intermediate_result(x + step / 2)
if x == 4 and plain:
    raise SystemExit("it failed")
nni.report_final_result(x + 0.25 if plain else {"default": x + 0.5, "note": "text"})
"""
CONFIG = {
    "experimentName": "both",
    "trialCommand": "python trial.py",
    "trialConcurrency": 6,
    "maxTrialNumber": 6,
    "searchSpace": {
        "x": {"_type": "quniform", "_value": [0, 4, 2]},
        "opt": choice({"_name": "adam"}, {"_name": "sgd", "m": choice(0.5)}),
    },
    "tuner": {"name": "GridSearch", "classArgs": {"optimize_mode": "maximize"}},
    "trainingService": {"platform": "local"},
}


def shape(data):
    """Keys and types at every depth, also inside strings that hold JSON. A list is the set of its items' shapes."""
    if isinstance(data, dict):
        return {key: shape(value) for key, value in data.items()}
    if isinstance(data, list):
        return sorted({json.dumps(shape(item), sort_keys=True) for item in data})
    if isinstance(data, str) and re.match(r'[\[{"]|\d+\.\d+$', data):
        return {"JSON of": shape(json.loads(data))}
    return type(data).__name__


def survey(port):
    """What each route answers, in an order that leaves both servers in the same state."""
    jobs = json.loads(request(port, "GET", "/trial-jobs").text)
    good = next(job["trialJobId"] for job in jobs if job["status"] == "SUCCEEDED")
    profile = json.loads(request(port, "GET", "/experiment").text)
    profile["params"]["trialConcurrency"] = 2
    calls = [
        ("POST", "/experiment/import-data", [{"parameter": {"x": 2, "opt": {"_name": "adam"}}, "value": 0.5}]),
        ("PUT", "/experiment?update_type=TRIAL_CONCURRENCY", profile),
        ("POST", "/trial-jobs", {"x": 2, "opt": {"_name": "adam"}}),
        ("DELETE", "/trial-jobs/nobody", None),
        ("DELETE", "/tensorboard-tasks", None),
    ]
    paths = """check-status experiment experiment-metadata experiments-info experiment/imported-data job-statistics
        trial-jobs trial-jobs?status=FAILED trial-jobs/GOOD trial-jobs/nobody metric-data metric-data?type=FINAL
        metric-data/GOOD?type=PERIODICAL metric-data/nobody metric-data-latest metric-data-range/0/20
        metric-data-range/6/20 export-data tensorboard-tasks tensorboard/none trial-file/GOOD/none
        trial-file/nobody/stdout version trial-file/GOOD/stderr"""
    calls += [("GET", f"/{path}", None) for path in paths.split()]
    found = {}
    for method, path, body in calls:
        code, kind, text = request(port, method, path.replace("GOOD", good), body)
        found[f"{method} {path}"] = [code, kind, json.loads(text) if text[:1] in ("[", "{") else text]
    return found


def test_the_same_grid_gives_the_same_parameters_and_shapes(yard, nni):
    yard.file("trial.py", TRIAL)
    config = yard.file("exp.yml", json.dumps(CONFIG))
    server = servers.create(load_file(config), Watcher(), 0, None, ID)
    genuine = nni.create(config)
    genuine.wait("DONE")
    wait_for(lambda: rest_client.call(server, "GET", "/check-status")["status"] == "DONE")
    theirs, ours = survey(genuine.port), survey(server.port)

    def content(found, path, key=lambda row: row):
        return sorted(json.dumps(key(row), sort_keys=True) for row in found[f"GET {path}"][2])

    for path, key in [
        ("/trial-jobs", lambda job: json.loads(job["hyperParameters"][0])["parameters"]),
        ("/job-statistics", dict),
        ("/metric-data", lambda row: [row["type"], row["sequence"], row["data"]]),
        ("/metric-data-latest", lambda row: [row["type"], row["sequence"], row["data"]]),
        ("/export-data", lambda row: row["value"]),
        ("/experiment/imported-data", str),
    ]:
        assert content(ours, path, key) == content(theirs, path, key) != [], path
    for row in ours["GET /export-data"][2]:  # NNI mixes the pairs up, so it is no witness for these
        value = json.loads(row["value"])
        assert int(value["default"] if row["parameter"]["opt"]["_name"] == "sgd" else value) == row["parameter"]["x"]

    for found in (theirs, ours):
        for row in found["GET /export-data"][2]:
            row["parameter"] = sorted(row["parameter"])
        for route in ("GET /trial-jobs", "GET /trial-jobs?status=FAILED", "GET /trial-jobs/GOOD"):
            jobs = found[route][2] = found[route][2] if isinstance(found[route][2], list) else [found[route][2]]
            for job in jobs:
                record = json.loads(job["hyperParameters"][0])
                job["hyperParameters"] = [json.dumps(record | {"parameters": sorted(record["parameters"])})]
                if found is ours and job["status"] == "FAILED":
                    assert job.pop("message") == "exit code 1: it failed"  # it is optional, and NNI gives none
        (good,) = found["GET /trial-jobs/GOOD"][2]
        good["finalMetricData"] = [sorted(row) for row in good["finalMetricData"]]
    for route, (code, kind, body) in theirs.items():
        assert ours[route][:2] == [code, kind], route
        if isinstance(body, str):
            assert ours[route][2] == body, route
        else:
            assert shape(ours[route][2]) == shape(body), route

    assert request(server.port, "DELETE", "/experiment") == request(genuine.port, "DELETE", "/experiment")
    wait_for(lambda: not alive(server.pid))


CLIENT = """
import sys, time
import nni

def until(condition):
    while not condition():
        time.sleep(0.1)

def statuses():
    return [job.status for job in experiment.list_trial_jobs()]

experiment = nni.Experiment.connect(int(sys.argv[1]))
assert (experiment.id, experiment.get_status()) == ("exp", "DONE")
assert experiment.get_experiment_metadata("exp") == experiment.get_all_experiments_metadata()[0]
assert experiment.get_job_statistics() == [{"trialJobStatus": "SUCCEEDED", "trialJobNumber": 1}]
(job,) = experiment.list_trial_jobs()
assert experiment.get_trial_job(job.trialJobId) == job
assert (job.hyperParameters[0].parameters["x"], job.finalMetricData[0].data) == (1, 1)
metrics = experiment.get_job_metrics()
assert metrics == experiment.get_job_metrics(job.trialJobId)
assert [one.type for one in metrics[job.trialJobId]] == ["PERIODICAL", "PERIODICAL", "FINAL"]
assert [(one.parameter["x"], one.value) for one in experiment.export_data()] == [(1, 1)]

space = {"all": {"_type": "choice", "_value": [{"x": x, "do": "wait"} for x in (5, 6)]}}
experiment.update_search_space(space)
experiment.update_max_experiment_duration("2h")
experiment.update_trial_concurrency(2)
experiment.update_max_trial_number(3)
params = experiment.get_experiment_profile()["params"]
assert [params[key] for key in ("searchSpace", "maxExperimentDuration", "trialConcurrency")] == [space, 7200, 2]
until(lambda: statuses() == ["SUCCEEDED", "RUNNING", "RUNNING"])
experiment.kill_trial_job(experiment.list_trial_jobs()[1].trialJobId)
until(lambda: statuses() == ["SUCCEEDED", "USER_CANCELED", "RUNNING"])
experiment.stop()
"""


def test_the_genuine_client_works_against_our_server(yard, nni):
    yard.write(["steps:2"], maxTrialNumber=1)
    server = servers.create(load_file(yard.project / "exp.yml"), Watcher(), 0, None, ID)
    wait_for(lambda: rest_client.call(server, "GET", "/check-status")["status"] == "DONE")
    assert "Cannot gracefully stop" not in nni.python(CLIENT, server.port)
    assert not alive(server.pid)
    assert [trial["params"]["x"] for trial in yard.trials()] == [1, 5, 6]
    yard.assert_nothing_left()
