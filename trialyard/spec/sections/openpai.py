"""The section of OpenPAI."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from trialyard.errors import InputError
from trialyard.spec.secrets import Secret
from trialyard.spec.sections.base import NNI_IMAGE, Section
from trialyard.spec.values import Megabytes, PathText, Seconds


class OpenPaiSection(Section):
    platform: Literal["openpai"]
    host: str = Field(description="The web portal's address. Without a scheme it gets https://.")
    username: str
    token: Secret
    trial_cpu_number: PositiveInt = 1
    trial_memory_size: Megabytes | None = Field(None, description="Default: 8 GB.")
    nodes: PositiveInt = Field(1, description="Instances for each trial.")
    storage_config_name: str
    docker_image: str = NNI_IMAGE
    virtual_cluster: str | None = None
    local_storage_mount_point: PathText
    container_storage_mount_point: str
    openpai_config: dict[str, Any] | None = Field(None, description="A job protocol to use in place of ours.")
    openpai_config_file: PathText | None = None
    start_timeout: Seconds | None = Field(None, description="How long a job may wait. Default: no limit.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.openpai_config and self.openpai_config_file:
            raise InputError("openpaiConfig is given too. Keep only one.", ("openpaiConfigFile",))
        if (self.openpai_config or {}).get("secrets"):
            advice = "Move the protocol to a file of its own, and name that in openpaiConfigFile."
            raise InputError(f"these would be stored and shown. {advice}", ("openpaiConfig", "secrets"))
        return self
