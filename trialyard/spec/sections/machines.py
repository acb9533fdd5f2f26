"""The sections of `local` and `remote`."""

from typing import Literal

from pydantic import (
    Field,
    PositiveInt,
)

from trialyard.spec.secrets import Secret
from trialyard.spec.sections.base import Env, GpuSharing, Section
from trialyard.spec.values import PathText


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
