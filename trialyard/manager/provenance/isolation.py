"""Works out what runners need to know for `isolate`, from the source and the commands."""

import contextlib
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

from trialyard.runner.code.survey import Survey, folders_above
from trialyard.runner.protocol import Isolate
from trialyard.services import credential_files
from trialyard.services.base import Service
from trialyard.services.snapshot import holds_secret, secret_values
from trialyard.services.source_files import SourceFile
from trialyard.spec.experiment import Spec
from trialyard.spec.secrets import secrets_in

LEVELS_ABOVE = 3

_GOES_UP = re.compile(
    r"""(?<![\w.])\.\.["'/]|\.parent\.parent|\.parents\[|dirname\((os\.path\.|osp\.)?dirname|pardir"""
)
_PART_OF_PATH = re.compile(r"""(?<=["'/])[\w.-]+(?=["'/\s]|$)""")
# These search a folder to any depth, and pass over links to folders.
_SEARCHES = re.compile(r"""\.walk\(|rglob|\*\*/|/\*\*|\bfind ["'$\w./]+ -|load_dataset|_from_directory""")
_INPUT_OPTION = re.compile(
    r"""(?<![\w.-])(?![\w.-]*(?:save|out|resume))[\w.-]*(?:init|pretrain|weights|load|from|teacher|base)"""
    r"""[\w.-]*[= ]+["']?([\w./][\w./=-]*)""",
    re.IGNORECASE,
)


def settings_for(service: Service, spec: Spec, files: Iterable[SourceFile], kept: Path | None) -> Isolate:
    """`files` are the service's source. Only a service that runs trials in the user's own directory has `kept` them."""
    commands = "\n".join(filter(None, spec.commands_on(service.section)))
    text = "\n".join(
        [commands, *(file.content.decode(errors="replace") for file in files if b"\0" not in file.content)]
    )
    data = [*(service.section.data or []), *(name for name in _INPUT_OPTION.findall(commands) if name.strip("./"))]
    settings: Isolate = {
        "data": data,
        "above": [],
        "private": [],
        "searchesFolders": bool(_SEARCHES.search(text)),
        "run": time.time(),
    }
    if kept:  # Code that is sent holds no secret, and has nothing above it.
        directory = os.path.realpath(service.section.trial_code_directory or ".")
        settings["above"] = _named_above(directory, "\n".join([text, *data]))
        survey = Survey(directory, {**settings, "source": str(kept)}, str(service.context.folder))
        settings["private"] = _private_files(spec, survey)
    return settings


def _named_above(directory: str, text: str) -> list[str]:
    """What lies in the folders above the directory, and the code may mean by a path such as `../models`."""
    if not _GOES_UP.search(text):
        return []
    names = set(_PART_OF_PATH.findall(text)) - {".", ".."}
    above = folders_above(directory)
    found = []
    for folder in above[:-1][:LEVELS_ABOVE]:
        with contextlib.suppress(OSError):
            found += [f"{folder}/{name}" for name in sorted(names.intersection(os.listdir(folder)))]
    return [path for path in found if path not in (directory, *above)]


def _private_files(spec: Spec, survey: Survey) -> list[str]:
    """Trials get links to these, so that no copy of a secret is ever in the experiment's folder."""
    secrets, small = secret_values(spec), set(survey.small_files())
    secret_files = {os.path.basename(secret.file) for secret in secrets_in(spec) if secret.file}
    private = []
    for name in survey.files:
        path = Path(name)
        with contextlib.suppress(OSError):
            is_credential = path.name in secret_files or credential_files.has_credential_name(path, survey.name(name))
            if is_credential or (name in small and holds_secret(path, path.read_bytes(), secrets)):
                private.append(name)
    return private
