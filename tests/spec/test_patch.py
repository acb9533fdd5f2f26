import shutil
from pathlib import Path
from typing import Any

import pytest

from tests.spec.loading import SPACE, V1, V2, in_empty_folder, load, refusal, write  # noqa: F401
from trialyard.errors import InputError
from trialyard.spec.load import load_data, load_file
from trialyard.spec.secrets import secrets_in
from trialyard.spec.templates import FILE_NAMES, template

OLD, NEW = (f"config/{name}" for name in FILE_NAMES.values())
EXPERIMENTS = {"v1": "trainingServicePlatform: local\n" + V1, "v2": V2}
REMOTE = {
    "v1": "remote: {trainingServicePlatform: remote, maxTrialNum: 2, machineList: [{ip: b, passwd: pw}]}",
    "v2": "remote: {maxTrialNumber: 2, trainingService: {platform: remote, machineList: [{host: b, password: pw}]}}",
}
NFS = "localMountPoint: /a, remoteMountPoint: /b, nfsServer: s, exportedDirectory: /c"


def blank_files() -> None:
    Path("config").mkdir()
    for version, name in FILE_NAMES.items():
        shutil.copy(template(version), f"config/{name}")


def patched(experiment: str, section: str, *settings: str, base: str = V2) -> dict[str, Any]:
    write(NEW, f"mine: {section}")
    return load(experiment, *settings, base=base, service="mine").spec.to_file()


def machines(own: str, given: str) -> list[tuple[Any, ...]]:
    block = "{{platform: remote, machineList: {}}}".format
    found = patched(f"trainingService: {block(own)}", block(given))["trainingService"]["machineList"]
    return [(machine["host"], machine.get("user"), "password" in machine) for machine in found]


@pytest.mark.parametrize("experiment", ["v1", "v2"])
@pytest.mark.parametrize("section", ["v1", "v2"])
def test_any_version_patches_any_version(experiment: str, section: str) -> None:
    services = write("elsewhere/services.yml", REMOTE[section])
    spec = load_file(write("exp.yml", "seed: 4\n" + EXPERIMENTS[experiment]), [], "remote", services).spec
    data = spec.to_file()
    assert (data["seed"], data["maxTrialNumber"], data["trialCommand"]) == (4, 2, "python train.py")
    assert data["trainingService"]["machineList"][0]["host"] == "b"
    (secret,) = secrets_in(load_data(spec.to_store()).spec)
    assert (secret.file, secret.reveal()) == (services.absolute(), "pw")


def test_order_is_experiment_all_section_set() -> None:
    write(OLD, "all: {seed: 1, retries: 1, maxTrialNum: 1}\nlocal: {retries: 2, maxTrialNum: 2}")
    spec = load("seed: 0\ntrialConcurrency: 5", "maxTrialNumber=3", service="local").spec
    assert (spec.trial_concurrency, spec.seed, spec.retries, spec.max_trial_number) == (5, 1, 2, 3)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize(
    "block",
    [
        "{platform: local, useActiveGpu: true}",
        "{platform: remote, reuseMode: false, machineList: [{host: a, password: p}, {host: b}]}",
        "{platform: kubeflow, operator: pytorch-operator, master: {command: m, dockerImage: i}}",
        "{platform: frameworkcontroller, taskRoles: [{name: a, taskNumber: 2}, {name: b}]}",
        "{platform: adl, dockerImage: i, checkpoint: {storageClass: c, storageSize: 1Gi}}",
    ],
)
def test_a_blank_section_changes_nothing(version: str, block: str) -> None:
    plain = load(f"maxTrialNumber: 7\nnniManagerIp: n\ntrainingService: {block}").spec
    assert load_file(Path("exp.yml"), [], plain.services[0].platform, template(version)).spec == plain


def test_an_empty_spelling_yields_to_a_filled_one() -> None:
    assert patched("", "{nniManagerIp: null, nni_manager_ip: a, trainingService: local}")["nniManagerIp"] == "a"


def test_same_platform_is_merged_and_another_is_replaced() -> None:
    own = "trainingService: {platform: local, useActiveGpu: true, trialCommand: own}"
    same = patched(own, "{platform: local, gpuIndices: 1}", base=SPACE)["trainingService"]
    assert (same["useActiveGpu"], same["gpuIndices"], same["trialCommand"]) == (True, [1], "own")
    other = patched(own, "{platform: slurm}", base=SPACE)
    assert "useActiveGpu" not in other["trainingService"]
    assert other["trialCommand"] == "own"


def test_a_platform_that_cannot_run_here_can_be_replaced() -> None:
    assert load("trainingService: {platform: dlc, podCount: 1}", service="local").spec.services[0].name == "local"


def test_a_v1_experiment_may_carry_blocks_for_other_platforms() -> None:
    write(OLD, "remote: {remoteConfig: {reuse: false}}")
    data = load("machineList: [{ip: a}]", base=EXPERIMENTS["v1"], service="remote").spec.to_file()
    assert data["trainingService"]["machineList"][0]["host"] == "a"


@pytest.mark.parametrize(
    ("own", "given", "expected"),
    [
        ("[{host: a, user: u, password: p}]", "[{host: b}]", [("b", None, False)]),
        ("[{host: a, user: u, password: p}]", "[{host: a, port: 22}]", [("a", "u", True)]),
        ("[{host: a, user: u, password: p}]", "[{host: a, user: v}]", [("a", "v", False)]),
        ("[{host: a, port: 1, password: p}]", "[{host: a, port: 2}]", [("a", None, False)]),
        (
            "[{host: a, password: p}, {host: b}]",
            "[{host: b}, {host: a}]",
            [("b", None, False), ("a", None, True)],
        ),
        ("[{host: a, user: u}]", "[{host: null, password: p}]", [("a", "u", True)]),
        ("[{host: a, user: u, password: p}]", "[{user: v}]", [("a", "v", False)]),
    ],
)
def test_a_password_stays_with_its_machine(own: str, given: str, expected: list[tuple[Any, ...]]) -> None:
    assert machines(own, given) == expected


def test_a_password_without_a_host_is_not_guessed_onto_one_of_several() -> None:
    with pytest.raises(InputError, match=r"machineList\[0\].host: is required"):
        machines("[{host: a}, {host: b}]", "[{password: p}]")


def test_a_token_stays_with_its_host() -> None:
    own = (
        "trainingService: {platform: pai, host: a, username: u, token: t, storageConfigName: s,"
        " localStorageMountPoint: /a, containerStorageMountPoint: /b}"
    )
    write(OLD, "pai: {paiConfig: {host: b}}")
    assert "token: is required. Set it with: trialyard configure --ts pai --pai_token" in refusal(
        own, service="OpenPAI"
    )


@pytest.mark.parametrize("experiment", ["v1", "v2"])
@pytest.mark.parametrize(
    "section",
    [
        "{trainingServicePlatform: kubeflow, trial: {worker: {command: null, image: i}}}",
        "{trainingServicePlatform: frameworkcontroller, trial: {taskRoles: [{name: null, image: i}]}}",
        "{trainingService: {platform: kubeflow, worker: {dockerImage: i, code_directory: null}}}",
        "{trainingService: {platform: kubeflow, dockerImage: i}}",
        "{trainingService: {platform: frameworkcontroller, dockerImage: i}}",
    ],
)
def test_command_and_image_reach_the_role(experiment: str, section: str) -> None:
    block = patched("", section, base=EXPERIMENTS[experiment])["trainingService"]
    role = block.get("worker") or block["taskRoles"][0]
    assert (role["command"], role["dockerImage"]) == ("python train.py", "i")


@pytest.mark.parametrize(
    "experiment",
    [
        "trainingServicePlatform: kubeflow\ntrial: {ps: {command: serve}, worker: {command: work}}",
        "trainingService: {platform: kubeflow, ps: {command: serve}, worker: {command: work}}",
    ],
)
def test_a_roles_command_runs_locally(experiment: str) -> None:
    assert load(experiment, base=SPACE, service="local").spec.services[0].trial_command == "work"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("{dockerImage: i}", [("a", "i"), ("b", "own")]),
        ("{name: b, dockerImage: i}", [("a", "own"), ("b", "i")]),
        ("{name: c, dockerImage: i}", [("c", "i")]),
    ],
)
def test_task_roles_match_by_name_or_place(given: str, expected: list[tuple[str, str]]) -> None:
    own = """
        trainingService: {platform: frameworkcontroller, dockerImage: own, taskRoles: [{name: a}, {name: b}]}
    """
    block = patched(own, f"{{platform: frameworkcontroller, taskRoles: [{given}]}}")["trainingService"]
    assert [(role["name"], role["dockerImage"]) for role in block["taskRoles"]] == expected


def test_free_form_blocks_keep_their_spelling_and_empty_values() -> None:
    data = patched(
        "env: {a_b: 1, KEEP: 1}",
        "{env: {AB: 2, KEEP: null}, trainingService: {platform: kubernetes, dockerImage: i,"
        " podTemplate: {volumes: [{emptyDir: {}}]}}}",
    )
    assert data["env"] == {"a_b": "1", "KEEP": "1", "AB": "2"}
    assert data["trainingService"]["podTemplate"] == {"volumes": [{"emptyDir": {}}]}


def test_shared_storage_needs_a_type_and_keeps_only_that_types_fields() -> None:
    section = f"{{trainingService: local, sharedStorage: {{{NFS}, storageAccountKey: k}}}}"
    assert "sharedStorage" not in patched("", section)
    assert "no storageType" in load(service="mine").notices[-1]
    for data in (
        patched("sharedStorage: {storageType: NFS}", section),
        patched("", section, "sharedStorage.storageType=NFS"),
    ):
        assert data["sharedStorage"]["nfsServer"] == "s"
        assert "storageAccountKey" not in data["sharedStorage"]


def test_storage_that_only_names_its_type_is_dropped() -> None:
    section = "{sharedStorage: {storageType: NFS}, trainingService: {platform: kubeflow, storage: %s}}"
    data = patched("", section % "{storageType: azureStorage, azureShare: null}")
    assert "sharedStorage" not in data
    assert "storage" not in data["trainingService"]


def test_hybrid_leaves_out_a_blank_member() -> None:
    write(
        NEW,
        """
        hybrid:
          trainingService:
            - {platform: remote, machineList: [{host: a}]}
            - platform: local
            - {platform: aml, subscriptionId: null}
        """,
    )
    loaded = load("trainingService: {platform: local, useActiveGpu: true}", service="hybrid")
    assert [s.get("useActiveGpu") for s in loaded.spec.to_file()["trainingService"]] == [None, True]
    assert loaded.notices[-1] == f"{NEW}:5: hybrid.trainingService[2]: not filled in, so left out."


@pytest.mark.parametrize(
    ("service", "version", "flags"),
    [
        ("remote", "v1", "--ts remote --remote_host"),
        ("remote", "v2", "--ts remote --config_version v2 --remote_host"),
        ("hybrid", "v1", "--ts hybrid --remote_host"),
        ("hybrid", "v2", "--ts hybrid --remote_host"),
        ("aml", "v1", "--ts aml --compute_target"),
        ("pai", "v1", "--ts pai --nni_manager_nfs_mount_path"),
        ("adl", "v1", "--ts adl --nni_docker_image"),
        ("tpu", "v1", "--ts tpu --tpu_size"),
    ],
)
def test_a_missing_field_names_its_flag(service: str, version: str, flags: str) -> None:
    blank_files()
    message = refusal(base=EXPERIMENTS[version], service=service)
    assert message.startswith("config/training_service")
    assert f"is required. Set it with: trialyard configure {flags} VALUE" in message


def test_the_key_vault_flag_is_the_one_for_the_files_version() -> None:
    write(
        OLD,
        "kubeflow: {kubeflowConfig: {keyVault: {name: k}, azureStorage: {accountName: a, azureShare: s}}}",
    )
    assert "--keyvault_vaultname VALUE" in refusal(service="kubeflow")


@pytest.mark.parametrize(
    ("filled", "experiment", "picked"),
    [("v1", "v2", OLD), ("v2", "v1", NEW), ("v1 v2", "v1", OLD), ("v1 v2", "v2", NEW)],
)
def test_which_file_is_picked(filled: str, experiment: str, picked: str) -> None:
    blank_files()
    for version in filled.split():
        write(f"config/{FILE_NAMES[version]}", REMOTE[version])
    notices = load(base=EXPERIMENTS[experiment], service="remote").notices
    assert notices == [f"Using the section 'remote' of {picked}."]


def test_an_address_counts_for_more_than_presets_and_presets_for_more_than_nothing() -> None:
    write(OLD, "remote: {maxTrialNum: 1, remoteConfig: {reuse: false}}\nlocal: {trainingServicePlatform: local}")
    write(NEW, REMOTE["v2"] + "\nlocal: {trainingService: {useActiveGpu: true}}")
    for service in ("remote", "local"):
        assert NEW in load(base=EXPERIMENTS["v1"], service=service).notices[0]


def test_without_a_config_folder() -> None:
    assert load(service="local").spec == load().spec
    assert "configure --ts remote --config_version v2 --remote_host" in refusal(service="remote")
    assert not Path("config").exists()


@pytest.mark.parametrize("name", ["remot", "all"])
def test_unknown_section(name: str) -> None:
    blank_files()
    assert f"--service {name}: no such section in {NEW} or {OLD}." in refusal(service=name)
    assert refusal(service="remot").endswith("Did you mean 'remote'?")


def test_an_error_in_a_section_names_the_service_file() -> None:
    write(OLD, "remote:\n  machineList:\n    - ip: a\n      port: ssh")
    assert refusal(service="remote").startswith(f"{OLD}:4: remote.machineList[0].port: expected a number")


def test_services_needs_service() -> None:
    with pytest.raises(InputError, match="needs --service NAME"):
        load_file(write("exp.yml", V2), services=Path(OLD))
