"""Trials on a real Ray head."""

import contextlib
import json
import os
import signal
import socket
from pathlib import Path

import pytest

from tests.rigs.ray.rig import ADDRESS, CLIENT_ADDRESS
from tests.yard import ID, alive, wait_for
from trialyard.runner.host import processes
from trialyard.services.ray import cluster

pytestmark = [pytest.mark.platform, pytest.mark.timeout(900)]


@pytest.fixture
def ray(rig, monkeypatch):
    monkeypatch.setattr("tests.yard.WAIT_S", 400)  # each driver and actor has to import Ray
    return rig("ray")


def children(parent, named):
    found = []
    for process in processes.table().values():
        with contextlib.suppress(OSError):
            if process.parent == parent and named in Path(f"/proc/{process.pid}/cmdline").read_text():
                found.append(process.pid)
    return found


def files_on_nodes(yard):
    return list(yard.root.glob("ray*/trialyard-*"))


def test_a_group_gets_its_resources_with_rays_own_address_and_token(yard, ray, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", ADDRESS)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(yard.file("ray-login", ray.token)))
    keys = {"cpuNumber": 2, "memorySize": "1gb", "resources": {"licence": 0.5}, "trialGpuNumber": 2, "nodes": 2}
    yard.write(["n1/hang wait"], trainingService=ray.service(address=None, token=None, **keys))
    run = yard.start()
    starts = yard.wait_starts(2)
    assert sorted(start["env"]["TRIALYARD_NODE"] for start in starts) == ["0", "1"]
    assert {start["env"]["TRIALYARD_ADDRESS"] for start in starts} == {"127.0.0.1"}
    cards = [card for start in starts for card in start["env"]["CUDA_VISIBLE_DEVICES"].split(",")]
    assert len(cards) == len(set(cards)) == 4
    assert len(ray.ask("groups")) == 1
    assert ray.ask("held", ray.ask("actors")[0]) == {"CPU": 2, "GPU": 2, "memory": 2**30, "licence": 0.5}
    assert not Path(starts[0]["cwd"], "ray-login").exists()
    yard.open()
    run.finish()
    yard.assert_nothing_left()
    assert files_on_nodes(yard) == []


def test_outputs_go_to_shared_storage(yard, ray):
    (share := yard.root / "share").mkdir()
    storage = {"storageType": "NFS", "nfsServer": "nfs.invalid", "exportedDirectory": "/x", "localMounted": "usermount"}
    storage |= {"localMountPoint": str(share), "remoteMountPoint": str(share)}
    yard.write(["save"] * 2, trainingService=ray.service(), sharedStorage=storage)
    yard.run()
    assert len(list(share.rglob("model.txt"))) == 2
    yard.assert_nothing_left()


def test_a_killed_driver_costs_nothing_and_a_killed_actor_one_attempt(yard, ray):
    yard.write(["1/hide 1/wait 1/steps:1 1/hang"], trainingService=ray.service())
    run = yard.start()
    wait_for(lambda: len(yard.survivors()) >= 4)
    (driver,) = children(run.process.pid, "services.ray.driver")
    os.kill(driver, signal.SIGKILL)
    yard.open()
    wait_for(lambda: yard.trials()[0]["intermediate"], "a report through the next driver")
    assert len(yard.starts()) == 1
    ray.ask("kill", *ray.ask("actors"))
    assert "runs again" in run.finish()
    assert [(t["state"], t["attempts"]) for t in yard.trials()] == [("succeeded", 2)]
    wait_for(lambda: not (yard.survivors() or yard.runners() or files_on_nodes(yard)), "the guard to clear up")
    yard.assert_nothing_left()


def test_an_abandoned_group_stays_while_a_trial_runs_and_then_frees_itself(yard, ray):
    yard.write(["n0/wait"], trainingService=ray.service(nodes=2, orphanTimeout="8s"))
    run = yard.start()
    pid = next(start["pid"] for start in yard.wait_starts(2) if start["env"]["TRIALYARD_NODE"] == "0")
    run.kill()
    wait_for(lambda: len(yard.runners()) == 1, "the idle runner to leave")
    assert alive(pid)
    assert len(ray.ask("actors")) == 2
    yard.open()
    wait_for(lambda: not ray.leftovers(), "the group to free itself")
    assert yard.runners() == []
    yard.cli("cleanup", ID)
    yard.assert_nothing_left()


def test_an_infeasible_request_says_so_and_is_withdrawn(yard, ray):
    yard.write([""], trainingService=ray.service(trialGpuNumber=9, nodes=2))
    said = "cannot fit an actor with 1 CPU, 9 GPU: the most that a node has is 8 GPU"
    run = yard.start()
    wait_for(lambda: any(said in (trial["reason"] or "") for trial in yard.trials()), "the reason")
    run.kill()
    assert "startTimeout" in yard.cli("resume", ID, "--set", "trainingService.startTimeout=1s", code=1).err
    yard.assert_nothing_left()


def test_doctor_looks_inside_an_actor(yard, ray):
    yard.write([""], trainingService=ray.service(), trialCommand="absent-program")
    found = {row["check"]: row for row in json.loads(yard.cli("doctor", "exp.yml", "--json", code=1).out)}
    assert [check for check, row in found.items() if row["level"] == "problem"] == ["command"]
    assert str(ray.folder / "python") in found["python"]["text"]
    assert ray.leftovers() == []


def test_a_sweep_passes_over_records_that_are_not_whole(yard, ray):
    ray.ask("put", "stranger00/stamp", '{"trialyard-lease": "stranger00", "nodes": 1}')
    ray.ask("put", "other/stamp", "[")
    stranger = ray.add_stranger()
    yard.file("services.yml", json.dumps({"ray": {"trainingService": ray.service()}}))
    yard.cli("cleanup", "--service", "ray", "--services", "services.yml", "--expired")
    assert stranger in ray.leftovers()


@pytest.mark.parametrize("address", [ADDRESS, CLIENT_ADDRESS])
def test_a_wrong_token_is_named_and_not_shown(yard, ray, address):
    yard.write([""], trainingService=ray.service(address=address, token="not-the-right-one"))
    said = yard.run(code=1).err
    assert "did not accept the token" in said
    assert "not-the-right-one" not in said
    yard.assert_nothing_left()


def test_another_version_of_ray_is_named(yard, ray, monkeypatch):
    (yard.stage / "sitecustomize.py").write_text("import ray; ray.__version__ = '2.0.0'")
    yard.write([""], trainingService=ray.service())
    with monkeypatch.context() as older:
        older.setenv("PYTHONPATH", str(yard.stage))
        said = yard.run(code=1).err
    assert "and this is Ray 2.0.0" in said
    assert "pip install 'ray[default]==" in said
    yard.assert_nothing_left()


@pytest.mark.parametrize(("listens", "said"), [(False, "Connection refused"), (True, "no answer within 1s")])
def test_a_dead_or_silent_head_ends_the_run(yard, ray, monkeypatch, listens, said):
    monkeypatch.setattr(cluster, "CONNECT_S", 1)
    with socket.create_server(("127.0.0.1", 0)) if listens else socket.socket() as head:
        if not listens:
            head.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{head.getsockname()[1]}"
        yard.write([""], trainingService=ray.service(address=address))
        assert f"cannot reach Ray at {address}: {said}" in yard.run(code=1).err
    assert yard.leases() == []
    assert children(os.getpid(), "services.ray.driver") == []
