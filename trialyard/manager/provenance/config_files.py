"""Reads the files that `{{config:FILE}}` names, and keeps them as they are when a run begins."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from trialyard.errors import InputError, did_you_mean
from trialyard.runner import layout
from trialyard.runner.secrets import secret_forms
from trialyard.services import credential_files, ignore_files
from trialyard.services.snapshot import holds_secret, secret_values
from trialyard.spec.command import config_names
from trialyard.spec.configs.config_file import ConfigFile
from trialyard.spec.document import MAX_BYTES
from trialyard.spec.experiment import Spec
from trialyard.spec.sections import Section


def path_of(section: Section, name: str) -> str:
    return os.path.abspath(os.path.join(section.trial_code_directory or ".", os.path.expanduser(name)))


def read(spec: Spec, section: Section, name: str) -> ConfigFile:
    """The file as it is now. Raises InputError if it cannot be read, or if its copies would spread a secret."""
    path = Path(path_of(section, name))
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        beside = [os.path.join(os.path.dirname(name), other.name) for other in path.parent.glob("*.*")]
        hint = did_you_mean(name, beside) or f" The path is relative to {section.trial_code_directory}."
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', error)}.{hint}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_BYTES >> 20} MB. Is this the right file?")
    config = ConfigFile(name, content)
    _refuse_secrets(spec, section, path, config)
    return config


def read_all(spec: Spec) -> dict[str, bytes]:
    """The content of each, by its path."""
    return {
        path_of(section, name): read(spec, section, name).content
        for section in spec.services
        if os.path.isdir(section.trial_code_directory or ".")
        for name in {name for command in spec.commands_on(section) for name in config_names(command or "")}
    }


def keep(experiment: Path, contents: Mapping[str, bytes]) -> dict[str, str]:
    """Gives the place of each file below the experiment's folder. It is named after its content."""
    places = {}
    for path, content in contents.items():
        places[path] = layout.kept_code(f"config-{hashlib.sha256(content).hexdigest()[:10]}")
        (experiment / places[path]).parent.mkdir(exist_ok=True)
        (experiment / places[path]).write_bytes(content)
    return places


def _refuse_secrets(spec: Spec, section: Section, path: Path, config: ConfigFile) -> None:
    """A file may be copied if it would be stored or sent with the code anyway, or has nothing secret in it."""
    directory = Path(section.trial_code_directory or ".")
    name = os.path.relpath(path, directory)
    # The code that is kept for local trials includes the settings that git ignores.
    rules = ignore_files.IgnoreRules(ignore_files.OWN_FILES if section.platform == "local" else ignore_files.FILES)
    is_left_out, prefix = name.startswith("../"), ""
    for part in [] if is_left_out else name.split("/"):
        rules = rules.entering(directory / prefix, prefix)
        prefix += part if prefix + part == name else f"{part}/"
        is_left_out |= bool(rules.ignores(prefix))
    if rules.asks_for(name):
        return
    if credential_files.has_credential_name(path, name) or holds_secret(path, config.content, secret_values(spec)):
        what = "a secret"
    elif is_left_out and (keys := [key for key, text in config.scalars() if _is_secret(key, text)]):
        what = f"a secret ('{keys[0]}') and is not part of the code"
    else:
        return
    way_out = "" if name.startswith("../") else f" To copy it all the same, add !{name} to .trialyardignore."
    raise InputError(
        f"{config.name} holds {what}, so it is not copied for each trial. "
        f"Take the secret out, and give it to the script through `env`.{way_out}"
    )


def _is_secret(key: str, text: str) -> bool:
    is_reference = text.startswith(("$", "!"))  # such as ${oc.env:TOKEN}, or !ENV TOKEN
    return not is_reference and bool(secret_forms.is_secret(key, text) or secret_forms.found_in(text))
