"""Who to log in as, where, and through what: a machine's own fields first, then the SSH config."""

import getpass
import glob
import os
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

import paramiko

from trialyard.errors import InputError
from trialyard.spec.secrets import Secret

MAX_HOPS = 8


@dataclass(frozen=True)
class Login:
    host: str
    port: int
    user: str
    key_files: tuple[str, ...] = ()
    spare_key_files: tuple[str, ...] = ()  # These are tried last.
    only_these_keys: bool = False
    known_hosts: tuple[str, ...] = ()  # A new key goes into the first.
    host_keys: tuple[tuple[str, str], ...] = ()  # (type, key) from the platform; known_hosts is then not used
    key_alias: str | None = None
    accept_new_key: bool = True
    timeout_s: float = 15.0
    jump: "Login | None" = None
    proxy_command: str | None = None
    password: str | None = field(default=None, repr=False)
    passphrase: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.user}@{self.host}:{self.port}"

    def with_secrets(self, key_file: str | None, password: Secret | None, passphrase: Secret | None) -> "Login":
        login = replace(
            self,
            key_files=(key_file,) if key_file else self.key_files,
            password=password.reveal() if password else None,
            passphrase=passphrase.reveal() if passphrase else None,
        )
        return replace(login, jump=login.jump and _with_keys_of(login, login.jump))


def _with_keys_of(target: Login, jump: Login) -> Login:
    """A jump host is offered the machine's keys after its own. It is never sent the machine's password."""
    behind = _with_keys_of(target, jump.jump) if jump.jump else None
    return replace(jump, spare_key_files=target.key_files, passphrase=target.passphrase, jump=behind)


class Config:
    def __init__(self, path: str | None) -> None:
        file = Path(path or os.path.expanduser("~/.ssh/config"))
        try:
            self._config = paramiko.SSHConfig.from_text(_with_includes(file, 0) if path or file.exists() else "")
        except (OSError, ValueError, paramiko.SSHException) as error:
            raise InputError(f"Cannot read the SSH config {file}: {error}. Correct it, or set sshConfigFile.") from None

    def login(self, alias: str, user: str | None = None, port: int | None = None, hops: int = 0) -> Login:
        if hops > MAX_HOPS:
            raise InputError(f"The SSH config's ProxyJump for {alias} goes round in a circle. Correct it.")
        if "@" in alias:
            named, _, alias = alias.rpartition("@")
            user = user or named
        try:
            found = self._config.lookup(alias)
            port = port or int(found.get("port", 22))
            timeout_s = float(found.get("connecttimeout", Login.timeout_s))
        except (ValueError, paramiko.SSHException) as error:
            raise InputError(f"The SSH config's entry for {alias} cannot be used: {error}.") from None
        known = shlex.split(found.get("userknownhostsfile", "~/.ssh/known_hosts"))
        return Login(
            host=found["hostname"],
            port=port,
            user=user or found.get("user") or getpass.getuser(),
            key_files=tuple(found.get("identityfile", ())),
            only_these_keys=found.get("identitiesonly", "").lower() == "yes",
            known_hosts=(*map(os.path.expanduser, known), "/etc/ssh/ssh_known_hosts"),
            key_alias=found.get("hostkeyalias"),
            accept_new_key=found.get("stricthostkeychecking", "").lower() != "yes",
            timeout_s=timeout_s,
            jump=self._jump(found.get("proxyjump", "none"), hops),
            proxy_command=found.get("proxycommand"),
        )

    def _jump(self, chain: str, hops: int) -> Login | None:
        """The last hop of `a,user@b:2222`, with the earlier ones behind it."""
        if chain.lower() == "none":
            return None
        earlier, _, last = chain.rpartition(",")
        address = last.strip().removeprefix("ssh://")
        try:
            port = urlsplit(f"//{address}").port
        except ValueError:
            raise InputError(f"The SSH config's ProxyJump {chain} is not of the form user@host:port.") from None
        alias = re.sub(r":\d+$|[][]", "", address)
        login = self.login(alias, port=port, hops=hops + 1)
        return replace(login, jump=self._jump(earlier, hops + 1)) if earlier else login


def _with_includes(file: Path, depth: int) -> str:
    """paramiko passes over `Include`. After an included file, the block that held the line goes on."""
    lines, block = [], "Host *"
    for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        words = re.split(r"[\s=]+", line.strip(), maxsplit=1)
        if words[0].lower() in ("host", "match"):
            block = line
        if words[0].lower() != "include" or len(words) < 2 or depth >= MAX_HOPS:
            lines.append(line)
            continue
        for pattern in shlex.split(words[1]):
            for name in sorted(glob.glob(os.path.join(os.path.expanduser("~/.ssh"), os.path.expanduser(pattern)))):
                lines += [_with_includes(Path(name), depth + 1), block]
    return "\n".join(lines)
