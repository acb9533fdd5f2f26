"""Makes sure that `sharedStorage` is mounted, on a worker or on the manager's machine."""

from __future__ import annotations

import os
import subprocess
import tempfile
from typing import Any


def ensure(storage: dict[str, Any], witness: str | None) -> None:
    """`witness` is a file that the manager has put on the storage: where it is seen, the mount is right."""
    point = os.path.expanduser(storage["point"])

    def mounted() -> bool:
        return os.path.exists(os.path.join(point, witness)) if witness else os.path.ismount(point)

    if mounted():
        return
    if not os.path.ismount(point):
        _mount(storage, point)
    if witness and not mounted():
        raise OSError(f"{point} is not the storage that is at localMountPoint. Check both mount points.")


def _mount(storage: dict[str, Any], point: str) -> None:
    env = dict(os.environ)
    if storage["type"] == "NFS":
        sudo = ["sudo", "-n"] if os.geteuid() else []
        commands = [[*sudo, "mkdir", "-p", point], [*sudo, "mount", "-t", "nfs", storage["source"], point]]
    else:
        # The key goes by the environment, so that it is neither in the process list nor on disk.
        env["AZURE_STORAGE_ACCOUNT"] = storage["account"]
        env.update({"AZURE_STORAGE_ACCESS_KEY": storage["key"]} if storage.get("key") else {})
        options = [f"--container-name={storage['source']}", f"--tmp-path={tempfile.mkdtemp(prefix='blobfuse-')}"]
        commands = [["mkdir", "-p", point], ["blobfuse2", "mount", point, *options]]
    for command in commands:
        try:
            done = subprocess.run(
                command, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=120
            )
            problem = (" ".join(done.stderr.split())[-300:] or "it failed") if done.returncode else None
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = str(error)
        if problem:
            raise OSError(
                f"sharedStorage is not mounted at {point}, and `{' '.join(command)}` says: {problem}. Mount it there."
            )
