"""Checks the search's part of an experiment before any trial starts, and fills in what it leaves open."""

import random
from typing import Any, TypeVar

from trialyard import wording
from trialyard.errors import InputError, did_you_mean
from trialyard.search.base import Tuner
from trialyard.search.history import History
from trialyard.search.objectives import directed
from trialyard.search.sampler import Sampler
from trialyard.spec import plugins
from trialyard.spec.build import Builder
from trialyard.spec.constraints import Constraint
from trialyard.spec.node import Node, fold
from trialyard.spec.search import Algorithm, Mode, SearchSpec

S = TypeVar("S", bound=SearchSpec)

# NNI's tuners that another stands in for: the stand-in, and NNI's default direction.
STAND_INS: dict[str, tuple[str, Mode]] = {
    "metis": ("Auto", "maximize"),
    "smac": ("Auto", "maximize"),
    "dngo": ("Auto", "maximize"),
    "tpelegacy": ("TPE", "minimize"),
}
# NNI's tuners that have no direction of their own. NNI ranks their trials from the highest result down.
UNDIRECTED = ("Random", "GridSearch", "Batch")
ARCHITECTURE_SEARCH = ("ppo", "regularizedevolution", "networkmorphism")


def resolve(spec: S) -> tuple[S, list[str]]:
    """Gives the spec with canonical names, a direction and a seed, and notices to print. It may be repeated."""
    notices: list[str] = []
    _ = spec.space  # This checks the space first, as a mistake in it would cause misleading errors below.
    tuner, convention = spec.tuner, None
    tuner_class = _adapted("tuner", tuner, notices, spec)
    written_for_nni = tuner_class is not None
    if not written_for_nni:
        tuner, convention = _stand_in(tuner, notices)
        tuner, tuner_class = built_in("tuner", "tuner", tuner)
    convention = convention or tuner_class.default_mode
    assessor, assessors_mode = spec.assessor, None
    if assessor and (foreign := _adapted("stopper", assessor, notices)):
        assessors_mode = foreign.default_mode
    elif assessor:
        assessor = built_in("stopper", "assessor", assessor)[0]
    if not convention and (written_for_nni or tuner.name in UNDIRECTED):
        convention = assessors_mode or "maximize"
    objectives = directed(spec.objective, [tuner, assessor] if assessor else [tuner], convention, notices)
    if assessor and tuner_class.schedules:
        notices.append(f"{tuner.name} sets each trial's length itself, so the assessor is not used.")
        assessor = None
    if assessor and len(objectives) > 1:
        notices.append(f"{assessor.name} stops trials by the first objective only: {objectives[0].metric}.")
    seed = _seed(spec.seed, tuner.class_args.get("seed") if "seed" in tuner_class.Args.model_fields else None, notices)
    spec = spec.model_copy(update={"tuner": tuner, "assessor": assessor, "objective": objectives, "seed": seed})
    _check_fit(spec, tuner_class)
    notices += tuner_class.check(spec) + _about_budget(spec)
    _check_constraints(spec)
    return spec, notices


def implementation(kind: str, algorithm: Algorithm) -> Any:
    """The class of a resolved spec's tuner or stopper."""
    return _adapted(kind, algorithm, []) or plugins.load(kind, algorithm.name)


def _adapted(kind: str, algorithm: Algorithm, notices: list[str], spec: SearchSpec | None = None) -> Any:
    """The tuner or stopper class for an algorithm that was written for another tool, such as NNI. Else None.

    Each entry point of `trialyard.adapters` is asked. It checks the arguments, and with `spec` it may decline an
    algorithm that does not suit the experiment.
    """
    if plugins.find(kind, algorithm.name) and not algorithm.class_name:
        return None
    for name in plugins.installed("adapter"):
        if adapted := plugins.load("adapter", name)(kind, algorithm, notices, spec):
            return adapted
    if algorithm.class_name:
        raise InputError("className needs Trialyard's NNI adapter, which is not registered. Install Trialyard again.")
    return None


def _stand_in(tuner: Algorithm, notices: list[str]) -> tuple[Algorithm, Mode | None]:
    name = fold(tuner.name).removesuffix("tuner")
    if plugins.find("tuner", tuner.name):
        return tuner, None
    if name in ARCHITECTURE_SEARCH:
        raise InputError(
            f"{tuner.name} searches network architectures, which is out of scope. Describe the "
            "architecture as choices in the search space, and use Auto.",
            ("tuner", "name"),
        )
    if name not in STAND_INS:
        return tuner, None
    other, mode = STAND_INS[name]
    shared = {fold(argument) for argument in Tuner.Args.model_fields}
    kept = {key: value for key, value in tuner.class_args.items() if fold(key) in shared}
    unused = ", ".join(key for key in tuner.class_args if key not in kept)
    notices.append(f"{tuner.name} runs as {other}" + (f", which does not use {unused}." if unused else "."))
    return Algorithm(name=other, class_args=kept), mode


def built_in(kind: str, block: str, algorithm: Algorithm) -> tuple[Algorithm, Any]:
    """Gives an algorithm that has an entry point with its canonical name and checked arguments, and its class."""
    point = plugins.find(kind, algorithm.name)
    if point is None:
        spellings = {fold(name): other for name, other in plugins.installed(kind).items()}
        short = fold(algorithm.name).removesuffix(block)  # NNI also has GPTuner, BatchTuner, ...
        point = spellings.get(fold(algorithm.name)) or spellings.get(short)
    name = point.name if point else algorithm.name
    loaded = plugins.load(kind, name, (block, "name"))
    arguments = Builder().build(loaded.Args, Node.of(algorithm.class_args, (block, "classArgs")))
    return Algorithm(name=name, class_args=arguments.model_dump(mode="json", exclude_unset=True)), loaded


def _seed(seed: int | None, tuners: int | None, notices: list[str]) -> int:
    if seed is None:
        return random.SystemRandom().randrange(2**31) if tuners is None else tuners
    if tuners not in (None, seed):
        notices.append(f"The experiment's seed {seed} is used, not the tuner's {tuners}.")
    return seed


def _check_fit(spec: SearchSpec, tuner: type[Tuner]) -> None:
    if tuner.schedules and len(spec.objective) > 1:
        raise InputError(f"{spec.tuner.name} takes one objective. For several, use Auto.", ("objective",))
    for name in set(tuner.adds) & spec.space.names():
        raise InputError(f"{spec.tuner.name} sets this parameter itself. Remove it.", ("searchSpace", name))
    if spec.max_trial_number and spec.repeats > spec.max_trial_number:
        budget = wording.current().key("maxTrialNumber")
        raise InputError(f"each repeat is a trial, so {budget} must be at least this.", ("repeats",))


def _about_budget(spec: SearchSpec) -> list[str]:
    budget = spec.max_trial_number or 0
    if not (left_over := budget % spec.repeats):
        return []
    return [
        f"{wording.current().limit('maxTrialNumber', budget)} is no multiple of repeats, so the last setting would "
        f"get only {left_over} of its {spec.repeats} repeats. "
        f"Make it {budget - left_over} or {budget - left_over + spec.repeats}."
    ]


def _check_constraints(spec: SearchSpec) -> None:
    names = spec.space.names()
    for index, text in enumerate(spec.metric_constraints):
        Constraint(text, ("metricConstraints", index))
    for index, text in enumerate(spec.constraints):
        for name in Constraint(text, ("constraints", index)).names:
            if f"{name}._name" in names:
                message = f"'{name}' is a nested choice. Write {name}._name for the name of its branch."
                raise InputError(message, ("constraints", index))
            if name not in names:
                hint = did_you_mean(name, sorted(names))
                raise InputError(
                    f"the search space has no '{name}'.{hint} Put text in quotes, a name with other signs "
                    f"in `backticks`, and a condition on a metric under {wording.current().key('metricConstraints')}.",
                    ("constraints", index),
                )
    sampler = Sampler(History(spec))
    for index, params in enumerate(spec.starting_points):
        if broken := sampler.broken(spec.space.complete(params, ("startingPoints", index))):
            raise InputError(f"it breaks the constraint '{broken.text}'.", ("startingPoints", index))
    if spec.constraints and sampler.draw(random.Random(0)) is None:
        raise InputError(
            "no point was found that meets them all. Loosen them, or narrow the search space.",
            ("constraints",),
        )
