"""scripts/pipeline, as a user's CI runs it."""

import importlib.util
import json
import os
import shlex
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from tests.yard import Background

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "scripts/pipeline"


def pipeline(yard, variables, *arguments, code=0):
    env = os.environ | {"PIPELINE_ID": "ci", "PIPELINE_OUTPUT": str(yard.root / "out")} | variables
    done = subprocess.run([SCRIPT, *arguments], env=env, cwd=yard.project, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def with_this_torch(template):
    """The pod gets this Python and its libraries, but not Trialyard."""
    libraries = str(Path(importlib.util.find_spec("torch").origin).parents[1])
    (container,) = template["spec"]["containers"]
    for name, path in {"python": sys.base_prefix, "libraries": libraries}.items():
        if not Path(path).is_relative_to("/usr"):
            template["spec"]["volumes"].append({"name": name, "hostPath": {"path": path}})
            container["volumeMounts"].append({"name": name, "mountPath": path, "readOnly": True})
    variables = {"PATH": f"{Path(sys.executable).resolve().parent}:/bin:/usr/bin", "PYTHONPATH": libraries}
    container["env"] += [{"name": name, "value": value} for name, value in variables.items()]
    return template


@pytest.mark.pipeline
@pytest.mark.timeout(1200)
def test_one_experiment_on_four_services(yard, sshd, namespace):
    aml = Path(os.environ.get("TRIALYARD_TEST_AML") or pytest.skip("needs the Azure ML rig: run .ci/pipeline"))
    routes = subprocess.check_output(["ip", "-o", "route"], text=True).splitlines()
    assert all(route.startswith("10.88.0.0/24 ") for route in routes), "the Azure SDK must have no route out"
    services = ["local", "remote", "kubeflow", "aml"]
    if not (namespace.rig / "pods").exists():
        warnings.warn("THIS HOST CANNOT RUN PODS, SO THE PIPELINE LEAVES KUBEFLOW OUT", stacklevel=1)
        services.remove("kubeflow")
    server, kubeflow = sshd(), namespace.service("kubeflow")
    login = dict(word.split("=", 1) for word in shlex.split((aml / "env").read_text()) if word != "export")
    section = dict(line.split("=", 1) for line in (aml / "set").read_text().splitlines())
    variables = {
        "PIPELINE_SERVICES": " ".join(services),
        "DOCKER_IMAGE": kubeflow["dockerImage"],
        "REMOTE_HOST": "127.0.0.1",
        "REMOTE_PORT": str(server.port),
        "REMOTE_USER": server.user,
        "REMOTE_KEY_FILE": str(server.key),
        "REMOTE_PYTHON": sys.executable,
        "KUBEFLOW_NAMESPACE": namespace.name,
        "KUBEFLOW_SET": f"podTemplate={json.dumps(with_this_torch(kubeflow['podTemplate']))}",
        "AML_SUBSCRIPTION_ID": section.pop("subscriptionId"),
        "AML_RESOURCE_GROUP": section.pop("resourceGroup"),
        "AML_WORKSPACE_NAME": section.pop("workspaceName"),
        "AML_COMPUTE_TARGET": section.pop("computeTarget"),
        "AML_SET": "\n".join(f"{key}={value}" for key, value in section.items()),
    }
    shipped = {path: path.read_bytes() for path in (ROOT / "config").iterdir()}

    done = pipeline(yard, variables | login, "--set", "maxTrialNumber=1", "--set", "env.OMP_NUM_THREADS=1")

    comparison = json.loads((yard.root / "out/comparison.json").read_text())
    assert [row["service"] for row in comparison["services"]] == services
    (pair,) = comparison["pairs"]
    losses = [pair["results"][f"ci-{service}"]["value"] for service in services]
    assert losses == pytest.approx([losses[0]] * len(services))  # the same seed, on the same processor
    for service in services:
        (trial,) = yard.trials(f"ci-{service}")
        assert (trial["params"], trial["metrics"]["loss"]) == (pair["params"], pytest.approx(losses[0]))
        assert trial["metrics"]["throughput"] > 0
        assert f"ci-{service}" in done.stdout
    written = "".join(path.read_text() for path in (yard.root / "out").rglob("*.*"))
    assert login["RIG_AZURE_SECRET"] not in written + done.stdout + done.stderr
    assert {path: path.read_bytes() for path in (ROOT / "config").iterdir()} == shipped
    assert (yard.runners(), namespace.leftovers()) == ([], [])


@pytest.mark.pipeline
def test_a_service_that_fails_does_not_hold_up_the_others(yard, sshd):
    yard.write(maxTrialNumber=1)
    server = sshd()
    variables = {"PIPELINE_EXPERIMENT": "exp.yml", "PIPELINE_SERVICES": "remote local", "REMOTE_HOST": "127.0.0.1"}
    variables |= {"REMOTE_PORT": str(server.port), "REMOTE_USER": server.user, "REMOTE_PASSWORD": "not-the-password"}
    done = pipeline(yard, variables, code=1)
    assert "Failed on: remote." in done.stderr
    assert yard.states("ci-local") == ["succeeded"]
    assert "${env:REMOTE_PASSWORD}" in (yard.root / "out/config/training_service_v2.yml").read_text()


@pytest.mark.pipeline
def test_a_cancelled_pipeline_leaves_nothing(yard):
    yard.write(["wait"])
    env = os.environ | {"PIPELINE_EXPERIMENT": "exp.yml", "PIPELINE_SERVICES": "local", "PIPELINE_ID": "ci"}
    script = Background([SCRIPT], yard.root / "log", env=env, cwd=yard.project)
    try:
        yard.wait_starts(1)
    finally:
        script.signal(signal.SIGTERM)
    script.finish(130)
    assert (yard.survivors(), yard.runners()) == ([], [])
    assert [run["id"] for run in yard.json("list", "--json")] == ["ci-local"]


def test_every_missing_variable_is_named_before_anything_starts(yard):
    given = dict.fromkeys(["REMOTE_HOST", "DOCKER_IMAGE"], "") | {"REMOTE_USER": "ci"}
    done = pipeline(yard, given | {"PIPELINE_SERVICES": "local remote kubeflow"}, code=2)
    assert "Set DOCKER_IMAGE REMOTE_HOST, or" in done.stderr
    assert not (yard.root / "out").exists()
