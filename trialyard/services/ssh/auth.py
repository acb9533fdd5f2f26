"""Logs in: with the password if there is one, or else with keys from files and from the agent."""

import contextlib
import os
from collections.abc import Iterator, Sequence

import paramiko

from trialyard.services.base import ServiceError
from trialyard.services.ssh.login import Login

FEWEST_TRIES = 3  # The least number of tries that a server allows before it hangs up.
_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


def authenticate(transport: paramiko.Transport, login: Login) -> None:
    tried: list[str] = []
    try:
        if login.password is not None:
            tried.append("the password")
            transport.auth_password(login.user, login.password)
        else:
            with _agent_keys() as agent_keys:
                _try_keys(transport, login, agent_keys, tried)
    except paramiko.BadAuthenticationType as error:
        tried.append(f"which it does not take: it takes {', '.join(error.allowed_types)}")
    except paramiko.AuthenticationException as error:
        if "timeout" in str(error).lower() or "shut down" in str(error):  # The server has not refused the login.
            raise
    if not transport.is_authenticated():
        raise ServiceError(
            f"{login} refused the login. Tried: {', '.join(tried) or 'nothing, as no key was found'}. Check user, "
            "and password or sshKeyFile, or add the key to ssh-agent.",
            permanent=True,
        )


def _try_keys(
    transport: paramiko.Transport, login: Login, agent_keys: Sequence[paramiko.PKey], tried: list[str]
) -> None:
    for count, (name, key) in enumerate(_keys(login, agent_keys, tried), 1):
        if not transport.is_active() and tried:  # The server has hung up after too many wrong keys.
            return
        tried.append(name)
        try:
            transport.auth_publickey(login.user, key)
            return
        except paramiko.AuthenticationException as error:
            if isinstance(error, paramiko.BadAuthenticationType) or "timeout" in str(error).lower():
                raise
            if "shut down" in str(error) and count < FEWEST_TRIES:  # The connection dropped, which is no refusal.
                raise


def _keys(login: Login, agent_keys: Sequence[paramiko.PKey], tried: list[str]) -> Iterator[tuple[str, paramiko.PKey]]:
    """Named files first, as a server allows only a few tries."""
    locked = False
    for path in login.key_files:
        if key := _load(path, login.passphrase, tried):
            yield path, key
        else:
            locked = True
    if locked or not (login.only_these_keys and login.key_files):
        yield from (("a key of the agent", key) for key in agent_keys)
    defaults = () if login.key_files else map(os.path.expanduser, _DEFAULT_KEYS)
    for path in dict.fromkeys([*defaults, *login.spare_key_files]):
        if os.path.exists(path) and (key := _load(path, login.passphrase, tried)):
            yield path, key


def _load(path: str, passphrase: str | None, tried: list[str]) -> paramiko.PKey | None:
    problem = ""
    for secret in (None, passphrase) if passphrase else (None,):
        try:
            return paramiko.PKey.from_path(path, secret.encode() if secret else None)  # type: ignore[arg-type,unused-ignore]
        except OSError as error:
            problem = str(error.strerror)
        except Exception as error:  # cryptography raises several kinds.
            locked = "password" in str(error).lower() or "encrypted" in str(error).lower()
            problem = "needs sshPassphrase" if locked else "not a private key of a supported kind"
            problem = "wrong sshPassphrase" if secret else problem
    tried.append(f"{path} ({problem})")
    return None


@contextlib.contextmanager
def _agent_keys() -> Iterator[Sequence[paramiko.PKey]]:
    """They can sign only inside the block. There are none if ssh-agent cannot be reached."""
    with contextlib.ExitStack() as stack:
        keys: Sequence[paramiko.PKey] = ()
        with contextlib.suppress(OSError, paramiko.SSHException):
            keys = stack.enter_context(contextlib.closing(paramiko.Agent())).get_keys()
        yield keys
