"""`storage`: a volume that all pods mount, where trials' output folders outlive them."""

import shutil
import subprocess

from trialyard.errors import InputError
from trialyard.services.base import ServiceError
from trialyard.services.kubernetes.api import Json
from trialyard.services.kubernetes.template import NAME
from trialyard.spec.sections.kubernetes import Storage

MOUNT = "/mnt/storage"


def volume(storage: Storage) -> Json:
    if storage.storage_type == "nfs":
        return {"nfs": {"server": storage.server, "path": storage.path}}
    if storage.storage_type == "azureStorage":
        return {"azureFile": {"secretName": storage.secret_name or NAME, "shareName": storage.azure_share}}
    if not storage.claim_name:
        raise InputError("storage needs claimName: the PersistentVolumeClaim that pods are to mount.")
    return {"persistentVolumeClaim": {"claimName": storage.claim_name}}


def uses_vault(storage: Storage | None) -> bool:
    return storage is not None and storage.storage_type == "azureStorage" and not storage.secret_name


def check(storage: Storage | None) -> None:
    if uses_vault(storage) and not shutil.which("az"):
        raise InputError("Key Vault is read with Azure's `az`. Install it and log in, or set storage.secretName.")


def vault_key(storage: Storage) -> dict[str, str]:
    """What Azure Files expects in its Secret."""
    names = [f"--vault-name={storage.key_vault_name}", f"--name={storage.key_vault_key}"]
    argv = ["az", "keyvault", "secret", "show", *names, "--query", "value", "--output", "tsv"]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ServiceError(f"cannot run az: {error}") from None
    if done.returncode or not done.stdout.strip():
        problem = " ".join(done.stderr.split())[:300] or "it is empty"
        raise ServiceError(
            f"cannot read {storage.key_vault_key} from the vault {storage.key_vault_name}: {problem}", permanent=True
        )
    return {"azurestorageaccountname": str(storage.azure_account), "azurestorageaccountkey": done.stdout.strip()}
