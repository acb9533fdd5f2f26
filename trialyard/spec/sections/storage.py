"""The experiment's `sharedStorage`."""

from typing import Literal, Self

from pydantic import (
    model_validator,
)

from trialyard.spec.base import Block
from trialyard.spec.secrets import Secret
from trialyard.spec.sections.base import STORAGE_KEYS, require
from trialyard.spec.values import PathText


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
        require(self, tuple(key for key in keys if key != "storageAccountKey"))
        return self
