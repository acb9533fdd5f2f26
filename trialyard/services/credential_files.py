"""Recognises the files that programs log in with, which do not travel with the code."""

import os
import re
from pathlib import Path, PurePosixPath

from trialyard.runner import secret_forms

FOLDERS = (".ssh", ".aws", ".azure", ".kube", ".gnupg", ".docker", ".oci", ".kaggle", ".huggingface", ".gcloud")
_NAME = re.compile(
    r"\.env([._-].+)?|\.envrc|[._]netrc|\.git-credentials|\.pypirc|\.pgpass|\.s3cfg|\.boto|\.vault-token"
    r"|kaggle\.json|rclone\.conf|kubeconfig(\.ya?ml)?|client_secret.*\.json|.+\.(p12|pfx|jks|ppk|keytab)"
    r"|\.?(application_default_)?credentials(\.(json|ya?ml|toml|ini|csv|db))?|\.?secrets\.(json|ya?ml|toml|ini)",
    re.IGNORECASE,
)
_EXAMPLE = re.compile(r"[._-](example|sample|template|dist)$", re.IGNORECASE)
# These are often plain settings, so their content decides.
_MAY_HOLD_ONE = re.compile(r".+\.env|\.npmrc|pip\.conf|\.condarc|\.?(\w+[_-])?token(\.txt)?", re.IGNORECASE)
# Within a file, the key itself has to follow, as a program that reads keys has the first line in it too.
_PRIVATE_KEY = re.compile(
    rb"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]|[\w-]+: [^\n\\]*+)*+[A-Za-z0-9+/]{40}|client-key-data: \w"
    rb"|\A-----BEGIN [A-Z ]*PRIVATE KEY"
)


def has_credential_name(path: Path, name: str) -> bool:
    """`name` is the file's place in the folder that is sent. A link counts as what it leads to, too."""
    if set(PurePosixPath(name).parts[:-1]) & set(FOLDERS):
        return True
    names = {path.name, os.path.basename(os.path.realpath(path))} if path.is_symlink() else {path.name}
    return any(_NAME.fullmatch(one) and not _EXAMPLE.search(one) for one in names)


def holds_credentials(path: Path, content: bytes) -> bool:
    if _PRIVATE_KEY.search(content):  # also in the login file of a cloud's service account
        return True
    return bool(_MAY_HOLD_ONE.fullmatch(path.name) and secret_forms.found_in(content.decode(errors="replace")))
