"""The line for bash that runs a trial again by hand, on this machine."""

import hashlib
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialyard.errors import InputError
from trialyard.runner import layout
from trialyard.runner.code.kept_code import own_files
from trialyard.runner.secrets import secret_forms
from trialyard.spec import command_secrets, literals
from trialyard.spec.command import NO_COMMAND, Command, config_names
from trialyard.spec.configs.config_file import ConfigFile, folder_of_copy
from trialyard.spec.experiment import Spec
from trialyard.spec.launch import Launch, rounds
from trialyard.spec.leases import Attempt
from trialyard.spec.load import load_stored
from trialyard.spec.records import Params, Trial
from trialyard.spec.secrets import ORIGIN_START, VARIABLE, Secret
from trialyard.spec.sections import Section
from trialyard.store.reader import Reader

EARLIER_SPECS = "earlierSpecs"  # The fact with each spec whose commands were changed, and the time when that was.

_FUNCTION_CALL = "trialyard.runner.call"  # The trials of `tune` run this module.
# What a program is taken to use if its source cannot be seen, and what a script that imports a module of ours does.
_OF_UNSEEN_CODE = {"TRIALYARD_PARAMS", "TRIALYARD_REPEAT"}
_OF_MODULES = {"trialyard": {"TRIALYARD_PARAMS", "TRIALYARD_PARAMS_PYTHON"}}
_OF_MODULES["nni"] = _OF_MODULES["trialyard"]
_VARIABLE_NAME = re.compile(r"(?:TRIALYARD|NNI)_[A-Z_]+|MASTER_(?:ADDR|PORT)")


@dataclass(frozen=True)
class Rerun:
    command: str
    repeat: int
    secrets: dict[str, str]  # the variables that the user has to set first, each with what it stands for
    is_same_code: bool | None  # None where the store does not know which code the trial ran

    def to_json(self) -> dict[str, Any]:
        return {"command": self.command, "repeat": self.repeat, "secrets": self.secrets, "sameCode": self.is_same_code}


def rerun_of(store: Reader, spec: Spec, trial: Trial, attempt: Attempt) -> Rerun | None:
    """None for a trial that has no command of the user's, or whose command can no longer be filled."""
    then = _spec_at(store, attempt.started) or spec
    section, task = _section(then, trial), then.task_of(trial)
    written = task.command or section.role_commands()[0] or section.trial_command
    if not written or written == NO_COMMAND or _FUNCTION_CALL in written:
        return None
    directory = _section(spec, trial).trial_code_directory or "."  # The project may have been moved since.
    params = _without_overwriting(trial.params)
    try:
        command = Command(written, then.placeholders(trial))
        copies = {name: _copy_of(store, attempt, name) for name in config_names(written)}
        command.read_configs(lambda name: ConfigFile(name, copies[name].read_bytes()))
        paths = {name: _path_to_use(directory, name, copy, trial) for name, copy in copies.items()}
        filled = command.filled(params, task.values, {name: shlex.quote(path) for name, path in paths.items()})
    except (InputError, OSError):
        return None
    line = _launched(task.launch, command_secrets.for_worker(written, filled))

    env, used = section.env | task.env, _used_by_code(store) | set(_VARIABLE_NAME.findall(line))
    own = {name: word for name, word in _own_variables(store, trial, params).items() if name in used}
    variables = dict(_from_env(env)) | own | dict(_search_paths(store, env, used, line))
    secrets = dict(_secrets(env, written))
    steps = [shlex.join(["cp", str(copies[name]), path]) for name, path in paths.items() if path != str(copies[name])]
    steps += [f': "${{{name}:?}}"' for name in secrets]
    steps += ["export " + " ".join(f"{name}={word}" for name, word in variables.items())] if variables else []
    return Rerun(_in_folder(directory, steps, line), trial.repeat, secrets, _is_same_code(store, spec, attempt))


def how_trials_run(spec: Spec) -> object:
    """All that a rerun takes from the spec as it was then."""
    sections = [(section.name, spec.commands_on(section), section.env) for section in spec.services]
    return sections, spec.launch


def _spec_at(store: Reader, time: float | None) -> Spec | None:
    earlier = (one["spec"] for one in store.fact(EARLIER_SPECS, []) if time is not None and time < one["until"])
    return load_stored(stored) if (stored := next(earlier, None)) else None


def _section(spec: Spec, trial: Trial) -> Section:
    sections = spec.services
    return next((section for section in sections if section.name == trial.service), sections[0])


def _without_overwriting(params: Params) -> Params:
    """PBT tells a trial where to save, and the winner's own checkpoint is there."""
    folder = params.get("save_checkpoint_dir")
    return params | {"save_checkpoint_dir": f"{folder}-again"} if folder else params


def _copy_of(store: Reader, attempt: Attempt, name: str) -> Path:
    top = store.folder.resolve() / layout.attempt_folder(attempt.trial_id, attempt.number, 0) / folder_of_copy(name)
    for folder, _, files in os.walk(top):
        path = Path(folder, os.path.basename(name))
        if path.name in files and not path.is_symlink():
            return path
    raise FileNotFoundError(top)


def _path_to_use(directory: str, name: str, copy: Path, trial: Trial) -> str:
    """A config file that names others by relative paths works only beside the original."""
    original = Path(directory, name)
    words = set(re.findall(r"[\w./-]*\w", copy.read_text(errors="replace"))) - {original.name, original.stem}
    named = (f"{original.parent}/{word}{suffix}" for word in words for suffix in ("", original.suffix))
    # Paths that start at the code directory work from anywhere, unless they name another config file.
    is_at_top = os.path.normpath(name) == original.name
    if any(os.path.exists(path) and (path.endswith(original.suffix) or not is_at_top) for path in named):
        return str(Path(name).with_stem(f"{original.stem}.trial-{trial.id}"))
    return str(copy)


def _launched(launch: Launch | None, command: str) -> str:
    """With all the ranks of one node."""
    if launch is None:
        return command
    lines = (" & ".join(map(str, steps)) + "; wait" * (len(steps) > 1) for steps in rounds(launch, command))
    return "; ".join(lines) or command


def _used_by_code(store: Reader) -> set[str]:
    """The variables and modules of ours that the source names. See manager/provenance/mentions.py."""
    mentions = store.fact("code", {}).get("mentions")
    names = _OF_UNSEEN_CODE | {"nni"} if mentions is None else set(mentions)
    return names.union(*(_OF_MODULES.get(name, ()) for name in names))


def _own_variables(store: Reader, trial: Trial, params: Params) -> dict[str, str]:
    """Each as a word for bash."""
    values = {
        "TRIALYARD_REPEAT": trial.repeat,
        "TRIALYARD_PARAMS": json.dumps(params),
        "TRIALYARD_PARAMS_PYTHON": literals.literal(params),
        **dict.fromkeys(["TRIALYARD_SEQUENCE", "NNI_TRIAL_SEQ_ID"], trial.sequence),
        # Scripts name their outputs after these, and the winner's are not to be overwritten.
        **dict.fromkeys(["TRIALYARD_TRIAL", "TRIALYARD_ATTEMPT", "NNI_TRIAL_JOB_ID"], f"{trial.id}-again"),
        **dict.fromkeys(["TRIALYARD_EXPERIMENT", "NNI_EXP_ID"], store.id),
        "TRIALYARD_NODE": 0,
        "TRIALYARD_NODES": 1,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 29500,
    }
    new_folder = f'"$(mktemp -d "$PWD/trial-{trial.sequence}-again.XXXX")"'
    return {name: shlex.quote(str(value)) for name, value in values.items() if value is not None} | {
        "TRIALYARD_OUTPUT_DIR": new_folder,
        "NNI_OUTPUT_DIR": new_folder,
        "NNI_CODE_DIR": '"$PWD"',
    }


def _from_env(env: Mapping[str, Secret | str]) -> Iterator[tuple[str, str]]:
    for name, value in env.items():
        if _is_written_secret(value):
            continue
        if isinstance(value, str):
            yield name, shlex.quote(value)
        elif value.origin != f"${{env:{name}}}":
            pieces = VARIABLE.split(value.origin)
            yield (
                name,
                "".join(f'"${{{text}}}"' if at % 2 else shlex.quote(text) for at, text in enumerate(pieces) if text),
            )


def _secrets(env: Mapping[str, Secret | str], command: str) -> Iterator[tuple[str, str]]:
    """The variables that the line cannot give a value."""
    of_command = command_secrets.variables(command)
    for name, value in env.items():
        if isinstance(value, Secret) and value.part:
            yield from [(name, value.source)] if name in of_command else []
        elif _is_written_secret(value):
            yield name, f"env.{name}"
        elif isinstance(value, Secret):
            yield from ((source, f"env.{name}") for source in VARIABLE.findall(value.origin))


def _is_written_secret(value: Secret | str) -> bool:
    return bool(secret_forms.by_form(value)) if isinstance(value, str) else value.origin.startswith(ORIGIN_START)


def _search_paths(store: Reader, env: Mapping[str, Any], used: set[str], line: str) -> Iterator[tuple[str, str]]:
    """A trial finds `python`, `trialyard.trial` and the stand-in for `nni` even where a shell does not."""
    if not shutil.which("python") and re.search(r"(?<![\w/])python\s", line) and "PATH" not in env:
        yield "PATH", f'"$PATH":{shlex.quote(os.path.dirname(sys.executable))}'
    if used & _OF_MODULES.keys():
        # They are not imported, as inside a trial that calls `tune`, the bundle's own `runner` has no such package.
        shims = Path(__file__).parents[2] / "runner/bundle/shims"
        bundle = str(max(store.folder.resolve().glob("runners/bundle-*"), default=shims))
        own = env.get("PYTHONPATH")
        rest = f":{shlex.quote(own)}" if isinstance(own, str) else '"${PYTHONPATH:+:$PYTHONPATH}"'
        yield "PYTHONPATH", shlex.quote(bundle) + rest


def _in_folder(directory: str, steps: list[str], command: str) -> str:
    """Brackets keep the variables out of the user's shell, and keep all of the command behind the `cd`."""
    command = command.strip()
    if steps or re.search(r"[;&|\n]", command):
        end = "\n" if re.search(r"#|<<", command) else ""
        command = f"({'; '.join([*steps, command])}{end})"
    return f"cd {shlex.quote(directory)} && {command}"


def _is_same_code(store: Reader, spec: Spec, attempt: Attempt) -> bool | None:
    if attempt.code is None:
        return None
    if attempt.code.hash != store.fact("code")["version"]:
        return False
    directory, rewritten = (
        Path(spec.services[0].trial_code_directory or "."),
        own_files(str(store.folder / layout.CODE)),
    )
    digests: dict[str, str] = store.fact("codeFiles")
    try:
        return all(
            hashlib.sha256((directory / name).read_bytes()).hexdigest().startswith(digest)
            for name, digest in digests.items()
            if name not in rewritten
        )
    except OSError:
        return False
