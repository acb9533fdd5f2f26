"""Searches written straight into a store, and a client for the dashboard that needs no socket."""

import json
import math
import os
from dataclasses import replace

from starlette.testclient import TestClient

from trialyard.spec.leases import Attempt, Lease, LeaseState
from trialyard.spec.load import load_stored
from trialyard.spec.records import State, Trial
from trialyard.store import writer
from trialyard.web.api.experiments import ExperimentIndex
from trialyard.web.server import app

LOSS = {"metric": "loss", "mode": "minimize"}
SIZE = {"metric": "size", "mode": "minimize"}
SPACE = {"x": {"_type": "loguniform", "_value": [0.001, 1e6]}}
START = 1_700_000_000


def search(folder, rows, facts=None, **keys):
    """A row has a trial's `params`, `metrics`, `curve` (losses) and any of its fields. Trial n runs for second n."""
    spec = load_stored({"trialCommand": "true", "searchSpace": SPACE, "objective": [LOSS], "tuner": "Random"} | keys)
    folder.mkdir(parents=True)
    known = {"id": folder.name, "uid": folder.name, "created": START, "state": "done", "folder": str(folder)}
    writer.create(folder, known | {"spec": spec.to_store()} | (facts or {}))
    with writer.Writer(folder) as store:
        for sequence, row in enumerate(rows):
            add(store, spec, sequence, row)
        store.commit()
    return folder


def add(store, spec, sequence, row):
    fields = {"params": {"x": sequence + 1}, "state": "succeeded", "service": "local", "attempts": 1}
    fields |= {"started": START + sequence, "ended": START + sequence + 1} | row
    curve, state = fields.pop("curve", ()), State(fields.pop("state"))
    exit_code = fields.pop("exit_code", None)
    trial = Trial(f"t{sequence}", sequence, state=state, **fields)
    values = tuple(trial.metrics.get(goal.metric, math.nan) for goal in spec.objective)
    if state is State.SUCCEEDED and all(map(math.isfinite, values)):
        trial = replace(trial, values=values)
    if state.is_open:
        trial = replace(trial, ended=None)
    store.add_trial(trial)
    store.update_trial(trial)
    store.save_lease(Lease(trial.service, trial.service, "box", {}, state=LeaseState.RELEASED))
    outcome = None if state.is_open else state
    attempt = Attempt(sequence, trial.id, 1, trial.service, "box", trial.started, trial.ended, outcome)
    store.save_attempt(replace(attempt, exit_code=exit_code))
    for step, loss in enumerate(curve):
        store.add_measurements(trial, 0, 0, step, {"loss": loss}, START)
    store.add_measurements(trial, 0, 0, None, trial.metrics, START)


def losses(*values):
    return [{"metrics": {"loss": float(value)}} for value in values]


def settle(folder):
    """Makes its last write old enough for replies to be remembered."""
    os.utime(folder / "experiment.sqlite", (START, START))


def strict(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


class Api:
    def __init__(self, index=None):
        self.app = app.create(index or ExperimentIndex(), nni=True)
        self.http = TestClient(self.app, base_url="http://localhost")

    def get(self, path, status=200, **query):
        return self._checked(self.http.get(f"/api/{path}", params=query or None), status)

    def post(self, path, status=200, **body):
        return self._checked(self.http.post(f"/api/{path}", json=body), status)

    @staticmethod
    def _checked(reply, status):
        assert reply.status_code == status, reply.text
        assert len(reply.content) < 2_000_000
        data = strict(reply.text)
        return data if status < 400 else data["error"]
