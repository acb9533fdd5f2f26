"""The models under real launchers, and on a worker without Trialyard."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs.sshd import free_port
from tests.yard import ID

pytestmark = pytest.mark.stack

MODEL = [sys.executable, "-m", "trialyard.models"]


def folder_of(package):
    spec = importlib.util.find_spec(package) or pytest.skip(f"needs {package}: run .ci/stacks")
    return Path(spec.origin).parents[1]


def finals(text):
    reports = [json.loads(line.partition("trialyard:")[2]) for line in text.splitlines() if "trialyard: {" in line]
    return [report for report in reports if "step" not in report]


def output(*argv):
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(600)
def test_under_torchrun():
    folder_of("torch")
    torchrun = ["torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    out = output(sys.executable, "-m", *torchrun, *meeting, Path(__file__).with_name("ranks.py"))
    results = json.loads(out.splitlines()[-1])
    assert results["resnet"]["throughput"] == pytest.approx(4000 / results["resnet"]["step_time_ms"])
    assert results["dlrm"]["step_time_ms_p50"] == results["dlrm"]["step_time_ms_p99"]  # one rank's clock ended both
    assert results["fsdp"]["tokens_per_s"] == pytest.approx(32 * results["fsdp"]["throughput"])


@pytest.mark.timeout(600)
def test_under_mpirun_one_rank_reports():
    folder_of("torch")
    mpirun = shutil.which("mpirun") or pytest.skip("needs Open MPI: run .ci/stacks")
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
    out = output(mpirun, *flags, *MODEL, "sharded-matmul", "--size=tiny", "--mode=all-gather", "--steps=3")
    (found,) = finals(out)
    assert found["info/device"] == "2 x CPU"
    assert found["tflops"] == pytest.approx(2 * 384 * 384 * 256 / 2 / found["step_time_ms"] / 1e9)


@pytest.mark.timeout(600)
def test_jax_on_two_hosts_with_two_devices_each(tmp_path):
    folder_of("jax")
    env = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "TRIALYARD_NODES": "2"}
    env["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    argv = [
        *MODEL,
        "dlrm",
        "--framework=jax",
        "--size=tiny",
        "--devices=4",
        "--batch-size=16",
        "--lr=0.2",
        "--steps=15",
    ]
    hosts = []
    try:
        for node in "01":
            with (tmp_path / node).open("w") as log:
                hosts.append(subprocess.Popen(argv, env=env | {"TRIALYARD_NODE": node}, stdout=log, stderr=log))
        codes = [host.wait() for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    first, second = ((tmp_path / node).read_text() for node in "01")
    assert codes == [0, 0], first + second
    (found,) = finals(first)
    assert found["throughput"] == pytest.approx(64_000 / found["step_time_ms"])
    assert found["loss"] < 0.65  # from 0.7
    assert "trialyard: {" not in second


def test_a_shipped_experiment_on_a_worker_that_has_torch_but_no_trialyard(yard, sshd):
    libraries = yard.root / "libraries"
    libraries.mkdir()
    for entry in folder_of("torch").iterdir():
        if "trialyard" not in entry.name:
            (libraries / entry.name).symlink_to(entry)
    yard.service = sshd().service({"pythonPath": sys.executable})
    experiment = Path(__file__).parents[2] / "experiments/models/kernel-launch.yml"
    yard.cli(
        *("run", experiment, "--id", ID, "--set", "maxTrialNumber=1", "--set", f"env.PYTHONPATH={libraries}"),
        *("--set", "trialCommand=python -S -m trialyard.models kernel-launch"),  # -S hides what is installed
        *("--set", f"trainingService={json.dumps(yard.service)}"),
    )
    (trial,) = yard.trials()
    assert (trial["state"], trial["service"]) == ("succeeded", "remote")
    assert trial["value"] == pytest.approx(1000 * trial["metrics"]["step_time_ms"] / trial["params"]["launches"])
