"""NNI's stored settings as a spec. What we cannot run is noted, and never keeps the results from being imported.

None of the experiment's code is run here.
"""

import contextlib
import json
import os
import random
from pathlib import Path
from typing import Any

from trialyard.compat.algorithms import registry
from trialyard.compat.algorithms.checks import Recipe
from trialyard.compat.importing.nni.database import decoded
from trialyard.compat.importing.nni.secrets import Secrets, is_secret, with_variables
from trialyard.errors import InputError, dotted
from trialyard.search.resolution import ARCHITECTURE_SEARCH, STAND_INS, built_in
from trialyard.spec import v1
from trialyard.spec.command import NO_COMMAND
from trialyard.spec.experiment import Spec
from trialyard.spec.load import load_data, load_stored
from trialyard.spec.node import Node, fold
from trialyard.spec.records import Params
from trialyard.spec.search import UNKNOWN, Algorithm, Mode, Objective, is_space
from trialyard.spec.secrets import MASK, secrets_in

Config = dict[str, Any]

_GONE = ("experimentWorkingDirectory", "searchSpaceFile", "deprecated", "nniManagerIp")
_INHERITED = ("trialCommand", "trialCodeDirectory", "trialGpuNumber", "debug")
# What the launcher of v1 files sent beside the settings, and its key in such a file.
_SENT = {"trial_config": "trial", "machine_list": "machineList", "shared_storage_config": "sharedStorage"}


class Settings:
    """`notes` says what stands between the spec and a `resume`."""

    def __init__(self, config: Config, secrets: Secrets, tried: list[Params], code: Path | None) -> None:
        self.notes: list[str] = []
        self.schedules = False
        config = self._v2(_filled(config))
        config = {key: value for key, value in config.items() if key not in _GONE}
        if "advisor" in config:
            config["tuner"] = config.pop("advisor")
        services = self._services(config, code)
        services, config = secrets.data(self._without_secrets([services, config]))
        space = decoded(config.pop("searchSpace", None))
        spec = self._loaded(config, services)
        self.spec = self._with_algorithms(self._with_space(spec, space, tried))
        if MASK in (self.spec.trial_command or ""):
            self.notes.append(f"trialCommand has {MASK} in place of a secret. Give it again with --set.")
        for secret in secrets_in(self.spec):
            if secret.key:
                self.notes.append(f"A secret was left out. Give it again: --set {dotted(secret.key)}=...")
        for folder in dict.fromkeys(section.trial_code_directory or "." for section in self.spec.services):
            if not os.path.isdir(folder):
                self.notes.append(f"There is no folder {folder}. Give the code's place: --set trialCodeDirectory=...")

    def _v2(self, config: Config) -> Config:
        if not config.get("trainingServicePlatform"):
            return config
        sent = config.pop("clusterMetaData", None)
        for item in sent if isinstance(sent, list) else ():
            key, value = (str(item.get("key")), item.get("value")) if isinstance(item, dict) else ("", None)
            if key in ("command", "codeDir") and isinstance(trial := config.setdefault("trial", {}), dict):
                trial.setdefault(key, value)
            elif key in _SENT or key.endswith("_config"):
                config[_SENT.get(key) or key.replace("_config", "Config")] = decoded(value)
        for block in ("tuner", "assessor", "advisor"):
            if isinstance(algorithm := config.get(block), dict):
                algorithm.pop("checkpointDir", None)
                if any(key.startswith("builtin") for key in algorithm):
                    algorithm.pop("className", None)
        platform = config.pop("trainingServicePlatform")
        with contextlib.suppress(InputError):
            return dict(v1.convert(Node.of({**config, "trainingServicePlatform": platform}), []).plain())
        converted: Config = {"trainingService": {"platform": str(platform), "unconverted": True}}
        for key, value in config.items():
            try:
                converted |= v1.convert(Node.of({key: value}), []).plain()
            except InputError as error:
                self.notes.append(f"Left out: {error}")
        return converted

    def _services(self, config: Config, code: Path | None) -> list[Config]:
        """NNI has copied keys from the top level into each service, where `--set` would no longer reach them."""
        given = config.pop("trainingService", "local")
        listed = given if isinstance(given, list) and given else [given]
        services = [dict(one) if isinstance(one, dict) else {"platform": str(one)} for one in listed]
        for service in services:
            service.pop("nniManagerIp", None)
            for key in _INHERITED:
                if key in service and config.setdefault(key, service[key]) == service[key]:
                    del service[key]
            if service.get("platform") in ("local", "remote") and not service.get("reuseMode"):
                service.pop("reuseMode", None)  # NNI's default, which would give each trial a runner of its own
        if code:
            old, config["trialCodeDirectory"] = Path(str(config.get("trialCodeDirectory"))), str(code.absolute())
            for algorithm in (config.get("tuner"), config.get("assessor")):
                if isinstance(algorithm, dict) and (own := Path(str(algorithm.get("codeDirectory")))).is_relative_to(
                    old
                ):
                    algorithm["codeDirectory"] = str(code.absolute() / own.relative_to(old))
        return services

    def _without_secrets(self, data: Any, key: str = "", free: bool = False) -> Any:
        """A service's own secrets are left to the loader, which stores only their keys."""
        if isinstance(data, list):
            return [self._without_secrets(item, key, free) for item in data]
        if isinstance(data, dict) and key != "searchSpace":
            free = free or key in ("classArgs", "openpaiConfig")
            hidden = [name for name, value in data.items() if free and is_secret(name, value)]
            self.notes += [f"The secret {key}.{name} was left out. Give it again with --set." for name in hidden]
            return {name: self._without_secrets(v, name, free) for name, v in data.items() if name not in hidden}
        if isinstance(data, str) and fold(key).endswith(("command", "commands")):
            data, names = with_variables(data)
            self.notes += [f"{key} now reads a secret from ${name}. Export that, or add it to env." for name in names]
        return data

    def _loaded(self, config: Config, services: list[Config]) -> Spec:
        """Takes each key that the loader accepts."""
        kept: Config = {"searchSpace": {"x": 0}, "trialCommand": NO_COMMAND}
        for key, value in config.items():
            if problem := _problem({**kept, key: value}):
                self.notes.append(f"Left out: {problem}")
            else:
                kept[key] = value
        if "tuner" not in kept:
            kept["tuner"] = {"name": "unknown"}
        if problem := _problem({**kept, "trainingService": services}):
            # Under a name that no service has, so that a resume cannot run it somewhere else by surprise.
            self.notes.append(f"Its service cannot be used: {problem} Name another: --set trainingService=local")
            stubs = [{"platform": f"nni-{fold(service.get('platform'))}"} for service in services]
            return load_stored(load_data(kept).spec.to_store() | {"trainingService": stubs})
        if kept["trialCommand"] == NO_COMMAND:
            without = {key: value for key, value in kept.items() if key != "trialCommand"}
            if _problem({**without, "trainingService": services}):
                self.notes.append("It has no command. Give one: --set trialCommand=...")
            else:
                kept = without
        return load_data({**kept, "trainingService": services}).spec

    def _with_algorithms(self, spec: Spec) -> Spec:
        tuner, default = self._algorithm("tuner", spec.tuner)
        assessor, assessors = self._algorithm("assessor", spec.assessor) if spec.assessor else (None, None)
        mode = tuner.stated_mode or default or (assessor.stated_mode if assessor else None) or assessors
        if not mode and not _is_ours(tuner):
            self.notes.append("No direction is stored, so it maximizes. If not: --set objective.mode=minimize")
        seed = tuner.class_args.get("seed")
        seed = seed if isinstance(seed, int) and seed >= 0 else random.SystemRandom().randrange(2**31)
        objective = [Objective(mode=mode or "maximize")]
        return spec.model_copy(update={"tuner": tuner, "assessor": assessor, "objective": objective, "seed": seed})

    def _algorithm(self, block: str, algorithm: Algorithm) -> tuple[Algorithm, Mode | None]:
        """Under our name for it, and with its default direction."""
        short = fold(algorithm.name).removesuffix("tuner")
        if algorithm.class_name:
            code = algorithm.code_directory
            if code and not os.path.isdir(code):
                self.notes.append(f"There is no folder {code}. Give its place: --set {block}.codeDirectory=...")
            return algorithm, Recipe(block, algorithm.name, algorithm.class_name, code).written_mode
        if short in STAND_INS:
            return algorithm, STAND_INS[short][1]
        if short in ARCHITECTURE_SEARCH:
            self.notes.append(f"{algorithm.name} searches network architectures, which is out of scope.")
            return algorithm, "maximize"
        kind = "tuner" if block == "tuner" else "stopper"
        try:
            bare, found = built_in(kind, block, Algorithm(name=algorithm.name))
            self.schedules |= getattr(found, "schedules", False)
        except InputError as error:
            with contextlib.suppress(InputError):
                if any(entry.goes_by(algorithm.name) for entry in registry.registered()):
                    return algorithm, None
            self.notes.append(f"{error} Register it, or name another: --set {block}=...")
            return algorithm, None
        if getattr(found, "schedules", False):
            self.notes.append(f"{bare.name} begins a new schedule: it does not promote the imported trials.")
        try:
            algorithm = built_in(kind, block, algorithm)[0]
        except InputError as error:
            self.notes.append(f"{error} Correct it with --set.")
        return algorithm.model_copy(update={"name": bare.name}), getattr(found, "default_mode", None)

    def _with_space(self, spec: Spec, given: Any, tried: list[Params]) -> Spec:
        """NNI runs spaces that we refuse, such as one with a misspelt type."""
        space = json.loads(json.dumps(given), parse_constant=str) if isinstance(given, dict) else {}
        if not is_space(space) and _is_ours(spec.tuner):
            for name in space or dict.fromkeys(name for params in tried for name in params):
                if not is_space({name: space.get(name)}):
                    seen = list({json.dumps(p[name]): p[name] for p in tried if name in p}.values())
                    space[name] = {"_type": "choice", "_value": seen}
                    space[name] = space[name] if is_space({name: space[name]}) else UNKNOWN
                    self.notes.append(
                        f"searchSpace.{name} is not valid here, so it became a choice of the values that were tried. "
                        "Give it again with --set."
                    )
            space = space if is_space(space) else {"parameters": UNKNOWN}
        return spec.model_copy(update={"search_space": space})


def _is_ours(tuner: Algorithm) -> bool:
    with contextlib.suppress(InputError):
        return not tuner.class_name and bool(built_in("tuner", "tuner", Algorithm(name=tuner.name)))
    return False


def _problem(config: Config) -> str | None:
    try:
        load_data(config)
    except InputError as error:
        return str(error.problems[0])
    return None


def _filled(data: Any, key: str = "") -> Any:
    """A copy without the keys that are null."""
    if isinstance(data, dict) and key not in ("searchSpace", "classArgs"):
        return {name: _filled(value, name) for name, value in data.items() if value is not None}
    return [_filled(item) for item in data] if isinstance(data, list) else data
