"""The config classes that NNI exports."""

from typing import Any, Self

from trialyard.compat.nni.config import Config, class_of
from trialyard.compat.rest import profile
from trialyard.errors import InputError
from trialyard.manager import preflight
from trialyard.spec import sections
from trialyard.spec.experiment import Spec
from trialyard.spec.load import Loaded, load_data
from trialyard.spec.node import Node, fold
from trialyard.spec.platforms import platform_of
from trialyard.spec.search import Algorithm
from trialyard.spec.sections import aml, kubernetes, openpai
from trialyard.spec.sections.kubernetes import FrameworkControllerSection
from trialyard.spec.values import PathText

_ALGORITHMS = ("tuner", "assessor", "advisor")


class AlgorithmConfig(Config, block=Algorithm): ...


class CustomAlgorithmConfig(AlgorithmConfig, code_directory="."): ...


class LocalConfig(Config, block=sections.LocalSection, platform="local"): ...


class RemoteMachineConfig(Config, block=sections.Machine): ...


class RemoteConfig(Config, block=sections.RemoteSection, platform="remote", machine_list=[]): ...


class OpenpaiConfig(Config, block=openpai.OpenPaiSection, platform="openpai"): ...


class AmlConfig(Config, block=aml.AmlSection, platform="aml"): ...


class K8sStorageConfig(Config, block=kubernetes.Storage): ...


class K8sNfsConfig(K8sStorageConfig, storage_type="nfs"): ...


class K8sAzureStorageConfig(K8sStorageConfig, storage_type="azureStorage"): ...


class KubeflowRoleConfig(Config, block=kubernetes.KubeflowRole): ...


class KubeflowConfig(Config, block=kubernetes.KubeflowSection, platform="kubeflow"): ...


class FrameworkAttemptCompletionPolicy(Config, block=kubernetes.CompletionPolicy): ...


class FrameworkControllerRoleConfig(Config, block=kubernetes.TaskRole): ...


class FrameworkControllerConfig(Config, block=FrameworkControllerSection, platform="frameworkcontroller"): ...


class SharedStorageConfig(Config, block=sections.SharedStorage): ...


class NfsConfig(SharedStorageConfig, storage_type="NFS"): ...


class AzureBlobConfig(SharedStorageConfig, storage_type="AzureBlob"): ...


class DlcConfig:
    def __init__(self, **_: Any) -> None:
        _service("dlc")  # refuses it by name


class ExperimentConfig(Config, block=Spec, more={"search_space_file": PathText, "advisor": Algorithm}):
    """Given a platform, or a list of them, it starts with those services and with algorithms that are to be filled."""

    def __init__(self, training_service_platform: str | list[str] | None = None, **values: Any) -> None:
        if any(fold(key) == "experimenttype" and value == "nas" for key, value in values.items()):
            raise InputError("NNI's architecture search is left out. See docs/migrating-from-nni.md.")
        super().__init__(**values)
        if (platform := training_service_platform) is not None:
            self.training_service = list(map(_service, platform)) if isinstance(platform, list) else _service(platform)
            for name in _ALGORITHMS:
                if getattr(self, name) is None:
                    setattr(self, name, AlgorithmConfig())

    def validate(self) -> None:
        preflight.resolved(self.loaded())

    def canonical_copy(self) -> Self:
        config = super().canonical_copy()
        config.tuner, config.advisor = config.tuner or config.advisor, None
        config.search_space = self.loaded().spec.search_space
        return config

    def json(self) -> dict[str, Any]:
        return profile.params(self.loaded().spec)

    def loaded(self) -> Loaded:
        return load_data(self._data())


def _service(platform: str) -> Config | dict[str, str]:
    """A plug-in's section has no known keys, so it stays a mapping."""
    name = platform_of(Node(platform))
    return known() if (known := class_of(name)) else {"platform": name}
