"""The `trainingService` section of each platform, and `sharedStorage`."""

from trialyard.spec.sections.aml import AmlSection
from trialyard.spec.sections.base import STORAGE_KEYS, Env, GpuSharing, PluginSection, Section
from trialyard.spec.sections.kubernetes import (
    AdlSection,
    ClusterSection,
    CompletionPolicy,
    FrameworkControllerSection,
    KubeflowRole,
    KubeflowSection,
    KubernetesSection,
    Role,
    Storage,
    TaskRole,
)
from trialyard.spec.sections.machines import LocalSection, Machine, RemoteSection
from trialyard.spec.sections.openpai import OpenPaiSection
from trialyard.spec.sections.ray import RaySection
from trialyard.spec.sections.slurm import SlurmSection
from trialyard.spec.sections.storage import SharedStorage
from trialyard.spec.sections.tpu import TpuSection

__all__ = [
    "SECTIONS",
    "STORAGE_KEYS",
    "AdlSection",
    "AmlSection",
    "ClusterSection",
    "CompletionPolicy",
    "Env",
    "FrameworkControllerSection",
    "GpuSharing",
    "KubeflowRole",
    "KubeflowSection",
    "KubernetesSection",
    "LocalSection",
    "Machine",
    "OpenPaiSection",
    "PluginSection",
    "RaySection",
    "RemoteSection",
    "Role",
    "Section",
    "SharedStorage",
    "SlurmSection",
    "Storage",
    "TaskRole",
    "TpuSection",
]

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
