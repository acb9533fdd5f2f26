"""SuperBench's files, run whole through `sb exec`."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.rigs.sshd import free_port
from tests.rigs.superbench import Host
from tests.yard import ID

FILE = """\
version: v0.12
superbench:
  env: {NCCL_DEBUG: WARN}
  benchmarks:
    gemm-flops:
      timeout: 5
      modes:
        - {name: local, proc_num: 2, prefix: 'CUDA_VISIBLE_DEVICES=$(({proc_rank}+4))', parallel: yes}
      parameters: {shapes: [64, '1,2'], tolerant_fail: yes, ib_dev: mlx5_$LOCAL_RANK}
    kernel-launch:
      modes: [{name: local}]
    ib-loopback:
      modes:
        - {name: local, proc_num: 2, prefix: 'PROC_RANK={proc_rank} IB_DEVICES=0,2'}
        - {name: local, proc_num: 2, prefix: 'PROC_RANK={proc_rank} IB_DEVICES=1,3'}
    resnet_models:
      modes: [{name: local, proc_num: 2}]
      frameworks: [pytorch]
      models: [resnet50, resnet152]
    nccl-bw:pairs:
      enable: false
      modes: [{name: mpi, proc_num: 1, pattern: {type: pair-wise}}]
"""
GEMM = "superbench.benchmarks.gemm-flops"
RULES = """\
superbench:
  rules:
    failed:
      function: failure_check
      criteria: 'lambda x:x>0'
      categories: FailedTest
      metrics: [gemm-flops/return_code, ib-loopback/return_code, resnet_models/pytorch-.*/return_code]
    slow:
      function: variance
      criteria: 'lambda x:x<-0.05'
      categories: Slow
      metrics: [gemm-flops/.*_flops, ib-loopback/ib_write_bw]
"""


@pytest.fixture
def here(yard, tmp_path, monkeypatch):
    """Makes this machine a host. The real `docker` is then off its PATH."""
    yard.file("sb.yaml", FILE)

    def make(**state):
        host = Host(tmp_path / "here", **state)
        monkeypatch.setenv("PATH", host.path)
        return host

    return make


@pytest.fixture
def hosts(yard, tmp_path, sshd):
    """Writes an inventory of hosts behind SSH servers."""
    yard.file("sb.yaml", FILE)

    def make(*states):
        made, lines = [], []
        for number, state in enumerate(states):
            made.append(Host(tmp_path / f"host{number}", **state))
            home = made[-1].folder
            server = sshd(config=f"SetEnv PATH={made[-1].path} HOME={home}")
            lines.append(
                f"n{number} ansible_host=127.0.0.1 ansible_port={server.port} ansible_private_key_file={server.key}"
            )
        yard.file("hosts.ini", "\n".join(lines))
        return made

    return make


def run(yard, *flags, code=0):
    return yard.cli("suite", "run", "sb.yaml", "--id", ID, *flags, code=code)


def nodes(yard):
    return [json.loads(line) for line in (yard.folder / "results-summary.jsonl").read_text().splitlines()]


def test_a_file_runs_whole_and_its_results_have_superbenchs_keys(yard, here):
    host = here(sb=True)
    assert "SuperBench runs from PATH on localhost." in run(yard).err
    models = [f"resnet_models/pytorch-{model}" for model in ("resnet50", "resnet152")]
    assert nodes(yard) == [
        {
            "gemm-flops/fp32_flops:0": 104,
            "gemm-flops/fp32_flops:1": 105,
            **{f"gemm-flops/return_code:{rank}": 0 for rank in range(2)},
            "kernel-launch/event_time": 0.005,
            "kernel-launch/wall_time": 0.01,
            "kernel-launch/return_code": 0,
            **{f"ib-loopback/ib_write_bw_8388608:{device}": 24 for device in range(4)},
            **{f"ib-loopback/return_code:{turn}": 0 for turn in range(4)},
            **{f"{model}/fp32_train_step_time": 11 for model in models},
            **{f"{model}/return_code:{rank}": 0 for model in models for rank in range(2)},
            "node": socket.gethostname(),
        }
    ]
    call = host.calls()[0]
    assert call["parameters"] == {"shapes": ["64", "1,2"], "tolerant_fail": True, "ib_dev": "mlx5_$LOCAL_RANK"}
    assert (call["env"]["NCCL_DEBUG"], call["hosts"]) == ("WARN", [socket.gethostname()])

    baseline = {"gemm-flops/fp32_flops": 110, "ib-loopback/ib_write_bw_8388608": 24}
    files = "-r", yard.file("rules.yaml", RULES), "-b", yard.file("baseline.json", json.dumps(baseline))
    (rejected,) = json.loads(yard.cli("suite", "diagnose", ID, *files, "--json", code=1).out)
    assert rejected["diagnosis/category"] == "Slow"
    assert rejected["diagnosis/issue_details"].startswith("gemm-flops/fp32_flops:0(B/L: 110.0000 VAL: 104.0000")


def test_a_benchmark_that_fails_fails_its_run_though_sb_exits_with_0(yard, here, states):
    here(sb=True)
    unknown = "superbench.benchmarks.nonesuch={modes: [{name: local}]}"
    only = "--only", "gemm-flops", "--only", "nonesuch"
    run(yard, *only, f"--set={GEMM}.parameters.failing_rank=1", f"--set={unknown}", code=1)
    assert states() == {"gemm-flops": "failed", "nonesuch": "failed"}
    first, second = (trial["reason"] for trial in yard.trials())
    assert "rank 1 failed: gemm-flops ended with SuperBench's return code 33" in first
    assert "SuperBench gave no results for nonesuch" in second
    (node,) = nodes(yard)
    assert (node["gemm-flops/return_code:0"], node["gemm-flops/return_code:1"]) == (0, 33)
    assert node["nonesuch/return_code"] == 1


def test_the_container_comes_before_the_hosts_own_sb(yard, here):
    host = here(sb=True, container=True, needs_sudo=True)
    said = run(yard, "--only", "kernel-launch", "--set=superbench.benchmarks.kernel-launch.parameters.run_count=2").err
    assert "SuperBench runs in the container sb-workspace on localhost." in said
    assert [call["env"]["HOME"] for call in host.calls()] == [str(host.container)] * 2
    assert nodes(yard)[0]["kernel-launch/1/event_time"] == 0.005


def test_a_machine_without_superbench_is_refused_before_the_start(yard, here):
    here()
    error = run(yard, code=2).err
    assert "localhost: `sb` is not on PATH." in error
    assert "No such container: sb-workspace" in error
    assert not yard.folder.exists()


def test_a_container_that_the_user_chose_is_not_replaced(yard, here):
    here(container=True)
    machine = "{host: localhost, connection: local, shellPrefix: docker exec -i mine}"
    error = run(yard, f"--set=service={{platform: remote, machineList: [{machine}]}}", code=2).err
    assert "No such container: mine" in error


def test_every_host_without_superbench_is_named(yard, hosts):
    made = hosts({}, {"sb": True}, {})
    inventory = yard.project / "hosts.ini"
    inventory.write_text(f"{inventory.read_text()}\nn3 ansible_host=127.0.0.1 ansible_port={free_port()}")
    lines = [line for line in run(yard, "-f", "hosts.ini", code=2).err.splitlines() if line.startswith("  ")]
    assert ["`sb` is not on PATH" in line for line in lines] == [True, True, False]
    assert "cannot reach" in lines[2]
    assert not yard.folder.exists() and not made[1].calls()


@pytest.mark.stack
def test_pairs_of_hosts_run_under_mpi_in_their_containers_or_without(yard, hosts):
    if not shutil.which("mpirun", path="/usr/bin"):
        pytest.skip("needs Open MPI")
    made = hosts({"container": True}, {"container": True}, {"sb": True})
    run(yard, "-f", "hosts.ini", "--set=superbench.enable=nccl-bw:pairs")
    found = [{key.removeprefix("nccl-bw:pairs/"): value for key, value in node.items()} for node in nodes(yard)]
    assert all(node.pop("node") and (node.pop("return_code:0"), node.pop("return_code:1")) == (0, 0) for node in found)
    assert found == [{"allreduce_1_0:8_busbw": 50, "allreduce_2_0:8_busbw": 50}, {"allreduce_0_0:8_busbw": 50}, {}]
    assert [len(call["hosts"]) for host in made for call in host.calls()] == [3] * 6


@pytest.mark.stack
def test_torchrun_starts_each_rank_with_ddp(yard, here):
    pytest.importorskip("torch")
    host = here(container=True)
    modes = "superbench.benchmarks.resnet_models.modes=[{name: torch.distributed, proc_num: 2, node_num: 1}]"
    run(yard, "--only", "*resnet152", f"--set={modes}")
    assert sorted((call["rank"], call["env"]["WORLD_SIZE"]) for call in host.calls()) == [(0, "2"), (1, "2")]
    assert host.calls()[0]["parameters"] == {"distributed_impl": "ddp", "distributed_backend": "nccl"}
    assert nodes(yard)[0]["resnet_models/pytorch-resnet152/fp32_train_step_time"] == 11


def test_a_rank_that_is_told_to_end_reports_what_it_has(here, tmp_path):
    here(sb=True)
    entry = {"name": "gpu-burn", "frameworks": ["none"], "parameters": {}}
    command = [sys.executable, "-m", "trialyard.models.sb_exec", json.dumps(entry)]
    env = {**os.environ, "TRIALYARD_OUTPUT_DIR": str(tmp_path)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True) as rank:
        assert rank.stdout.readline() == "burning\n"
        os.killpg(rank.pid, 15)
        assert rank.stdout.read() == 'trialyard: {"gpu_0_pass": 1}\n'
    assert rank.returncode == 124


@pytest.mark.parametrize(
    ("settings", "through_sb"),
    [
        ([], True),
        (["superbench.enable=kernel-launch"], True),
        (["superbench.built_in_models=true"], False),
        (
            [f"superbench.benchmarks.{name}.enable=false" for name in ("gemm-flops", "ib-loopback", "resnet_models")],
            False,
        ),
    ],
)
def test_built_in_models_are_used_only_for_a_file_that_they_cover(yard, settings, through_sb):
    yard.file("sb.yaml", FILE)
    runs = yard.json("suite", "plan", "sb.yaml", "--json", *(f"--set={setting}" for setting in settings))
    (command,) = (run["command"] for run in runs if run["id"] == "kernel-launch")
    assert ("trialyard.models.sb_exec" in command) == through_sb


def test_the_timeout_is_each_ranks_own(yard):
    yard.file("sb.yaml", FILE)
    gemm = yard.json("suite", "plan", "sb.yaml", "--json")[0]
    assert (gemm["timeLimit"], gemm["params"]["sb_exec"]["timeout"]) == (None, 60)
    assert (
        "sb.yaml:6" in yard.cli("suite", "plan", yard.file("sb.yaml", FILE.replace("t: 5", "t: soon")).name, code=2).err
    )
