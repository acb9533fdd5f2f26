"""Recognises the files that programs log in with, which do not travel with the code."""

import os
import re
from pathlib import Path, PurePosixPath

from trialyard.runner.secrets import masking, secret_forms

FOLDERS = (".ssh", ".aws", ".azure", ".kube", ".gnupg", ".docker", ".oci", ".kaggle", ".huggingface", ".gcloud")
_NAME = re.compile(
    r"\.env([._-].+|~)?|\.envrc|[._]netrc|\.git-credentials|\.pypirc|\.pgpass|\.s3cfg|\.boto|\.vault-token"
    r"|kaggle\.json|rclone\.conf|kubeconfig(\.ya?ml)?|client_secret.*\.json|.+\.(p12|pfx|jks|ppk|keytab)"
    r"|\.?(application_default_)?credentials(\.(json|ya?ml|toml|ini|csv|db))?|\.?secrets\.(json|ya?ml|toml|ini)",
    re.IGNORECASE,
)
_EXAMPLE = re.compile(r"[._-](example|sample|template|dist)$", re.IGNORECASE)
_SCRIPTS = (".sh", ".bash", ".zsh", ".py")
# These are often plain settings, so their content decides.
_MAY_HOLD_ONE = re.compile(r".+\.env~?|\.npmrc|pip\.conf|\.condarc|\.?(\w+[_-])?(token|key)(\.txt)?", re.IGNORECASE)
_SETS_VARIABLES = re.compile(r"(.*[._-])?(env|setenv|secrets)([._-].*)?\.(sh|bash|zsh)|\.env.*\.py", re.IGNORECASE)
# Within a file, the key itself has to follow, as a program that reads keys has the first line in it too.
_PRIVATE_KEY = re.compile(
    rb"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]|[\w-]+: [^\n\\]*+)*+[A-Za-z0-9+/]{40}|client-key-data: \w"
    rb"|\A-----BEGIN [A-Z ]*PRIVATE KEY"
)


def has_credential_name(path: Path, name: str) -> bool:
    """`name` is the file's place in the folder that is sent. A link counts as what it leads to, too."""
    folders = set(PurePosixPath(name).parts[:-1]) & set(FOLDERS)
    if folders - {".docker"} or (folders and path.name == "config.json"):  # Projects keep Dockerfiles in .docker too.
        return True
    names = {path.name, os.path.basename(os.path.realpath(path))} if path.is_symlink() else {path.name}
    return any(_NAME.fullmatch(one) and not _EXAMPLE.search(one) and not one.endswith(_SCRIPTS) for one in names)


def holds_credentials(path: Path, content: bytes) -> bool:
    if _PRIVATE_KEY.search(content):  # Also in the login file of a cloud's service account.
        return True
    if _SETS_VARIABLES.fullmatch(path.name):
        return secret_forms.shows_a_secret(content.decode(errors="replace"))
    if not _MAY_HOLD_ONE.fullmatch(path.name):
        return False
    text = content.decode(errors="replace").strip()
    is_bare_token = re.fullmatch(r"[\w.+/-]+=*", text) and secret_forms.has_random_run(text)
    return bool(is_bare_token or secret_forms.found_in(text) or masking.in_variables(masking.assignments(text)))
