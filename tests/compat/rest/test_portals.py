"""The detached server behind nnictl and NNI's Python API."""

import http.client
import json
import os
import signal
import socket

import pytest

from tests.yard import ID, WAIT_S, alive, wait_for
from trialyard.compat.rest import client, portals
from trialyard.errors import InputError, TrialyardError
from trialyard.manager.progress import Watcher
from trialyard.spec.load import load_file
from trialyard.store import home, lock


def create(yard, port=0, prefix=None):
    return portals.create(load_file(yard.project / "exp.yml"), Watcher(), port, prefix, ID)


def wait_status(portal, status):
    wait_for(lambda: portal.call("GET", "/check-status")["status"] == status, status)


def put(portal, kind, **values):
    profile = portal.call("GET", "/experiment")
    profile["params"] |= values
    assert portal.call("PUT", f"/experiment?update_type={kind}", profile) is None


def fetch(portal, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", portal.port, timeout=WAIT_S)
    connection.request("GET", path, headers={"Connection": "close", **headers})
    with connection.getresponse() as reply:
        return reply.status, reply.read().decode()


def test_a_portal_outlives_done_revives_and_stops(yard):
    yard.write(["", "wait", "wait"], maxTrialNumber=1)
    yard.cli("run", "exp.yml", "--id", "other", "--no-ui")
    portal = create(yard, prefix="/a/b/")
    assert portals.running() == [portal] == [portals.find(yard.folder)]
    assert portal.url == f"http://127.0.0.1:{portal.port}/a/b"
    wait_status(portal, "DONE")

    (meta,) = portal.call("GET", "/experiments-info")
    assert [meta[key] for key in ("id", "port", "pid", "prefixUrl")] == [ID, portal.port, portal.pid, "a/b"]
    path = "/a/b/api/v1/nni/experiment"
    assert fetch(portal, path, Host=f"localhost:{portal.port}")[0] == 200
    assert fetch(portal, path, Host="example.invalid")[0] == 403
    assert fetch(portal, path, Origin="http://example.invalid")[0] == 403
    assert 'href="dashboard/#/e/exp"' in fetch(portal, "/a/b/")[1]
    assert fetch(portal, "/a/b/dashboard")[0] == 307
    assert [fetch(portal, f"/a/b/dashboard/api/experiments/{name}")[0] for name in (ID, "other")] == [200, 404]
    with pytest.raises(InputError, match="served already"):
        portals.resume(yard.folder, 0)
    with pytest.raises(InputError, match=f"Port {portal.port} is in use by experiment {ID}"):
        portals.view(yard.home / "other", portal.port)
    with pytest.raises(client.Refused, match="maxTrialNumber of 1 is reached"):
        portal.call("POST", "/trial-jobs", {"x": 7})

    put(portal, "MAX_TRIAL_NUM", maxTrialNumber=4, trialConcurrency=9)  # only the named key counts
    assert portal.call("GET", "/check-status") == {"status": "RUNNING", "errors": []}
    assert portal.call("GET", "/experiment")["params"]["trialConcurrency"] == 1
    put(portal, "TRIAL_CONCURRENCY", trialConcurrency=2)
    yard.wait_states("succeeded", "running", "running")
    assert portal.call("POST", "/trial-jobs", {"x": 7}) == {"sequenceId": 3}
    assert portal.call("GET", "/check-status")["status"] == "NO_MORE_TRIAL"
    victim = portal.call("GET", "/trial-jobs?status=RUNNING")[0]["trialJobId"]
    assert portal.call("DELETE", f"/trial-jobs/{victim}") is None
    wait_for(lambda: yard.states() == ["succeeded", "cancelled", "running", "succeeded"])
    jobs = portal.call("GET", "/trial-jobs")
    assert [job["status"] for job in jobs] == ["SUCCEEDED", "USER_CANCELED", "RUNNING", "SUCCEEDED"]
    assert json.loads(jobs[3]["hyperParameters"][0])["parameter_source"] == "customized"

    assert portal.call("DELETE", "/experiment") is None
    wait_for(lambda: not alive(portal.pid), "the portal to end")
    assert portals.status(yard.folder)["status"] == "STOPPED"
    assert portals.running() == []
    yard.assert_nothing_left()


def test_a_killed_portal_and_a_killed_manager_are_noticed(yard):
    yard.write(["wait"])
    portal = create(yard)
    yard.wait_starts(1)
    manager = lock.holder(yard.folder)
    os.kill(portal.pid, signal.SIGKILL)
    wait_for(lambda: not portals.find(yard.folder))
    status = portals.status(yard.folder)
    assert status["status"] == "ERROR" and f"server on port {portal.port} was killed" in status["errors"][0]

    portal = portals.resume(yard.folder, 0)
    assert (portals.status(yard.folder)["status"], lock.holder(yard.folder)) == ("RUNNING", manager)
    os.kill(int(manager.split()[1]), signal.SIGKILL)
    wait_status(portal, "ERROR")
    assert "manager was killed" in portal.call("GET", "/check-status")["errors"][0]

    os.kill(portal.pid, signal.SIGTERM)  # it also ends the trial that the manager left
    wait_for(lambda: not alive(portal.pid), "the portal to end")
    yard.assert_nothing_left()


def test_a_failed_start_leaves_nothing(yard, monkeypatch):
    yard.write(["wait"])
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match=r"Port \d+ is in use\."):
        create(yard, taken.getsockname()[1])
    with pytest.raises(InputError, match="cannot be a URL prefix"):
        create(yard, prefix="a/../b")
    assert not yard.home.exists()

    broken = yard.file("broken/uvicorn.py", "raise ImportError('no uvicorn')").parent
    monkeypatch.setenv("PYTHONPATH", str(broken), prepend=os.pathsep)
    with pytest.raises(TrialyardError, match="The server did not start: ImportError: no uvicorn"):
        create(yard)
    assert (home.experiments(), [path for path in yard.home.rglob("*") if path.is_file()]) == ([], [])
    assert yard.survivors() == yard.runners() == []
