"""Checks a server's key against known_hosts. A new host is recorded, and a changed key is refused."""

import contextlib
import fnmatch
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import paramiko

from trialyard.services.base import ServiceError
from trialyard.services.ssh.login import Login

_RECORDING = threading.Lock()


class UnpublishedKey(ServiceError):
    """A host has shown a key that is not among the login's `host_keys`."""


def known_types(login: Login) -> set[str]:
    """The key algorithms to ask the server for first, so that it shows a key that can be checked."""
    types = {kind for kind, _ in login.host_keys} or {kind for marker, kind, _, _ in _entries(login) if not marker}
    return types | ({"rsa-sha2-256", "rsa-sha2-512"} if "ssh-rsa" in types else set())


def check(login: Login, key: paramiko.PKey) -> str | None:
    """Returns a notice if the key was recorded."""
    name, text = _name(login), key.get_base64()
    if login.host_keys:
        if all(known != text for _, known in login.host_keys):
            raise UnpublishedKey(f"the host key of {name} is not one that its platform publishes.", permanent=True)
        return None
    with _RECORDING:
        entries = list(_entries(login))
        if any(marker == "@revoked" and known == text for marker, _, known, _ in entries):
            raise ServiceError(f"the host key of {name} is marked as revoked in known_hosts.", permanent=True)
        plain = [(known, file) for marker, _, known, file in entries if not marker]
        if any(known == text for known, _ in plain):
            return None
        if plain:
            raise ServiceError(
                f"the host key of {name} has changed, to {key.fingerprint}. Somebody may be in between. If the "
                f"machine was reinstalled, run: ssh-keygen -R '{name}' -f '{plain[0][1]}'",
                permanent=True,
            )
        if not login.accept_new_key:
            raise ServiceError(
                f"the host key of {name} is unknown, and StrictHostKeyChecking is on. Log in once with ssh.",
                permanent=True,
            )
        path = Path(login.known_hosts[0])
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            unfinished = path.is_file() and path.read_bytes()[-1:] not in (b"", b"\n")
            with path.open("a") as file:
                file.write(("\n" if unfinished else "") + f"{name} {key.get_name()} {text}\n")
        except OSError as error:
            raise ServiceError(f"cannot record its host key in {path}: {error.strerror}.", permanent=True) from None
    return None if str(path) == os.devnull else f"Recorded the host key of {name} ({key.fingerprint}) in {path}."


def _name(login: Login) -> str:
    return login.key_alias or (login.host if login.port == 22 else f"[{login.host}]:{login.port}").lower()


def _entries(login: Login) -> Iterator[tuple[str, str, str, str]]:
    """(marker, key type, key, file) for this host. paramiko's own reader stops at markers and knows no patterns."""
    for file in login.known_hosts:
        with contextlib.suppress(OSError):
            for line in Path(file).read_text(errors="replace").splitlines():
                words = line.split()
                marker = words.pop(0) if line.lstrip().startswith("@") else ""
                if len(words) >= 3 and not words[0].startswith("#") and _matches(_name(login), words[0]):
                    yield marker, words[1], words[2], file


def _matches(name: str, patterns: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            return paramiko.HostKeys.hash_host(name, patterns) == patterns
        except (ValueError, AssertionError, IndexError):
            return False
    hits = [
        p for p in patterns.lower().split(",") if fnmatch.fnmatchcase(name.lower(), p.lstrip("!").replace("[", "[[]"))
    ]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)
