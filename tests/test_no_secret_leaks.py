"""Plants a secret by every route that we know, and searches every output for it and for its first half."""

import hashlib
import json
import os
import sqlite3
import tarfile
import tempfile
import zipfile
from contextlib import closing

import pytest
import yaml
from starlette.testclient import TestClient

from tests.web.searches import Api
from tests.yard import ID, choice
from trialyard.compat.rest.routes import NniApi
from trialyard.runner import layout
from trialyard.services import snapshot
from trialyard.store.reader import Reader

IN_COMMAND = ("assigned", "flag", "bearer")
ROUTES = (*IN_COMMAND, "declared", "literal", "url", "inherited", "setup", "exported", "hook", "dotenv", "netrc", "pem")
SECRET = {route: "s9" + hashlib.sha256(route.encode()).hexdigest()[:40] for route in ROUTES}

TRAIN = """
import json, nni, os, sys
from urllib.parse import urlsplit
from trialyard import trial

seen = {"assigned": os.environ["OPENAI_API_KEY"], "flag": sys.argv[2], "bearer": sys.argv[4].split()[-1]}
seen |= {"declared": os.environ["HF_TOKEN"], "literal": os.environ["DB_PASSWORD"]}
seen |= {"url": urlsplit(os.environ["DATABASE"]).password}
seen |= {route: os.environ[name] for route, name in (("inherited", "WANDB_API_KEY"), ("exported", "WORKER_TOKEN"))
         if name in os.environ}
if os.path.exists(".env"):
    seen["dotenv"] = open(".env").read().partition("=")[2].strip()
with open(os.path.join(os.environ["STAGE"], "seen"), "a") as file:
    print(json.dumps(seen), file=file)

everything, how = " ".join(seen.values()), trial.params()["how"]
print(os.environ, sys.argv, everything)
for at, value in enumerate(seen.values()):
    trial.report(**{f"of {value}": 1})
    nni.report_intermediate_result({f"text{at}": value, f"long{at}": "x" * 970 + value})
    print("trialyard:", json.dumps({f"printed{at}": value, "step": 1}))
    print("trialyard:", json.dumps({"step": value, "loss": 1}))
if how == "fail":
    sys.exit("y" * 270 + everything)
if how == "garble":
    print("trialyard: {" + "z" * 160, everything)
elif how == "text":
    print("trialyard:", {"loss": "w" * 30 + everything})
else:
    print("trialyard:", {"loss": 0.25})
"""
KEYS = {
    "trialCommand": "OPENAI_API_KEY={assigned} python train.py --hf-token {flag} -H 'Authorization: Bearer {bearer}'",
    "onEnd": {"command": 'echo --api-key {hook} "$WANDB_API_KEY" | tee "$TRIALYARD_END_FOLDER/../../stage/hook"'},
    "env": {"HF_TOKEN": "${{env:MY_TOKEN}}", "DB_PASSWORD": "{literal}", "DATABASE": "postgres://me:{url}@db/runs"},
    "objective": {"metric": "loss", "mode": "minimize"},
    "searchSpace": {"how": choice("succeed", "garble", "text", "fail")},
    "tuner": "GridSearch",
}
SETUP = "export WORKER_TOKEN={exported}; echo --token {setup} > STAGE/setup"


def planted(data):
    if isinstance(data, dict):
        return {key: planted(value) for key, value in data.items()}
    return data.format(**SECRET) if isinstance(data, str) else data


@pytest.fixture
def project(yard, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET["declared"])
    monkeypatch.setenv("WANDB_API_KEY", SECRET["inherited"])
    yard.file("train.py", TRAIN)
    yard.file(".env", planted("SOME_API_KEY={dotenv}\n"))
    yard.file("conf/.netrc", planted("machine api.invalid login me password {netrc}\n"))
    yard.file("deploy", planted("-----BEGIN OPENSSH PRIVATE KEY-----\n{pem}\n"))
    yard.file("login.py", planted("login('{inherited}')\n"))
    yard.file("launch.sh", planted("python train.py --hf-token {flag}\n"))
    return yard


def files_below(*folders):
    found = {}
    for path in (path for folder in folders for path in folder.rglob("*")):
        if path.is_file() and not path.is_symlink():
            found[str(path)] = path.read_bytes()
            if path.name.endswith(".tar.gz"):
                found |= unpacked(path.open("rb"))
    return found


def unpacked(file):
    with file, tarfile.open(fileobj=file) as tar:
        return {f"archive/{member.name}": tar.extractfile(member).read() for member in tar if member.isfile()}


def shown(yard):
    """What every command and every API says of the experiment, and what its zip file holds."""
    trials, outputs = yard.trials(), {}
    commands = [("list",), ("status", ID), ("trials", ID), ("export", ID), ("export", ID, "-o", yard.root / "out.csv")]
    commands += [("logs", ID, trial["id"]) for trial in trials]
    commands += [
        ("report", ID, "-o", yard.root / "out.html"),
        ("nnictl", "experiment", "save", ID, "-s", "-p", yard.root),
    ]
    for command in commands:
        outputs[str(command)] = "".join(yard.cli(*command)[1:]).encode()
    outputs |= {path.name: path.read_bytes() for path in yard.root.glob("out.*")}
    with zipfile.ZipFile(yard.root / f"nni_experiment_{ID}.zip") as saved:
        outputs |= {f"zip/{name}": saved.read(name) for name in saved.namelist()}

    ours, nnis = Api().http, TestClient(NniApi(yard.folder))
    pages = ["", "/trials", "/curves", "/points", "/timeline", "/export"]
    pages += [f"/trials/{trial['id']}{page}" for trial in trials for page in ("", "/log", "/log.txt")]
    replies = [ours.get(f"/api/experiments/{ID}{page}") for page in pages]
    pages = ["experiment", "check-status", "trial-jobs", "metric-data", "export-data"]
    pages += [f"trial-file/{trial['id']}/trial.log" for trial in trials]
    replies += [nnis.get(f"/api/v1/nni/{page}") for page in pages]
    return outputs | {str(reply.url): reply.raise_for_status().content for reply in replies}


def leaks(outputs):
    halves = {route: secret[: len(secret) // 2].encode() for route, secret in SECRET.items()}
    return [(route, where) for where, content in outputs.items() for route, half in halves.items() if half in content]


def seen_by_trials(yard):
    return [json.loads(line) for line in (yard.stage / "seen").read_text().splitlines()]


@pytest.mark.parametrize(
    "platform",
    ["local", pytest.param("remote", marks=pytest.mark.ssh), pytest.param("slurm", marks=pytest.mark.platform)],
)
def test_a_planted_secret_is_in_no_output(project, platform, request, rig, monkeypatch, capfd):
    yard, expected = project, {*IN_COMMAND, "declared", "literal", "url"}
    setup = planted(SETUP).replace("STAGE", str(yard.stage))
    if platform == "remote":
        yard.service = request.getfixturevalue("sshd")().service({"setupCommand": setup})
    elif platform == "slurm":
        yard.service = rig("slurm").service() | {"setupCommand": setup}
    expected |= {"local": {"inherited", "dotenv"}, "remote": {"exported"}, "slurm": {"exported", "inherited"}}[platform]
    yard.write(**planted(KEYS), maxTrialNumber=2, trialConcurrency=2)

    console = [yard.cli("validate", "exp.yml"), yard.run("--dry-run"), yard.run("--no-ui")]
    (yard.stage / "hook").unlink()
    console += [yard.cli("resume", ID, "--no-ui", "--set", "maxTrialNumber=4")]

    assert seen_by_trials(yard) == [{route: SECRET[route] for route in expected}] * 4
    assert (yard.stage / "hook").read_text() == planted("--api-key {hook} {inherited}\n")
    assert platform == "local" or (yard.stage / "setup").read_text() == planted("--token {setup}\n")
    assert sorted(yard.states()) == ["failed", "failed", "failed", "succeeded"]
    assert yard.trials()[0]["metrics"]["loss"] == 0.25

    outputs = {"console": (str(console) + "".join(capfd.readouterr())).encode()}
    outputs |= files_below(yard.home, *yard.root.glob("sshd*"))
    assert platform != "remote" or "archive/train.py" in outputs
    with Reader(yard.folder) as store:
        outputs["requests"] = str(store.leases(released=True)).encode()
    outputs |= shown(yard)
    for name in ("MY_TOKEN", "WANDB_API_KEY"):  # as in another shell
        monkeypatch.delenv(name)
    yard.cli("report", ID, "-o", yard.root / "later.html")
    outputs["later report"] = (yard.root / "later.html").read_bytes()
    assert leaks(outputs) == []
    assert "zip/code/train.py" in outputs
    assert b"--hf-token ***" in outputs["later report"]


ROLE = {"cpuNumber": 1, "memorySize": 512, "gpuNumber": 0, "dockerImage": "image"}
SERVICES = {
    "slurm": {"setupCommand": SETUP},
    "tpu": {
        "zone": "us-east5-a",
        "acceleratorType": "v4-8",
        "runtimeVersion": "v",
        "project": "p",
        "setupCommand": SETUP,
    },
    "ray": {"address": "head.invalid:6379"},
    "aml": {"subscriptionId": "s", "resourceGroup": "g", "workspaceName": "w", "computeTarget": "c"},
    "kubernetes": {"dockerImage": "image"},
    "kubeflow": {"operator": "pytorch-operator", "worker": {**ROLE, "replicas": 1, "command": KEYS["trialCommand"]}},
    "frameworkcontroller": {"taskRoles": [{**ROLE, "name": "worker", "taskNumber": 1}]},
    "adl": {"dockerImage": "image"},
    "openpai": {
        **{"host": "pai.invalid", "username": "me", "token": "{literal}", "storageConfigName": "nfs"},
        **{"localStorageMountPoint": "/tmp", "containerStorageMountPoint": "/mnt/nfs"},
    },
}


@pytest.mark.parametrize("platform", SERVICES)
def test_no_service_is_sent_a_planted_secret(project, platform, monkeypatch):
    cluster = {"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}
    context = {"name": "c", "context": {"cluster": "c", "user": "u"}}
    config = {
        "current-context": "c",
        "clusters": [cluster],
        "contexts": [context],
        "users": [{"name": "u", "user": {}}],
    }
    monkeypatch.setenv("KUBECONFIG", str(project.file("cluster.yml", yaml.safe_dump(config))))
    taken, take = [], snapshot.Snapshot.__init__
    monkeypatch.setattr(snapshot.Snapshot, "__init__", lambda self, *given: (take(self, *given), taken.append(self))[0])
    project.write(**planted(KEYS), trainingService={"platform": platform, **planted(SERVICES[platform])})

    planned = project.run("--dry-run")
    archive = tempfile.TemporaryFile()  # noqa: SIM115
    archive.writelines(taken[0].chunks())
    archive.seek(0)
    outputs = {"request": str(planned).encode(), **unpacked(archive)}

    assert yaml.safe_load(planned.out)["requests"]
    assert "archive/train.py" in outputs
    assert leaks(outputs) == []
    for name in (".env", "conf/.netrc", "deploy"):
        assert f"{name} (credentials)" in planned.err


def test_a_suites_commands_run_and_are_shown_without_their_secrets(yard):
    command = planted('echo --token {flag} {{{{size}}}} | tee -a "$STAGE/seen"; test -e "$STAGE/gate"')
    entries = {"one": {"command": command, "matrix": {"size": [1, 2]}, "env": {"STAGE": str(yard.stage)}}}
    yard.file("s.yml", yaml.safe_dump({"entries": entries}))
    console = [yard.cli("suite", "plan", "s.yml", "--json"), yard.cli("suite", "run", "s.yml", "--id", ID, code=1)]
    yard.open()
    console.append(yard.cli("retry", ID))
    assert sorted((yard.stage / "seen").read_text().splitlines()) == [planted(f"--token {{flag}} {n}") for n in "1122"]
    assert leaks({"console": str(console).encode(), **files_below(yard.home), **shown(yard)}) == []


def test_what_an_earlier_release_has_stored_is_shown_masked_and_goes_on(yard, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", SECRET["inherited"])
    result = """echo 'trialyard: {"loss": 1}'"""
    yard.write(trialCommand=result, objective="loss", maxTrialNumber=1)
    yard.run("--no-ui")
    command = planted('echo --hf-token {flag} >> "$STAGE/seen"; ') + result
    quoted = planted(
        "could not read the line: trialyard: {{'a': '{inherited}', 'b': '{dotenv}', 'hf_token': '{declared}"
    )
    with closing(sqlite3.connect(yard.folder / "experiment.sqlite")) as db, db:
        db.execute("DELETE FROM facts WHERE name IN ('masked', 'origin', 'environment', 'code', 'codeFiles')")
        db.execute("UPDATE facts SET value = json_set(value, '$.trialCommand', ?) WHERE name = 'spec'", (command,))
        db.execute("UPDATE trials SET reason = ?, metrics = json_set(metrics, '$.a', ?)", (quoted, SECRET["flag"]))
        failure = planted("no run 3f2a9c1b7e4d5a60b1c2 of resnet50x16patch224bs256\n  | ['--hf-token', '{flag}']")
        for name, value in (("state", "failed"), ("reason", failure)):
            db.execute("UPDATE facts SET value = ? WHERE name = ?", (json.dumps(value), name))
        db.execute("UPDATE attempts SET reason = ?", (quoted,))
        db.execute("INSERT INTO measurements VALUES (0, 1, 0, 0, 0, NULL, 'a', ?, 1)", (SECRET["flag"],))
    (yard.folder / layout.log(yard.trials()[0]["id"], 1, 0)).write_text(planted("{flag} {inherited}"))
    (yard.project / "exp.yml").unlink()
    yard.file(".env", planted("SOME_API_KEY={dotenv}\n"))

    assert leaks(shown(yard)) == []
    assert "no run 3f2a9c1b7e4d5a60b1c2 of resnet50x16patch224bs256" in yard.cli("status", ID).out
    for count in (2, 3):
        yard.cli("resume", ID, "--no-ui", "--set", f"maxTrialNumber={count}")
    assert (yard.stage / "seen").read_text() == planted("--hf-token {flag}\n") * 2


def test_a_name_that_is_not_utf8_is_saved(yard):
    yard.write(
        trialCommand="""echo 'trialyard: {"loss": 1}'; touch "$TRIALYARD_OUTPUT_DIR"/$'\\xff'""", objective="loss"
    )
    (yard.project / os.fsdecode(b"caf\xe9.py")).touch()
    yard.run("--no-ui", "--set", "maxTrialNumber=1")
    assert "code/caf%E9.py" in yard.cli("nnictl", "experiment", "save", ID, "-s").err
    with zipfile.ZipFile(yard.project / f"nni_experiment_{ID}.zip") as saved:
        assert {"caf%E9.py", "%FF"} <= {os.path.basename(name) for name in saved.namelist()}
