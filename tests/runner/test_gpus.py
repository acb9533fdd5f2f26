from collections import Counter

import pytest

from tests.rigs.gpus import Gpus
from tests.yard import ID, wait_for


@pytest.fixture
def gpus(yard, monkeypatch):
    return Gpus(yard.root / "gpus", 4).put_on_path(monkeypatch)


def cards(yard, count):
    return Counter(start["env"].get("CUDA_VISIBLE_DEVICES") for start in yard.wait_starts(count))


def waiting_reason(yard):
    return wait_for(lambda: next((t["reason"] for t in yard.trials() if "for a GPU" in str(t["reason"])), None))


@pytest.mark.parametrize("platform", ["local", pytest.param("remote", marks=pytest.mark.ssh)])
def test_only_the_allowed_cards_are_used_up_to_their_cap(yard, gpus, request, platform):
    sharing = {"gpuIndices": "1,3", "maxTrialNumberPerGpu": 4}
    yard.service = {"platform": "local", **sharing}
    if platform == "remote":
        yard.service = request.getfixturevalue("sshd")().service({**sharing, "pythonPath": str(gpus.folder)})
    yard.write(["wait"] * 9, trialGpuNumber=1, trialConcurrency=9)
    run = yard.start()
    assert "maxTrialNumberPerGpu" in waiting_reason(yard)
    assert cards(yard, 8) == {"1": 4, "3": 4}
    assert "waiting for a GPU" in yard.cli("status", ID).out
    yard.open()
    run.finish()
    assert yard.states() == ["succeeded"] * 9


def test_a_card_is_judged_by_its_memory_and_used_when_it_frees_up(yard, gpus):
    gpus.set(0, 300)  # a desktop
    gpus.set(1, 12000)
    gpus.set(2, "[N/A]", "[N/A]", "[Not Supported]")
    gpus.set(3, 900, load=97)
    yard.write(["wait"] * 3, trialGpuNumber=1, trialConcurrency=3)
    run = yard.start()
    reason = waiting_reason(yard)
    assert "GPU 1 (12000 of 16000 MiB), GPU 3 (97% load)" in reason
    assert "useActiveGpu" in reason
    assert cards(yard, 2) == {"0": 1, "2": 1}
    gpus.set(0, 15000)  # our own trial
    gpus.set(1, 5)
    assert cards(yard, 3) == {"0": 1, "1": 1, "2": 1}
    yard.open()
    run.finish()


def test_use_active_gpu_shares_busy_cards(yard, gpus):
    for index in range(4):
        gpus.set(index, 15000)
    yard.write([""], trialGpuNumber=4, trainingService={"platform": "local", "useActiveGpu": True})
    yard.run()
    assert cards(yard, 1) == {"0,1,2,3": 1}
    assert yard.starts()[0]["env"]["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"


@pytest.mark.parametrize(
    ("inherited", "keys", "expected"),
    [
        ("3,2", {"trialGpuNumber": 2}, "3,2"),
        ("3,2", {"trialGpuNumber": 1, "gpuIndices": [1]}, "2"),
        ("GPU-11", {"trialGpuNumber": 1}, "GPU-11"),
        ("3,2", {"trialGpuNumber": 0}, ""),
        ("3,2", {}, "3,2"),
        ("3,2", {"gpuIndices": [0]}, "3"),
    ],
)
def test_an_inherited_visible_set_is_kept_to(yard, gpus, monkeypatch, inherited, keys, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", inherited)
    yard.write([""], trainingService={"platform": "local", **keys})
    yard.run()
    assert cards(yard, 1) == {expected: 1}


@pytest.mark.parametrize(
    ("inherited", "keys", "message"),
    [
        (None, {"trialGpuNumber": 5}, "trialGpuNumber is 5, but the number of GPUs is 4"),
        (None, {"trialGpuNumber": 2, "gpuIndices": [1]}, "within gpuIndices is 1"),
        ("2,3", {"trialGpuNumber": 1, "gpuIndices": [2]}, "there are 2 within CUDA_VISIBLE_DEVICES=2,3"),
        ("", {"trialGpuNumber": 1}, "is 0"),
    ],
)
def test_an_impossible_request_is_refused_at_the_start(yard, gpus, monkeypatch, inherited, keys, message):
    if inherited is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", inherited)
    yard.write([""], trainingService={"platform": "local", **keys})
    assert message in yard.run(code=2).err
    assert not yard.folder.exists()


def test_a_broken_probe_is_named_at_the_start(yard, gpus):
    gpus.script("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    yard.write([""], trialGpuNumber=1)
    assert "version mismatch" in yard.run(code=2).err


def test_a_probe_that_breaks_later_ends_no_trial(yard, gpus, sshd):
    yard.service = sshd().service({"pythonPath": str(gpus.folder)})
    yard.write(["wait:a", "wait:b", ""], trialGpuNumber=1)
    run = yard.start()
    yard.wait_starts(1)
    run.kill()
    gpus.script("echo 'Unknown Error'; exit 15")
    run = yard.start("resume", ID)
    yard.open("a")
    yard.wait_starts(2)
    run.kill()
    run = yard.start("resume", ID, "--set", "trialConcurrency=2", "--set", "trialGpuNumber=2")  # needs a new probe
    wait_for(lambda: "Unknown Error" in run.text)
    yard.open("b")
    run.finish(1)
    assert [(t["state"], t["attempts"]) for t in yard.trials()] == [("succeeded", 1)] * 2 + [("cancelled", 0)]


def test_a_remote_machine_that_lacks_the_gpus_says_so(yard, gpus, sshd):
    yard.service = sshd().service({"pythonPath": str(gpus.folder)})
    yard.write([""], trialGpuNumber=5)
    assert "the number of GPUs is 4" in yard.run(code=1).err
    assert not yard.starts()
    yard.assert_nothing_left()


def test_a_cap_without_a_gpu_count_gets_a_warning(yard):
    yard.write([""], trainingService={"platform": "local", "maxTrialNumberPerGpu": 2})
    assert "no effect without trialGpuNumber" in yard.run().err
