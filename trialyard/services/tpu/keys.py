"""The key with which a TPU's workers are logged in to. It lives with the user's other keys, never in an experiment."""

import contextlib
import os
import tempfile
from pathlib import Path

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from trialyard.errors import InputError
from trialyard.spec.sections.tpu import TpuSection


def key_file(section: TpuSection) -> Path:
    return Path(section.ssh_key_file or "~/.ssh/trialyard_tpu").expanduser()


def key_line(section: TpuSection, user: str) -> str:
    """The public key as a TPU's metadata holds it. The key is made if it is missing."""
    path = key_file(section)
    try:
        if not path.exists():
            _make(path)
        key = paramiko.PKey.from_path(path)
    except OSError as error:
        raise InputError(f"Cannot keep an SSH key in {path}: {error.strerror}. Set sshKeyFile.") from None
    except Exception:  # cryptography raises several kinds.
        raise InputError(f"{path} is not a private key without a passphrase. Set sshKeyFile to a new file.") from None
    return f"{user}:{key.get_name()} {key.get_base64()} {user}"


def _make(path: Path) -> None:
    form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as file:
        file.write(Ed25519PrivateKey.generate().private_bytes(*form))
        file.flush()
        with contextlib.suppress(FileExistsError):  # Another run was faster, and may be using its key already.
            os.link(file.name, path)
