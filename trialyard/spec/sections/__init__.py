"""The `trainingService` sections, and `sharedStorage`. The section of a platform is imported only when it is used."""

from trialyard.spec.sections.base import STORAGE_KEYS, Env, GpuSharing, PluginSection, Section
from trialyard.spec.sections.machines import LocalSection, Machine, RemoteSection
from trialyard.spec.sections.storage import SharedStorage

__all__ = [
    "STORAGE_KEYS",
    "Env",
    "GpuSharing",
    "LocalSection",
    "Machine",
    "PluginSection",
    "RemoteSection",
    "Section",
    "SharedStorage",
]
