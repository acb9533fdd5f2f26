"""The suites in experiments/suites/ and in the manual."""

import importlib.util
import json
import os
import sys
from collections import Counter

import pytest
import yaml

from tests.test_docs import ROOT, blocks
from tests.yard import ID

SUITES = ROOT / "experiments" / "suites"
EDGES = {
    "resnet-v4-32": "resnet-v4-8",
    "resnet-v5litepod-16": "resnet-v5litepod-4",
    "resnet-v5p-32": "resnet-v5p-8",
    "dlrm-v5p-32": "dlrm-v5p-8",
}


def need(package):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"needs {package}")


def settings(*changes):
    return [f"--set={change}" for change in changes]


def test_the_manuals_examples_plan(plan):
    first, matrix = map(plan, blocks(ROOT / "docs/suites.md", "yaml"))
    assert list(first) == ["build", "resnet-fp32", "resnet-bf16", "gemm-1024", "gemm-4096"]
    assert [run["timeLimit"] for run in matrix.values()] == [600, 3600, 3600, 600]


def test_the_tpu_suite_has_ten_runs_and_four_edges(yard):
    runs = {run["id"]: run for run in yard.json("suite", "plan", SUITES / "tpu-nightly.yml", "--json")}
    fields = ("zone", "runtimeVersion")
    assert {n: (r["nodes"], *map(r["trainingService"].get, fields), r["timeLimit"] / 60) for n, r in runs.items()} == {
        "resnet-v2-8": (1, "us-central1-c", "tpu-ubuntu2204-base", 60),
        "resnet-v3-8": (1, "us-central1-a", "tpu-ubuntu2204-base", 60),
        "resnet-v4-8": (1, "us-central2-b", "tpu-ubuntu2204-base", 60),
        "resnet-v4-32": (4, "us-central2-b", "tpu-ubuntu2204-base", 60),
        "resnet-v5litepod-4": (1, "us-west4-a", "v2-alpha-tpuv5-lite", 60),
        "resnet-v5litepod-16": (4, "us-west4-a", "v2-alpha-tpuv5-lite", 60),
        "resnet-v5p-8": (1, "us-east5-a", "v2-alpha-tpuv5", 60),
        "resnet-v5p-32": (4, "us-east5-a", "v2-alpha-tpuv5", 60),
        "dlrm-v5p-8": (1, "us-east5-a", "v2-alpha-tpuv5", 60),
        "dlrm-v5p-32": (4, "us-east5-a", "v2-alpha-tpuv5", 120),
    }
    assert {name: other for name, run in runs.items() for other in run["after"]} == EDGES
    subnetwork = runs["dlrm-v5p-8"]["trainingService"]["subnetwork"]
    assert subnetwork == "projects/my-project/regions/us-east5/subnetworks/default"
    assert {run["trainingService"]["capacity"] for run in runs.values()} == {"onDemand"}


def test_the_gpu_suite_has_thirty_recipes_on_two_channels(yard):
    runs = yard.json("suite", "plan", SUITES / "gpu-recipes.yml", "--json", "--date", "2031-05-04")
    assert Counter(run["channel"] for run in runs) == {"nightly": 30, "release": 30}
    waves = Counter(run["wave"] for run in runs if run["matrix"]["hardware"] == "a3mega")
    assert [waves[number] for number in range(1, 8)] == [12, 2, 2, 1, 1, 1, 1]
    assert all(run["nodes"] * 8 == run["matrix"]["gpus"] for run in runs)
    assert all(run["retries"] == (run["timeLimit"] <= 15 * 60) for run in runs)
    (run,) = (run for run in runs if run["id"] == "a3mega_llama3.1-405b_512gpus_fp8_maxtext@release")
    assert run["schedule"] == {"cron": "0 2 * * mon,tue,wed,fri", "timeZone": "America/Los_Angeles"}
    assert run["matrix"]["peak"] == 1978  # not that of bf16, which would double its MFU
    assert run["trainingService"]["dockerImage"].endswith("-stable:2031-05-04")


def test_256_gpus_ask_for_32_pods(yard):
    only = ("--only", "a4_llama3.1-70b_256gpus_fp8*", "--date", "2031-05-04", "--dry-run")
    (request,) = yaml.safe_load(yard.cli("suite", "run", SUITES / "gpu-recipes.yml", *only).out)["requests"]
    text = yaml.safe_dump(request)
    assert "replicas: 31" in text and "replicas: 1\n" in text
    assert text.count("nvidia.com/gpu: '8'") >= 2 and "maxtext-gpu-nightly:2031-05-04" in text


@pytest.mark.parametrize(
    ("hardware", "network", "sidecars", "settings"),
    [("a3mega", "vpc", ["tcpxo-daemon"], "/usr/local/nvidia/"), ("a3ultra", "rdma-", [], "/usr/local/gib/")],
)
def test_a_recipes_pods_are_on_the_gpus_network(yard, hardware, network, sidecars, settings):
    only = ("--only", f"{hardware}_llama3.1-8b_16gpus_bf16*", "--dry-run")
    planned = yaml.safe_load(yard.cli("suite", "run", SUITES / "gpu-recipes.yml", *only).out)
    (run,), (request,) = planned["runs"], planned["requests"]
    assert run["command"].startswith(f"source {settings}")
    assert "python3 -m maxtext.trainers.pre_train.train src/maxtext/configs/base.yml " in run["command"]
    (job,) = request["objects"]
    for role in job["spec"]["pytorchReplicaSpecs"].values():
        annotations, pod = role["template"]["metadata"]["annotations"], role["template"]["spec"]
        interfaces = json.loads(annotations["networking.gke.io/interfaces"])
        assert len({one["network"] for one in interfaces if one["network"].startswith(network)}) == 8
        assert [one["name"] for one in pod.get("initContainers", []) if one["restartPolicy"] == "Always"] == sidecars
        mounts = [mount for one in pod["containers"] + pod.get("initContainers", []) for mount in one["volumeMounts"]]
        assert {mount["name"] for mount in mounts} == {volume["name"] for volume in pod["volumes"]}
        assert settings.rstrip("/") in [mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"]]


@pytest.mark.stack
@pytest.mark.timeout(2400)
def test_the_cpu_suite_runs_locally_and_over_ssh_and_they_compare(yard, sshd, states):
    need("torch")
    server = sshd()
    remote = server.service({"pythonPath": os.path.dirname(sys.executable)})
    yard.file("services.yml", yaml.safe_dump({"remote": remote}))
    fewer = settings("repeats=1", "parameters.warmup=1", "parameters.steps=4", f"env.STAGE={yard.stage}")
    # Imports are most of a tiny run. Its optimizer imports the second module. Runs with several ranks still start cold.
    short = ("suite", "run", SUITES / "cpu.yml", *fewer, *settings("preload=[torch, torch._dynamo]"))
    both = [  # side by side, as no time is judged here
        yard.start(*short, "--id", "here"),
        yard.start(*short, "--id", "there", "--service", "remote", "--services", "services.yml"),
    ]
    for command in both:
        assert command.process.wait() == 0, command.text
    assert states("here") == states("there") and list(states("here").values()) == ["succeeded"] * 11
    assert {trial["service"] for trial in yard.trials("there")} == {"remote"}
    changes = yard.json("compare", "here", "there", "--json")["changes"]
    assert {change["run"] for change in changes if change["change"] is not None} == states("here").keys()


@pytest.mark.platform
@pytest.mark.timeout(2400)
def test_the_tpu_suite_runs_in_edge_order_and_leaves_nothing_after_a_failure(yard, rig, states):
    need("jax")
    tpu = rig("tpu")
    setup = f"export PATH={os.path.dirname(sys.executable)}:$PATH"
    # JAX on one worker of each pod, compiling each model once, keeps this short.
    yard.file("services.yml", yaml.safe_dump({"tpu": tpu.service(setupCommand=setup, runOn="worker0")}))
    tiny = settings(
        "parameters={size: tiny, framework: jax, device: '{{device}}', batch_size: 2, warmup: 1, steps: 2}",
        f"env={{JAX_COMPILATION_CACHE_DIR: '{yard.stage}', JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS: 0}}",
        "env.JAX_DISABLE_MOST_OPTIMIZATIONS=1",
        f"env.STAGE={yard.stage}",
        "values.device=cpu",
        "entries.train.matrix.include[2].device=tpu",  # both v4 runs, which find none
        "concurrency=3",
    )
    service = ("--service", "tpu", "--services", "services.yml")
    yard.cli("suite", "run", SUITES / "tpu-nightly.yml", "--id", ID, *service, *tiny, code=1)
    assert Counter(states().values()) == {"succeeded": 8, "failed": 2}
    trials = {trial["run"]: trial for trial in yard.trials()}
    assert all("tpu" in trials[name]["reason"].lower() for name in ("resnet-v4-8", "resnet-v4-32"))
    assert all(trial["metrics"]["throughput"] > 0 for trial in trials.values() if trial["state"] == "succeeded")
    assert all(trials[small]["ended"] < trials[pod]["started"] for pod, small in EDGES.items())
    # Both workloads run on v5p-8 and on v5p-32, and the second may find the first one's TPU still there.
    created = Counter(node.accelerator_type for node in tpu.cloud.created)
    assert created.pop("v5p-8") <= 2 and created.pop("v5p-32") <= 2
    assert list(created.values()) == [1] * 6
    yard.assert_nothing_left()
