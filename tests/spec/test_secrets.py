import json
from pathlib import Path

import pytest

from tests.spec.loading import in_empty_folder, load, refusal, write  # noqa: F401
from trialyard.errors import InputError
from trialyard.spec.experiment import Spec
from trialyard.spec.load import load_data
from trialyard.spec.secrets import file_holds_secret, reveal_all, secrets_in
from trialyard.spec.sections import PluginSection


def remote(password: str, host: str = "a") -> str:
    return f"trainingService:\n  platform: remote\n  machineList:\n  - host: {host}\n    password: {password}"


def stored(spec: Spec, *settings: str) -> Spec:
    return load_data(json.loads(json.dumps(spec.to_store())), settings).spec


def revealed(spec: Spec) -> list[str]:
    return [secret.reveal() for secret in secrets_in(spec)]


@pytest.mark.parametrize(
    "text",
    [
        remote("hunter2"),
        remote("hunter2${env:EMPTY}"),
        "trainingService: {platform: remote, machineList: [{<<: {sshPassphrase: hunter2}, host: a}]}",
        "env: {HF_TOKEN: hunter2}",
        "env: {PGPASSWORD: hunter2}",
        "env: {DATABASE: 'postgres://me:hunter2@db/x'}",
        "sharedStorage: {storageType: AzureBlob, localMountPoint: a, remoteMountPoint: b,"
        " storageAccountName: c, containerName: d, storageAccountKey: hunter2}",
    ],
)
def test_a_literal_is_written_nowhere_and_read_again(text: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("EMPTY", "")
    loaded = load(text)
    spec = loaded.spec
    assert "hunter2" not in repr([loaded, spec.services, spec.to_json(), spec.to_file(), spec.to_store()])
    assert "hunter2" not in spec.model_dump_json()
    assert {secret.file for secret in secrets_in(spec)} == {Path("exp.yml").absolute()}
    monkeypatch.chdir("/")
    assert "hunter2" in revealed(stored(stored(spec)))[0]


@pytest.mark.parametrize("password", ["0123", "1e5", "yes", "1.10", "0x1F"])
def test_a_password_that_looks_like_a_number_stays_as_typed(password: str) -> None:
    assert revealed(stored(load(remote(password)).spec)) == [password]


def test_a_variable_is_read_only_when_needed(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("PW", raising=False)
    spec = stored(load(remote("${env:PW}")).spec)
    assert "${env:PW}" in json.dumps(spec.to_json())
    with pytest.raises(InputError, match="variable PW is not set"):
        revealed(spec)
    monkeypatch.setenv("PW", "hunter2")
    assert revealed(spec) == ["hunter2"]


def test_env_keeps_plain_values_and_defers_variables(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("BASE", "/b")
    spec = load("env: {MAX_TOKENS: 010, EMPTY: '', LIB: '/a:${env:BASE}'}").spec
    assert spec.to_store()["env"] == {"MAX_TOKENS": "010", "EMPTY": "", "LIB": "/a:${env:BASE}"}
    assert reveal_all(stored(spec).env) == {"MAX_TOKENS": "010", "EMPTY": "", "LIB": "/a:/b"}


def test_one_from_the_command_line_is_asked_for_again() -> None:
    setting = "trainingService.machineList[0].password=hunter2"
    spec = load(remote(""), setting).spec
    assert "hunter2" not in json.dumps(spec.to_store())
    with pytest.raises(InputError, match=r"Give it again: --set 'trainingService.machineList\[0\].password'="):
        revealed(stored(spec))
    assert revealed(stored(spec, setting)) == ["hunter2"]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (remote(""), "is no longer in"),
        (remote("other", host="b"), "no longer the one for a"),
        (None, "needed"),
    ],
)
def test_the_file_has_changed_since(later: str | None, expected: str) -> None:
    spec = stored(load(remote("hunter2")).spec)
    Path("exp.yml").unlink()
    if later:
        load(later)
    with pytest.raises(InputError, match=expected):
        revealed(spec)


@pytest.mark.parametrize(
    "text",
    [
        *map(remote, ["*hunter2", "!hunter2", "'hunter2", "[hunter2]", "@hunter2", "hunter2: x", '"\\hunter2"']),
        remote("hunter2", host=""),
        remote("hunter2") + "\n    password: hunter2",
        remote("hunter2").replace("password", "pasword"),
        "trainingService: {platform: remote, machineList: [{host: a, password:hunter2}]}",
        "trainingService: {platform: remote, machineList: ['me:hunter2@a']}",
    ],
)
def test_errors_do_not_quote_it(text: str) -> None:
    assert "hunter2" not in refusal(text)


def test_only_experiment_and_service_files_are_taken_to_hold_secrets() -> None:
    assert file_holds_secret(write("a.yml", "pai: {paiConfig: {token: hunter2}}"))
    assert file_holds_secret(write("broken.yml", "machineList: [{passwd: hunter2"))
    assert not file_holds_secret(write("b.yml", "pai: {trainingService: {token: '${env:T}', password: null}}"))
    assert not file_holds_secret(write("tokenizer.json", '{"pad_token": "<pad>"}'))


def test_a_variable_in_the_command_is_refused() -> None:
    assert "Pass it as env:" in refusal("", "trialCommand=run --key ${env:KEY}")


def test_a_plug_in_services_secrets(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("trialyard.spec.plugins.find", lambda kind, name: name == "mine")
    spec = load("trainingService: {platform: mine, apiKey: hunter2, region: eu, nodes: 2}").spec
    assert isinstance(spec.services[0], PluginSection)
    assert spec.to_file()["trainingService"].items() >= {"apiKey": "***", "region": "eu", "nodes": 2}.items()
    assert "hunter2" not in json.dumps(spec.to_store())
    assert revealed(stored(spec)) == ["hunter2"]
