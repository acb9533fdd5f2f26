"""NNI's tuners that we have no twin of. Each has a stand-in in the core, and a file that runs with that must not
fail once NNI is installed. So the stand-in does whatever NNI's class cannot."""

import importlib.util
import os
import random
from typing import Any, ClassVar, NamedTuple

from pydantic import model_validator
from pydantic.alias_generators import to_snake

from trialyard.compat.algorithms.examining import NNIS, Recipe, examine
from trialyard.compat.algorithms.process import PYTHON, Crashed
from trialyard.compat.algorithms.proposing import Proposing
from trialyard.errors import InputError
from trialyard.search.base import Arguments, Run, Tuner
from trialyard.search.history import History
from trialyard.search.resolution import STAND_INS
from trialyard.spec import plugins
from trialyard.spec.node import fold
from trialyard.spec.records import Done, Proposal, Trial, Wait
from trialyard.spec.search import Algorithm, SearchSpec


class Rarer(NamedTuple):
    name: str
    path: str  # below NNIS
    packages: str  # what it needs beyond NNI
    types: tuple[str, ...] | None  # None: all
    any_options: bool = False  # or else a choice is among numbers


_BASIC = ("choice", "randint", "uniform", "quniform")
RARER = {  # by their folded names
    "metis": Rarer("Metis", "metis_tuner.MetisTuner", "scikit-learn", _BASIC),
    "smac": Rarer("SMAC", "smac_tuner.SMACTuner", "'nni[SMAC]'", (*_BASIC, "loguniform"), True),
    "dngo": Rarer("DNGO", "dngo_tuner.DNGOTuner", "'nni[DNGO]'", (*_BASIC, "loguniform", "qloguniform")),
    "tpelegacy": Rarer("TPE_legacy", "hyperopt_tuner.HyperoptTuner", "'nni[Anneal]'", None),
}


class _Unread(Arguments):
    """The class args are NNI's."""

    @model_validator(mode="before")
    @classmethod
    def _dropped(cls, given: Any) -> dict[str, Any]:
        return {}


class _Dispensable(Proposing):
    """Its crash ends only itself."""

    def __init__(self, recipe: Recipe, run: Run, history: History, other: str) -> None:
        super().__init__(recipe, run, history)
        self.is_gone = False
        self._notify = run.notify
        self._other = other

    def withdraw(self, history: History) -> None:
        """The proposal that it has just made will not run."""
        with self._turn(history) as current:
            if current and self._process:
                self._offered = False
                self._process.call("conclude", self._process.delivered.popleft()[0], None, None, False)

    def _crashed(self, error: Crashed) -> None:
        if not self._closed:
            cause = error.details.splitlines()[-1]
            self._notify(f"NNI's own {self._recipe.name} crashed ({cause}). From here on it runs as {self._other}.")
        self.is_gone = self._closed = True
        self._drop()


class Backed(Tuner):
    Args = _Unread  # type: ignore[assignment]
    recipe: ClassVar[Recipe]
    other: ClassVar[str]

    def attach(self, run: Run) -> None:
        other = plugins.load("tuner", self.other)
        arguments = type("Args", (_Unread, other.Args), {"__module__": __name__})
        self._spare: Tuner = type(self.other, (other,), {"Args": arguments})(self.history)
        self._own: _Dispensable = run.kept.setdefault("tuner", _Dispensable(self.recipe, run, self.history, self.other))
        self._own.adopt(self.history, run.build)

    def observed(self, trial: Trial) -> None:
        self._own.observed(self.history, trial)

    def choose(self, rng: random.Random) -> None:
        return None

    def suggest(self) -> Proposal | Wait | Done:
        if all(self.sampler.tried(point, here=True) for point in self._starts):
            answer = self._own.suggest(self.history)
            if not self._own.is_gone and isinstance(answer, Proposal):
                point = self.space.point(answer.params)
                if point is not None and self.sampler.admits(point):
                    return Proposal(self.space.params(point), tag=answer.tag)
                self._own.withdraw(self.history)
        return self._spare.suggest()


def tuner_class(algorithm: Algorithm, notices: list[str], spec: SearchSpec | None) -> type[Tuner] | None:
    """None leaves it to the core's stand-in."""
    short = fold(algorithm.name).removesuffix("tuner")
    if short not in RARER or not (os.environ.get(PYTHON) or importlib.util.find_spec("nni")):
        return None
    rarer = RARER[short]
    arguments = {to_snake(key): value for key, value in algorithm.class_args.items() if value is not None}
    if "optimize_mode" in arguments:
        if not (mode := algorithm.stated_mode):
            return None  # the core words the error
        arguments["optimize_mode"] = mode
    preset = {"algorithm_name": "tpe"} if short == "tpelegacy" else {}
    recipe = Recipe("tuner", rarer.name, NNIS + rarer.path, None, preset | arguments)
    if obstacle := (spec and _misfit(rarer, spec)) or _fault(rarer, recipe):
        notices.append(f"NNI's own {rarer.name} {obstacle}")
        return None
    other, default = STAND_INS[short]
    return type(rarer.name, (Backed,), {"recipe": recipe, "other": other, "default_mode": default})


def _misfit(rarer: Rarer, spec: SearchSpec) -> str | None:
    if len(spec.objective) > 1 or spec.constraints or spec.metric_constraints:
        return "knows neither constraints nor several objectives."
    for name, node in spec.search_space.items() if rarer.types else ():
        kind, values = (node.get("_type"), node.get("_value")) if isinstance(node, dict) else (None, None)
        allowed = (int, float, str, bool) if rarer.any_options and kind == "choice" else (int, float)
        plain = isinstance(values, list) and all(type(value) in allowed for value in values)
        if kind not in (rarer.types or ()) or not plain:
            return f"cannot take searchSpace.{name}."
    return None


def _fault(rarer: Rarer, recipe: Recipe) -> str | None:
    try:
        crash = examine(recipe, ("tuner", "name")).crash
    except InputError as error:
        return f"cannot be used: {error}"
    return crash and f"cannot be imported ({crash}). For it, run: pip install {rarer.packages}"
