"""The entry point through which the core finds classes written for NNI: by className, or by a name that is not ours."""

import os
import random
from collections.abc import Sequence
from typing import ClassVar

from pydantic import ConfigDict

from trialyard.compat.algorithms import nni_tuners, registry
from trialyard.compat.algorithms.checks import NNIS, NO_ADVISORS, Recipe, examine
from trialyard.compat.algorithms.hosted_assessor import HostedAssessor
from trialyard.compat.algorithms.hosted_tuner import HostedTuner
from trialyard.errors import InputError, did_you_mean, nearest
from trialyard.search.base import Arguments, SearchContext, Stopper, Tuner
from trialyard.search.resolution import STAND_INS
from trialyard.spec import plugins
from trialyard.spec.node import fold
from trialyard.spec.records import Done, Proposal, Trial, Wait
from trialyard.spec.search import Algorithm, SearchSpec
from trialyard.spec.space import Space


class AnyArguments(Arguments):
    model_config = ConfigDict(extra="allow")


class NniTuner(Tuner):
    Args = AnyArguments  # type: ignore[assignment]
    recipe: ClassVar[Recipe]

    @classmethod
    def check(cls, spec: SearchSpec) -> list[str]:
        try:
            Space(spec.search_space)
        except InputError as error:
            if cls.recipe.class_name.startswith(NNIS):
                raise
            return [f"The search space goes to {cls.recipe.name} as it is. Our own tuners would refuse it: {error}"]
        return []

    def attach(self, run: SearchContext) -> None:
        self._hosted: HostedTuner = run.kept.setdefault("tuner", HostedTuner(self.recipe, run, self.history))
        self._hosted.adopt(self.history, run.build)

    def observed(self, trial: Trial) -> None:
        self._hosted.observed(self.history, trial)

    def choose(self, rng: random.Random) -> None:
        return None

    def suggest(self) -> Proposal | Wait | Done:
        for point in reversed(self._starts):
            if not self.sampler.tried(point, here=True):
                return Proposal(self.space.params(point))
        return self._hosted.suggest(self.history)


class NniAssessor(Stopper):
    Args = AnyArguments  # type: ignore[assignment]
    recipe: ClassVar[Recipe]

    def attach(self, run: SearchContext) -> None:
        self._hosted: HostedAssessor = run.kept.setdefault("assessor", HostedAssessor(self.recipe, run, self.history))
        self._hosted.adopt(self.history, run.build)

    def record(self, trial: Trial, curve: Sequence[float]) -> None:
        self._hosted.record(self.history, trial)

    def judge(self, trial: Trial, curve: Sequence[float], judged: int) -> str | None:
        return self._hosted.judge(self.history, trial)

    def overruled(self, trial: Trial) -> None:
        self._hosted.overruled(self.history, trial)


def adapt(kind: str, algorithm: Algorithm, notices: list[str], spec: SearchSpec | None = None) -> type | None:
    block = "tuner" if kind == "tuner" else "assessor"
    if algorithm.class_name:
        code = algorithm.code_directory and os.path.abspath(algorithm.code_directory)
        recipe = Recipe(block, algorithm.name, algorithm.class_name, code, algorithm.class_args)
    elif found := _registered(block, algorithm):
        recipe = found
    elif block == "tuner" and (own := nni_tuners.tuner_class(algorithm, notices, spec)):
        return own
    else:
        _suggest_registered(kind, block, algorithm.name)
        return None
    findings = examine(recipe, (block, "className" if algorithm.class_name else "name"))
    if findings.crash:
        notices.append(f"{recipe.who} cannot be imported, so a run will fail: {findings.crash}")
    base = NniTuner if block == "tuner" else NniAssessor
    return type(base.__name__, (base,), {"recipe": recipe, "default_mode": findings.mode})


def _registered(block: str, algorithm: Algorithm) -> Recipe | None:
    for entry in registry.registered():
        if entry.goes_by(algorithm.name):
            if entry.meta.get("isAdvisor"):
                raise InputError(NO_ADVISORS, (block, "name"))
            if entry.kind == block:
                return entry.recipe(algorithm.class_args)
    return None


def _suggest_registered(kind: str, block: str, name: str) -> None:
    """Refuses a name that is nearly a registered one. The core would suggest only its own names."""
    short = fold(name).removesuffix(block)
    if short not in (*map(fold, plugins.installed(kind)), *STAND_INS):
        known = [entry for entry in registry.entries() if entry.kind == block]
        names = [entry.name for entry in known]
        if any(entry.file and entry.name == nearest(name, names) for entry in known):
            raise InputError(f"unknown {block} '{name}'.{did_you_mean(name, names)}", (block, "name"))
