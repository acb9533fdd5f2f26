"""`sharedStorage`: one folder that the manager and the workers all see. Trials' output folders go there."""

import threading
from pathlib import Path
from typing import Any

from trialyard import permissions
from trialyard.errors import InputError
from trialyard.runner.host import mounts
from trialyard.services.base import ServiceError
from trialyard.spec.sections import SharedStorage


class SharedFolder:
    def __init__(self, storage: SharedStorage, uid: str) -> None:
        self._storage = storage
        self._folder = f"trialyard/{uid}"
        self._preparing = threading.Lock()
        self.local = Path(storage.local_mount_point, self._folder)
        self.remote = f"{storage.remote_mount_point.rstrip('/')}/{self._folder}"

    def check(self) -> None:
        if self._storage.local_mounted == "usermount" and not Path(self._storage.local_mount_point).is_dir():
            raise InputError(
                "there is no such folder. Mount the storage there, or set localMounted: nnimount.",
                ("sharedStorage", "localMountPoint"),
            )

    def prepare(self) -> tuple[dict[str, Any], str | None]:
        """Sees to the manager's side, and returns the arguments for a worker's `mount`."""
        if self._storage.local_mounted == "nomount":
            return self._mount(self._storage.remote_mount_point), None
        try:
            with self._preparing:
                if self._storage.local_mounted == "nnimount" and not self.local.exists():
                    mounts.ensure(self._mount(self._storage.local_mount_point), None)
                self.local.parent.mkdir(parents=True, exist_ok=True)  # Every user's experiments are in this one.
                permissions.share_with_parent(self.local.parent)
                permissions.make_folder(self.local)
                (self.local / ".shared").touch()
        except OSError as error:
            raise ServiceError(f"on this machine: {error}", permanent=True) from None
        return self._mount(self._storage.remote_mount_point), f"{self._folder}/.shared"

    def _mount(self, point: str) -> dict[str, Any]:
        storage = self._storage
        if storage.storage_type == "NFS":
            return {"type": "NFS", "point": point, "source": f"{storage.nfs_server}:{storage.exported_directory}"}
        key = storage.storage_account_key and storage.storage_account_key.reveal()
        account = {"account": storage.storage_account_name, "key": key}
        return {"type": "AzureBlob", "point": point, "source": storage.container_name, **account}
