"""An experiment's folder on the cluster's storage, which this machine has mounted too."""

import os
import threading
from pathlib import Path

from trialyard.errors import InputError
from trialyard.runner.bundle import contents
from trialyard.runner.bundle.install import install
from trialyard.runner.transport import storage
from trialyard.runner.transport.relay import Worker
from trialyard.services.snapshot import Snapshot

_sending = threading.Lock()


def check(mount: str) -> None:
    if not (os.path.isdir(mount) and os.access(mount, os.W_OK)):
        problem = f"{mount} is not a folder that this user can write to. Mount the cluster's storage there."
        raise InputError(problem, ("localStorageMountPoint",))


def fill(mount: str, root: str, snapshot: Snapshot, mailboxes: list[str]) -> None:
    """Puts the bundle and the code there, once, and makes the mailboxes. `root` is relative to the mount."""
    folder, (name, files) = Path(mount, root), contents.contents()
    worker = Worker(str(folder.with_name(name)), folder.name)
    with _sending:
        install(str(folder.with_name(name)), files)
        if not worker.unpack(snapshot.name):
            token = os.urandom(8).hex()
            for chunk in snapshot.chunks():
                worker.upload(token, chunk)
            worker.uploaded(token, snapshot.name)
            worker.unpack(snapshot.name)
    inboxes = [folder / storage.commands_folder(mailbox) for mailbox in mailboxes]
    for inbox in inboxes:
        inbox.mkdir(parents=True, exist_ok=True)
    # A container's user is not ours. Whoever may write to the storage as a whole may here, and nobody else.
    mode = os.stat(mount).st_mode
    mode = 0o700 | (mode & 0o2070 if mode & 0o020 else 0) | (0o007 if mode & 0o002 else 0)
    below = [parent for inbox in inboxes for parent in (inbox, *inbox.parents) if parent.is_relative_to(folder)]
    for path in {folder.parent, folder.with_name(name), folder / snapshot.name, *below}:
        try:
            path.chmod(mode)
        except OSError:  # Samba and Azure mounts have one mode for all
            break
