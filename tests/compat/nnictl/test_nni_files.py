"""Any hyperparameter experiment file that NNI 3.0 accepts, we accept and read alike, or refuse for a stated reason."""

import json
import math
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.compat.nnictl import corpus
from trialyard.errors import InputError
from trialyard.manager import preflight
from trialyard.spec.document import number
from trialyard.spec.load import load_file
from trialyard.spec.secrets import MASK

# What NNI's loader lets through and we refuse: a pattern for the case, and one for our message.
REFUSED = {
    # Left out.
    "platform: dlc": "'dlc' is not supported",
    "layer_choice|tuner (PPO|Regularized|Network)": "(Architecture search|architectures, which) is out of scope",
    "advice.Advice": "custom advisors are not supported",
    "config_space: key": "config_space files are not read",
    r"searchSpace: \[1, 2\]": "searchSpace: expected a mapping",
    # Ambiguous.
    "trial_concurrency: 3": "given twice",
    "maxTrailNum": "Did you mean 'maxTrialNum'",
    r"gpuIndices: \[\]": "expected GPU numbers",
    # Invalid: under NNI too, no trial could run.
    "unifrom": "Did you mean 'uniform'",
    r"uniform, _value: \[1, 0\]": "Swap them",
    r"(PerGpu|taskNum|taskNumber)=0": "should be greater than 0",
    r"replicas=0|ps: \{replicas": "needs a master or a worker|has no such role",
    r"v1 (kubeflow|frameworkcontroller) trial(.worker|.taskRoles)?=Ellipsis": "trialCommand: is required",
    r"(torage|nfs|keyVault)\.\w+=(None|Ellipsis)": "is required",
}
# NNI's defaults, where ours is better or there is no need for one.
DEFAULTS = {"experimentType": "hpo", "logLevel": "info|debug", "port": "22", "namespace": "default"}
DEFAULTS |= {"experimentWorkingDirectory": ".*/nni-experiments", "reuseMode": "False", "trialCommand": ""}
UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "tb": 2**20, "gb": 2**10, "gi": 2**10, "kb": 2**-10, "b": 2**-20}


def ours(path):
    """The experiment in the shape of NNI's resolved config."""
    loaded = load_file(path)
    preflight.resolved(loaded)
    top = loaded.spec.to_json()
    inherited = {key: top[key] for key in ("debug", "nniManagerIp") if key in top}
    return top | {"trainingService": [inherited | section.to_json() for section in loaded.spec.services]}


def leaves(data, key=()):
    if isinstance(data, dict | list) and data:
        for name, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves([value] if name == "trainingService" and isinstance(value, dict) else value, (*key, name))
    else:
        yield key, data


def reads_alike(key, theirs, mine, text):
    name = str(key[-1])
    if theirs == mine or mine == MASK or not (theirs or mine):
        return True
    if name.endswith(("Duration", "emorySize")):
        count, unit = re.fullmatch(r"(.*?)([a-z]*)", str(theirs).lower()).groups()
        return float(count) * UNITS.get(unit, 1) == mine
    if name == "trialCpuNumber" and theirs == 0:
        return mine == 1
    if name == "reuseMode" and re.search(r"reuse(mode)?: false", text, re.IGNORECASE):
        return False
    if name in DEFAULTS and re.fullmatch(DEFAULTS[name], str(theirs)):
        return True
    return (
        name == "searchSpaceFile"  # we inline it
        or theirs == math.inf  # JSON has no such number
        or key[-2:] in [(role, "codeDirectory") for role in ("worker", "master", "ps")]  # we send the code ourselves
        or (name == "host" and theirs == f"https://{mine}")  # added on use
        or (isinstance(theirs, str) and mine is not None and number(theirs) == mine)  # 1e-5, which is text to NNI
    )


@pytest.mark.nni
def test_what_nni_accepts_we_accept_and_read_alike(yard):
    if "TRIALYARD_TEST_ISOLATED" not in os.environ:
        pytest.skip("needs the genuine NNI: run .ci/browser")
    for name, text in corpus.FILES.items():
        yard.file(name, text)
    cases = {
        yard.file(f"case-{n}.yml", yaml.dump(data, Dumper=yaml.CSafeDumper, sort_keys=False)): case
        for n, (case, data) in enumerate(corpus.cases())
    }
    judge = [os.environ["TRIALYARD_TEST_NNI_PYTHON"], Path(__file__).with_name("judge.py"), yard.project]
    verdicts = json.loads(subprocess.check_output(judge, env=os.environ | {"NNI_CONFIG_DIR": str(yard.stage)}))
    problems, reasons = [], set()
    for path, case in cases.items():
        if (theirs := verdicts[path.name]) is None:
            if "=" not in case:  # only those with a changed key may be wrong
                problems.append(f"{case}: NNI refuses it, so it shows nothing")
            continue
        try:
            mine = dict(leaves(ours(path)))
        except InputError as error:
            fitting = {one for one, says in REFUSED.items() if re.search(one, case) and re.search(says, str(error))}
            reasons |= fitting
            if not fitting or not re.search(r"\.yml:\d+: \w", str(error)):
                problems.append(f"{case}: {error}")
            continue
        for key, value in leaves(theirs) if theirs else ():
            if not reads_alike(key, value, mine.get(key), path.read_text()):
                problems.append(f"{case}: {key} is {value!r} to NNI, and {mine.get(key)!r} to us")
    assert not problems, "\n".join(problems)
    assert reasons == set(REFUSED)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"experimentType": "nas", "executionEngine": {"name": "ts"}}, "Architecture search is out of scope"),
        ({"experimentType": "compression"}, "Model compression is out of scope"),
        ({"compressionSetting": {}}, "Model compression is out of scope"),
        ({"useAnnotation": True, "searchSpace": None}, "annotations are not supported"),
        ({"multiPhase": True}, "Multi-phase trials are out of scope"),
        ({**corpus.V1, "trainingService": None, "multiPhase": True}, "multi-phase trials are not supported"),
        ({**corpus.V1, "trainingService": None, "trainingServicePlatform": "dlts"}, "'dlts' is not supported"),
        ({"trainingService": {"platform": "dlc"}}, "'dlc' is not supported"),
        (
            {"trainingService": None, "trialCommand": None, "trainingServicePlatform": "frameworkcontroller"}
            | {"frameworkcontrollerConfig": {"configPath": "job.yml"}},
            "a whole Framework of your own is not supported",
        ),
    ],
)
def test_each_omission_is_refused_by_name(yard, keys, named):
    yard.file("exp.yml", yaml.safe_dump(corpus.V2 | keys))
    assert re.search(rf"exp\.yml:\d+: .*{named}", yard.cli("validate", "exp.yml", code=2).err)


def test_doubtful_files_are_read_as_nni_does_or_refused(yard):
    def read(text):
        yard.file("exp.yml", f"searchSpacePath: space.json\ntrial: {{command: run, cpuNum: 2}}\n{text}")
        return load_file(yard.project / "exp.yml")

    yard.file("space.json", '{"norm": {"_type": "choice", "_value": [1, "Infinity"]}}')
    storage = "paiStorageConfigName: s, nniManagerNFSMountPath: ., containerNFSMountPath: /m"
    loaded = read(f"trainingServicePlatform: pai\npaiConfig: {{userName: u, token: t, host: h, cpuNum: 3, {storage}}}")
    assert loaded.spec.services[0].trial_cpu_number == 3
    assert "no effect: trial.cpuNum" in " ".join(loaded.notices)
    with pytest.raises(InputError, match="configPath: a whole Framework of your own is not supported"):
        read("trainingServicePlatform: frameworkcontroller\nframeworkcontrollerConfig: {configPath: job.yml}")
    yard.file("space.json", '{"norm": {"_type": "choice", "_value": [1,\nInfinity]}}')
    with pytest.raises(InputError, match=r"space.json:2: norm._value\[1\]: inf cannot be passed as JSON. Quote it"):
        read("trainingServicePlatform: local")


def test_nnis_ways_to_say_nothing_and_to_say_it_twice(yard):
    role = {"replicas": 1, "command": "run", "cpuNumber": 0, "memorySize": 0}
    keys = {"trial_concurrency": 2, "tunerGpuIndices": [], "assessor": {"name": "_none_", "classArgs": {}}}
    yard.file(
        "exp.yml", yaml.safe_dump(corpus.V2 | keys | {"trainingService": {"platform": "kubeflow", "worker": role}})
    )
    spec = yard.json("validate", "exp.yml", "--json")
    assert spec["trialConcurrency"] == 2
    assert not {"assessor", "tunerGpuIndices"} & spec.keys()
    assert not {"cpuNumber", "memorySize"} & spec["trainingService"]["worker"].keys()
