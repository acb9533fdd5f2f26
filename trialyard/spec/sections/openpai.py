"""The section of OpenPAI."""

from typing import Any, Literal, Self

from pydantic import (
    PositiveInt,
    model_validator,
)

from trialyard.errors import InputError
from trialyard.spec.secrets import Secret
from trialyard.spec.sections.base import NNI_IMAGE, Section
from trialyard.spec.values import Megabytes, PathText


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
