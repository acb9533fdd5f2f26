"""The `trainingService` section of each platform, and `sharedStorage`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PositiveInt,
    SerializationInfo,
    StringConstraints,
    model_validator,
)

from trialyard.errors import InputError
from trialyard.spec.base import Block
from trialyard.spec.secrets import Secret, is_literal_secret
from trialyard.spec.values import GpuList, Megabytes, PathText, Seconds

NNI_IMAGE = "msranni/nni:latest"
REQUIRED = "is required."
# The block's key -> its storageType -> the keys of that type.
STORAGE_KEYS = {
    "storage": {
        "nfs": ("server", "path"),
        "azureStorage": ("azureAccount", "azureShare", "keyVaultName", "keyVaultKey", "secretName"),
        "pvc": ("claimName", "path"),
    },
    "sharedStorage": {
        "NFS": ("nfsServer", "exportedDirectory"),
        "AzureBlob": ("storageAccountName", "containerName", "storageAccountKey"),
    },
}


def _write_variable(value: Any, info: SerializationInfo) -> Any:
    return value.written(info) if isinstance(value, Secret) else value


Env = dict[
    Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")],
    Annotated[Secret | str, PlainSerializer(_write_variable, return_type=str)],
]


class Section(Block):
    """What every service takes. The `trial...` keys override the experiment's own."""

    platform: str
    name: str | None = Field(None, pattern=r"^[\w.-]+$", description="Its label in results.")
    trial_command: str | None = None
    trial_code_directory: PathText | None = None
    trial_gpu_number: NonNegativeInt | None = None
    trial_concurrency: PositiveInt | None = Field(None, description="A cap for this service.")
    env: Env = Field(default_factory=dict)
    reuse_mode: bool = True
    lost_after: Seconds = Field(300, description="How long a worker may be unreachable.")
    orphan_timeout: Seconds | None = Field(None, description="How long an idle runner waits for a manager.")
    nni_manager_ip: str | None = Field(None, description="Accepted, and not needed.")
    debug: bool | None = None

    def role_commands(self) -> list[str | None]:
        """A command for each node of a lease, or one for all. None stands for `trialCommand`."""
        return [None]

    def with_command(self, command: str | None) -> Self:
        """The section with its roles complete: `command` and its own image go to each that has none."""
        return self


class PluginSection(Section):
    """A service from another package checks its own keys, which it finds in `model_extra`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[Any, PlainSerializer(_write_variable)]] = Field(init=False)


class GpuSharing(Block):
    use_active_gpu: bool = Field(False, description="Also use GPUs that other programs keep busy.")
    max_trial_number_per_gpu: PositiveInt = 1
    gpu_indices: GpuList | None = None


class LocalSection(GpuSharing, Section):
    platform: Literal["local"] = "local"


class Machine(GpuSharing):
    host: str = Field(description="An address, or an alias from the SSH config.")
    port: int | None = Field(None, ge=1, le=65535)
    user: str | None = None
    password: Secret | None = None
    ssh_key_file: PathText | None = None
    ssh_passphrase: Secret | None = None
    python_path: str | None = Field(None, description="A folder for the front of PATH, or an interpreter.")
    setup_command: str | None = Field(None, description="Runs once in bash; trials inherit its environment.")
    working_directory: str = Field("~/.trialyard", description="Where code and trials go on the machine.")
    trial_concurrency: PositiveInt | None = Field(None, description="A cap for this machine.")
    env: Env = Field(default_factory=dict)


class RemoteSection(Section):
    platform: Literal["remote"]
    machine_list: list[Machine] = Field(min_length=1)
    ssh_config_file: PathText | None = Field(None, description="Default: ~/.ssh/config.")


class Storage(Block):
    storage_type: Literal["nfs", "azureStorage", "pvc"]
    server: str | None = None
    path: str | None = None
    azure_account: str | None = None
    azure_share: str | None = None
    key_vault_name: str | None = None
    key_vault_key: str | None = None
    secret_name: str | None = Field(None, description="A Secret with the account's key, in place of Key Vault.")
    claim_name: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        needed = STORAGE_KEYS["storage"][self.storage_type]
        given = self.to_json().keys() - {"storageType"}
        for key in sorted(given - set(needed)):
            raise InputError(f"does not go with storageType {self.storage_type}. Remove one of them.", (key,))
        if self.storage_type != "pvc":  # NNI's form of it names no claim, which is pointed out before a run
            spared = ("keyVaultName", "keyVaultKey") if self.secret_name else ("secretName",)
            _require(self, tuple(key for key in needed if key not in spared))
        return self


class Role(Block):
    command: str | None = None
    gpu_number: NonNegativeInt = 0
    cpu_number: float | None = Field(None, gt=0)
    memory_size: Megabytes | None = None
    docker_image: str | None = Field(None, description="Default: the service's.")

    def running(self, command: str | None, image: str) -> Self:
        update = {"command": self.command or command, "docker_image": self.docker_image or image}
        return self.model_copy(update=update)


class KubeflowRole(Role):
    replicas: NonNegativeInt = 1
    code_directory: str | None = None


class CompletionPolicy(Block):
    min_failed_task_count: int = 1
    min_succeed_task_count: int = -1


class TaskRole(Role):
    name: str = "worker"
    task_number: PositiveInt = 1
    framework_attempt_completion_policy: CompletionPolicy | None = None


class PullSecret(Block):
    name: str


class ClusterSection(Section):
    kubeconfig: PathText | None = Field(None, description="Default: $KUBECONFIG, ~/.kube/config, or the pod's own.")
    context: str | None = None
    namespace: str | None = Field(None, pattern=r"^[a-z0-9-]{1,63}$", description="Default: the context's.")
    start_timeout: Seconds = Field(1800, description="How long pods may take to start.")
    storage: Storage | None = None
    service_account_name: str | None = None
    image_pull_secrets: list[PullSecret] | None = None
    node_selector: dict[str, str] | None = None
    tolerations: list[dict[str, Any]] | None = None
    resources: dict[str, str] | None = Field(None, description="More limits for each pod, such as google.com/tpu.")
    pod_template: dict[str, Any] | None = Field(None, description="An overlay. Its first container merges into ours.")

    def overlay(self) -> dict[str, Any]:
        """`podTemplate` as `metadata` and `spec`. Keys beside those two belong to the spec."""
        rest = dict(self.pod_template or {})
        metadata, spec = rest.pop("metadata", None), rest.pop("spec", None)
        return {"metadata": metadata or {}, "spec": rest | (spec or {})}

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        template = self.pod_template or {}
        for name in ("metadata", "spec"):
            if not isinstance(template.get(name) or {}, dict):
                raise InputError("expected a mapping.", ("podTemplate", name))
        key = ("podTemplate", "containers") if "containers" in template else ("podTemplate", "spec", "containers")
        containers = self.overlay()["spec"].get("containers")
        containers = [] if containers is None else containers
        if not isinstance(containers, list) or not all(isinstance(one, dict) for one in containers):
            raise InputError("expected a list of containers.", key)
        for name in ("command", "args"):
            if containers and name in containers[0]:
                raise InputError("this container runs Trialyard's runner. Use trialCommand.", (*key, 0, name))
        early = self.overlay()["spec"].get("initContainers")
        placed = [((*key, index), container) for index, container in enumerate(containers)]
        placed += [
            ((*key[:-1], "initContainers", n), one) for n, one in enumerate(early if isinstance(early, list) else [])
        ]
        for place, container in placed:
            for entry in (
                container["env"] if isinstance(container, dict) and isinstance(container.get("env"), list) else []
            ):
                if isinstance(entry, dict) and is_literal_secret(str(entry.get("name")), str(entry.get("value", ""))):
                    advice = "Move it to the service's env, or use valueFrom."
                    raise InputError(f"{entry.get('name')} would be stored and shown. {advice}", (*place, "env"))
        return self


class KubernetesSection(ClusterSection):
    platform: Literal["kubernetes"]
    docker_image: str
    cpu_number: float | None = Field(None, gt=0)
    memory_size: Megabytes | None = None


class KubeflowSection(ClusterSection):
    platform: Literal["kubeflow"]
    operator: Literal["tf-operator", "pytorch-operator", "trainer"] = "tf-operator"
    runtime: str | None = Field(None, description="For trainer: a ClusterTrainingRuntime. Default: torch-distributed.")
    docker_image: str = Field(NNI_IMAGE, description="For the roles that name none.")
    api_version: str = "v1"
    master: KubeflowRole | None = None
    worker: KubeflowRole | None = None
    ps: KubeflowRole | None = None
    max_trial_number_per_gpu: PositiveInt = 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        lacking = {"pytorch-operator": ["ps"], "trainer": ["master", "ps"]}.get(self.operator, [])
        for name, role in self.roles().items():
            if role.replicas and name in lacking:
                raise InputError(f"{self.operator} has no such role. Remove it, or change operator.", (name,))
        if self.master and self.master.replicas > 1:
            raise InputError("there can be only one master. Make the others workers.", ("master", "replicas"))
        if not any(role.replicas for name, role in self.roles().items() if name != "ps"):
            raise InputError("a trial needs a master or a worker with at least one replica.", ("worker",))
        return self

    def roles(self) -> dict[str, KubeflowRole]:
        """In the order of their nodes."""
        roles = {name: role for name in ("master", "worker", "ps") if (role := getattr(self, name))}
        return roles or {"worker": KubeflowRole()}

    def role_commands(self) -> list[str | None]:
        return [role.command for role in self.roles().values() for _ in range(role.replicas)]

    def with_command(self, command: str | None) -> Self:
        roles = {name: role.running(command, self.docker_image) for name, role in self.roles().items()}
        return self.model_copy(update=roles)


class FrameworkControllerSection(ClusterSection):
    platform: Literal["frameworkcontroller"]
    docker_image: str = Field(NNI_IMAGE, description="For the roles that name none.")
    task_roles: list[TaskRole] = Field(default_factory=lambda: [TaskRole()], min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [role.name for role in self.task_roles]
        for index, name in enumerate(names):
            if names.index(name) != index:
                raise InputError("two roles have this name. Change one.", ("taskRoles", index, "name"))
        return self

    def roles(self) -> list[TaskRole]:
        """In the order of their nodes: first a role whose success completes the attempt, and `ps` last."""

        def rank(role: TaskRole) -> tuple[bool, bool]:
            policy = role.framework_attempt_completion_policy or CompletionPolicy()
            return policy.min_succeed_task_count < 1, role.name == "ps"

        return sorted(self.task_roles, key=rank)

    def role_commands(self) -> list[str | None]:
        return [role.command for role in self.roles() for _ in range(role.task_number)]

    def with_command(self, command: str | None) -> Self:
        roles = [role.running(command, self.docker_image) for role in self.task_roles]
        return self.model_copy(update={"task_roles": roles})


class AdlNfs(Block):
    server: str
    path: str
    container_mount_path: str


class AdlCheckpoint(Block):
    storage_class: str
    storage_size: str


class AdlSection(ClusterSection):
    platform: Literal["adl"]
    docker_image: str
    code_directory: str | None = Field(None, description="Inside the container.")
    nfs: AdlNfs | None = None
    adaptive: bool = False
    max_replicas: PositiveInt | None = Field(None, description="The most that AdaptDL may give an adaptive trial.")
    checkpoint: AdlCheckpoint | None = None
    cpu_number: float | None = Field(None, gt=0)
    memory_size: Megabytes | None = None


class AmlSection(Section):
    platform: Literal["aml"]
    subscription_id: str
    resource_group: str
    workspace_name: str
    compute_target: str
    docker_image: str = NNI_IMAGE
    max_trial_number_per_gpu: PositiveInt = 1


class OpenPaiSection(Section):
    platform: Literal["openpai"]
    host: str
    username: str
    token: Secret
    trial_cpu_number: PositiveInt = 1
    trial_memory_size: Megabytes | None = None
    storage_config_name: str
    docker_image: str = NNI_IMAGE
    virtual_cluster: str | None = None
    local_storage_mount_point: PathText
    container_storage_mount_point: str
    openpai_config: dict[str, Any] | None = None
    openpai_config_file: PathText | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.openpai_config and self.openpai_config_file:
            raise InputError("openpaiConfig is given too. Keep only one.", ("openpaiConfigFile",))
        return self


class TpuSection(Section):
    platform: Literal["tpu"]
    tpu_name: str | None = None
    project: str | None = None
    zone: str
    accelerator_type: str
    runtime_version: str
    network: str | None = None
    subnetwork: str | None = None


class SlurmSection(Section):
    platform: Literal["slurm"]
    partition: str | None = None
    account: str | None = None


class RaySection(Section):
    platform: Literal["ray"]
    address: str | None = None


SECTIONS: dict[str, type[Section]] = {
    "local": LocalSection,
    "remote": RemoteSection,
    "kubernetes": KubernetesSection,
    "kubeflow": KubeflowSection,
    "frameworkcontroller": FrameworkControllerSection,
    "adl": AdlSection,
    "aml": AmlSection,
    "openpai": OpenPaiSection,
    "tpu": TpuSection,
    "slurm": SlurmSection,
    "ray": RaySection,
}


class SharedStorage(Block):
    storage_type: Literal["NFS", "AzureBlob"]
    local_mount_point: PathText
    remote_mount_point: str
    local_mounted: Literal["usermount", "nnimount", "nomount"] = "usermount"
    nfs_server: str | None = None
    exported_directory: str | None = None
    storage_account_name: str | None = None
    storage_account_key: Secret | None = None
    container_name: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        keys = STORAGE_KEYS["sharedStorage"][self.storage_type]
        _require(self, tuple(key for key in keys if key != "storageAccountKey"))
        return self


def _require(block: Block, keys: tuple[str, ...]) -> None:
    given = block.to_json()
    for key in keys:
        if key not in given:
            raise InputError(REQUIRED, (key,))
