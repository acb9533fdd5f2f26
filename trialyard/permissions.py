"""Who may open the folders that we store work in: their owner alone, or a team that shares the folder above.

The mode of the outermost folder keeps others out, so what lies in a private one keeps the modes that the umask gives.
"""

import contextlib
import grp
import os
import pwd
import stat
import struct
import sys
from pathlib import Path

_DEFAULT_ACL = "system.posix_acl_default"


def make_folder(folder: Path, mode: int = stat.S_IRWXU) -> None:
    """Creates a folder, which is private unless its parent is shared. A folder that exists is left as it is."""
    if folder.is_dir():
        return
    # Missing parents may come to hold other things, so others can read them. The group must not be able to write
    # to them, as they would then count as shared.
    make_folder(folder.parent, 0o755)
    try:
        folder.mkdir(mode=stat.S_IRWXU if is_shared(folder.parent) else mode)
    except FileExistsError:
        if not folder.is_dir():
            raise
        return
    if is_shared(folder.parent):
        share_with_parent(folder)
        _override_umask(folder)


def is_shared(folder: Path) -> bool:
    """Whether somebody has opened the folder to a group on purpose."""
    found = folder.stat()
    # A folder that everybody may write to, such as /tmp, belongs to no team.
    group_writes = bool(found.st_mode & stat.S_IWGRP) and not found.st_mode & stat.S_IWOTH
    if _has_personal_group(found):
        # The umask 002 makes every folder writable for such a group. Only an access control list can name others.
        return group_writes and _has_default_acl(folder)
    return group_writes or bool(found.st_mode & stat.S_ISGID)


def protect(folder: Path) -> None:
    """Closes a folder of this user's that an earlier release, or a copy, left open. One that is shared stays open."""
    with contextlib.suppress(OSError):  # Some file systems are read-only, or have one mode for all files.
        found = folder.stat()
        if found.st_uid != os.geteuid() or not found.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            return
        # The umask cannot give the setgid bit, so with it the owner has shared this one folder.
        shared_alone = found.st_mode & stat.S_ISGID and is_shared(folder)
        if not shared_alone and not is_shared(folder.resolve().parent):
            folder.chmod(found.st_mode & stat.S_IRWXU)


def share_with_parent(path: Path) -> None:
    """In a shared folder, gives the group the same rights to this path as to the folder, whatever the umask is."""
    with contextlib.suppress(OSError):
        if is_shared(path.parent):
            _share(path, path.parent.stat())


def share_contents(folder: Path, since: float = 0) -> None:
    """Does the same for all of this user's files below a folder, so that the group can go on with them or delete them.

    There may be very many trials, so a trial's folder is skipped if it is shared and has not changed since `since`.
    """
    with contextlib.suppress(OSError):
        if not is_shared(folder):
            return
        model = folder.stat()
        for parent, folders, files in os.walk(folder):
            for name in [*files, *folders]:
                with contextlib.suppress(OSError):
                    path = Path(parent, name)
                    is_old_trial = path.parent == folder / "trials" and path.lstat().st_mtime < since
                    if not _share(path, model) and is_old_trial and name in folders:
                        folders.remove(name)


def owner_name(path: Path) -> str:
    user = path.stat().st_uid
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return str(user)


def _share(path: Path, model: os.stat_result) -> bool:
    """Gives a path the group, and the group's rights, of the folder `model`. Returns whether anything changed."""
    found = path.lstat()
    is_folder = stat.S_ISDIR(found.st_mode)
    # A link, hard or soft, may be to a file that also lies elsewhere.
    if found.st_uid != os.geteuid() or not (is_folder or (stat.S_ISREG(found.st_mode) and found.st_nlink == 1)):
        return False
    rights = (found.st_mode & stat.S_IRWXU) >> 3 & model.st_mode
    mode = stat.S_IMODE(found.st_mode) | rights | (stat.S_ISGID if is_folder else 0)
    if (mode, model.st_gid) == (stat.S_IMODE(found.st_mode), found.st_gid):
        return False
    # This comes first: it fails for a user who is not in the group, whose own group must not get the rights instead.
    os.chown(path, -1, model.st_gid)
    path.chmod(mode)
    return True


def _override_umask(folder: Path) -> None:
    """With a default access control list, the group can open a trial's files as soon as they are written."""
    if sys.platform != "linux" or _has_default_acl(folder):
        return
    version, owner, group, others, nobody = 2, 0x01, 0x04, 0x20, 0xFFFFFFFF
    rights = {owner: 0o7, group: folder.stat().st_mode >> 3 & 0o7, others: 0}
    entries = b"".join(struct.pack("<HHI", tag, allowed, nobody) for tag, allowed in rights.items())
    with contextlib.suppress(OSError):  # Where there are no such lists, the files open when the run ends.
        os.setxattr(folder, _DEFAULT_ACL, struct.pack("<I", version) + entries)


def _has_default_acl(folder: Path) -> bool:
    try:
        return sys.platform == "linux" and _DEFAULT_ACL in os.listxattr(folder)
    except OSError:
        return False


def _has_personal_group(found: os.stat_result) -> bool:
    """Whether its group is one that has only its owner in it, as many systems make for each user."""
    try:
        owner, group = pwd.getpwuid(found.st_uid).pw_name, grp.getgrgid(found.st_gid)
    except KeyError:
        return found.st_gid == found.st_uid
    return group.gr_name == owner and set(group.gr_mem) <= {owner}
