"""Looks at a class before anything starts, and refuses what could never run."""

import contextlib
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trialyard.compat.algorithms.process import PYTHON, Crashed, Process, python
from trialyard.errors import InputError, Key, did_you_mean
from trialyard.spec.search import Mode

NNIS = "nni.algorithms.hpo."  # where NNI's own classes are
INSTALL = f"Run: pip install nni==3.0 'setuptools<80', or set {PYTHON} to a Python that has it."
NO_ADVISORS = (
    "NNI's custom advisors are not supported. Write it as a subclass of trialyard.search.base.Tuner, whose "
    "`suggest` may also wait and set budgets: see docs/tuning.md#your-own-tuner-or-stopper."
)
_REQUIRED = {"tuner": ("update_search_space", "generate_multiple_parameters"), "assessor": ("assess_trial",)}
_examined: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Recipe:
    """How to make a tuner or an assessor."""

    kind: str
    name: str  # as the user wrote it
    class_name: str
    code: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    validator: str | None = None

    @property
    def who(self) -> str:
        return f"The {self.kind} {self.name}"

    @property
    def source(self) -> str:
        """The text of its module, if that lies in the code directory."""
        if self.code:
            path = Path(self.code, *self.class_name.split(".")[:-1])
            for file in (Path(f"{path}.py"), path / "__init__.py"):
                with contextlib.suppress(OSError, ValueError):
                    return file.read_text(errors="replace")
        return ""

    @property
    def written_mode(self) -> Mode | None:
        """Its default direction as far as the text shows it, for a class that cannot or must not be imported."""
        own = re.split(rf"^class {re.escape(self.class_name.split('.')[-1])}\b", self.source, flags=re.MULTILINE)[-1]
        found = re.search(r"optimize_mode\s*(?::[^=\n]+)?=\s*(?:['\"]|OptimizeMode\.)(m..imize)", own, re.IGNORECASE)
        return None if not found else "minimize" if found[1].lower() == "minimize" else "maximize"


@dataclass(frozen=True)
class Findings:
    mode: Mode | None  # the default of its `optimize_mode`
    crash: str | None = None  # the last line of what its import raised


def examine(recipe: Recipe, key: Key, arguments: bool = True) -> Findings:
    """Raises InputError about `key` or the class arguments. A crash on import is returned, and fails the run later."""
    module, _, attribute = recipe.class_name.rpartition(".")
    if not module or not attribute.isidentifier() or "" in module.split(".") or "/" in module:
        raise InputError(f"write '{recipe.class_name}' as module.Class, such as my_tuner.MyTuner.", key)
    if recipe.code and not os.path.isdir(recipe.code):
        message = f"there is no folder {recipe.code}. Correct it, or give its place with --set."
        raise InputError(message, (*key[:-1], "codeDirectory"))
    # The answer is kept: a manager checks its spec again at each change, and an import may take many seconds.
    memo = json.dumps([python(), os.environ.get("PYTHONPATH"), recipe.source, vars(recipe)], default=repr)
    facts = _examined.get(memo) or _import(recipe)
    if "traceback" in facts:
        _check_import(recipe, facts, key)
        findings = Findings(recipe.written_mode, facts["traceback"].splitlines()[-1])
    elif "noClass" in facts:
        raise InputError(f"{module} has no class '{attribute}'.{did_you_mean(attribute, facts['noClass'])}", key)
    else:
        _check_class(recipe, facts["methods"], key)
        if arguments:
            _check_arguments(recipe, facts, (*key[:-1], "classArgs"))
        findings = Findings(facts["mode"])
    _examined[memo] = facts
    return findings


def _import(recipe: Recipe) -> dict[str, Any]:
    try:
        json.dumps(recipe.arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"they are passed as JSON, but: {error}.", (recipe.kind, "classArgs")) from None
    process = Process(recipe.who, recipe.code)
    try:
        return dict(process.call("examine", recipe.class_name, recipe.arguments, recipe.validator))
    except Crashed as crash:
        return {"traceback": crash.details}
    finally:
        process.close()


def _check_import(recipe: Recipe, facts: dict[str, Any], key: Key) -> None:
    missing, module = facts.get("noModule", ""), recipe.class_name.rpartition(".")[0]
    if re.search(rf"class {recipe.class_name.split('.')[-1]}\([^)]*MsgDispatcherBase", recipe.source):
        raise InputError(NO_ADVISORS, key)
    if missing.startswith("nni."):
        raise InputError(f"{recipe.name} needs {missing}, which is not in Trialyard's stand-in for NNI. {INSTALL}", key)
    if missing and f"{module}.".startswith(f"{missing}."):
        if not recipe.code:
            raise InputError(f"there is no module '{missing}'. Install it, or name its folder in codeDirectory.", key)
        beside = Path(recipe.code, *missing.split(".")[:-1]).glob("*.py")
        hint = did_you_mean(missing.split(".")[-1], sorted(path.stem for path in beside)[:50])
        raise InputError(f"there is no module '{missing}' in {recipe.code}.{hint}", key)


def _check_class(recipe: Recipe, methods: list[str] | None, key: Key) -> None:
    if methods is None:  # a function that makes one
        return
    if "handle_request_trial_jobs" in methods:
        raise InputError(NO_ADVISORS, key)
    if lacking := [name for name in _REQUIRED[recipe.kind] if name not in methods]:
        base = f"nni.{recipe.kind}.{recipe.kind.title()}"
        advice = f"Derive it from {base}."
        if "next_point" in methods or "judge" in methods:
            advice = "A class on Trialyard's own base classes needs an entry point: see docs/tuning.md."
        raise InputError(f"{recipe.class_name} has no method {lacking[0]}. {advice}", key)


def _check_arguments(recipe: Recipe, facts: dict[str, Any], key: Key) -> None:
    for name in recipe.arguments:
        if facts["takes"] is not None and name not in facts["takes"]:
            hint = did_you_mean(name, facts["takes"]) or f" {recipe.name} takes none."
            raise InputError(f"unknown argument.{hint}", (*key, name))
    # We supply optimize_mode ourselves.
    if lacking := [name for name in facts["needs"] if name not in (*recipe.arguments, "optimize_mode")]:
        raise InputError(f"{recipe.name} needs {', '.join(lacking)}. Give it here.", key)
    if "invalid" in facts:
        raise InputError(f"{recipe.validator} refuses them: {facts['invalid']}", key)
