"""Earlier trials as every source but NNI gives them, and what the user has said about them."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trialyard.errors import InputError, did_you_mean, listed
from trialyard.spec.load import Loaded
from trialyard.spec.records import Params, State, Value
from trialyard.spec.search import Mode, Objective

_MODE_WORDS: dict[str, Mode] = {"min": "minimize", "minimize": "minimize", "max": "maximize", "maximize": "maximize"}
UNDER_WAY = "had not ended when it was imported"


@dataclass
class Record:
    """One trial. Unless it succeeded, it ranks only with `has_value`."""

    params: Params
    metrics: dict[str, Value]
    state: State = State.SUCCEEDED
    reason: str | None = None
    has_value: bool = False
    excluded: bool = False
    curve: list[tuple[float, dict[str, Value]]] = field(default_factory=list)
    started: float | None = None
    ended: float | None = None
    id: str | None = None
    repeat: int = 0
    confirms: int | None = None  # for a run of `confirm`, the index of the record whose setting it runs
    race: int = 1


@dataclass
class Study:
    name: str  # what the experiment is called, unless the user says otherwise
    source: str  # where it is from, without any password
    objectives: list[Objective]
    records: list[Record]
    declared: dict[str, Any] = field(default_factory=dict)  # the part of the search space that the source states
    notes: list[str] = field(default_factory=list)
    metric_constraints: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Choices:
    """The options of `trialyard import`."""

    objectives: Sequence[Objective] = ()
    params: Sequence[str] = ()
    renames: Mapping[str, str] = field(default_factory=dict)
    decimal: str | None = None  # the decimal mark
    like: Loaded | None = None  # the experiment file to take the settings from, resolved

    def renamed(self, name: str) -> str:
        return self.renames.get(name, name)

    def check_renames(self, known: Collection[str], source: str) -> None:
        for old in self.renames:
            if old not in known:
                raise InputError(f"--rename: {source} has no '{old}'.{did_you_mean(old, known)}")

    @property
    def wanted(self) -> Sequence[Objective]:
        """The objectives that the user has named, in an option or in the file."""
        return self.objectives or (self.like.spec.objective if self.like else ())


def parse_objective(text: str) -> Objective:
    """From NAME, NAME:minimize or NAME:maximize."""
    name, _, word = text.rpartition(":")
    if name and word.lower() in _MODE_WORDS:
        return Objective(metric=name, mode=_MODE_WORDS[word.lower()])
    if not text:
        raise InputError("--objective needs a name, such as val_loss or score:maximize.")
    return Objective(metric=text)


def chosen_objectives(
    wanted: Sequence[Objective], own: Sequence[Objective], names: Collection[str], source: str
) -> list[Objective]:
    """The objectives with their directions, which are never guessed.

    `own` are those that the source was tuned for. Such a one had a direction, which need not be the one that its name
    suggests, so the user is asked if the source has lost it. `names` are all the metrics that have numbers.
    """
    stated = {objective.metric: objective.mode for objective in own}
    chosen: list[Objective] = []
    for objective in wanted or own:
        name = objective.metric
        if name not in names:
            raise _no_such_metric(name, own, names, source)
        if any(name == other.metric for other in chosen):
            raise InputError(f"'{name}' is named twice as an objective. Remove one.")
        mode = objective.mode or stated.get(name, objective.mode_by_name)
        chosen.append(objective.model_copy(update={"mode": mode}))
    if unknown := [objective.metric for objective in chosen if objective.mode is None]:
        raise InputError(
            f"{source} does not say whether lower or higher is better for {listed(unknown)}. "
            f"Check this option, and add it: {objective_option(chosen)}"
        )
    return chosen


def check_directions(choices: Choices, chosen: Sequence[Objective], own: Sequence[Objective], source: str) -> None:
    """An experiment file that contradicts the source is more likely a mistake than a wish, unlike `--objective`."""
    stated = {objective.metric: objective.mode for objective in own if objective.mode}
    for objective in () if choices.objectives else chosen:
        if stated.get(objective.metric, objective.mode) != objective.mode:
            raise InputError(
                f"--like: the file says to {objective.mode} {objective.metric}, but {source} was to "
                f"{stated[objective.metric]} it. If they are the same thing, say which holds with "
                f"{objective_option(chosen)}"
            )


def _no_such_metric(name: str, own: Sequence[Objective], names: Collection[str], source: str) -> InputError:
    fix = "Name one of them with --objective, or give it this name with --rename OLD=NEW."
    if len(own) == 1:
        fix = f"If its objective is the same thing, add --rename {shlex.quote(f'{own[0].metric}={name}')}"
    return InputError(f"{source} has no numbers for '{name}', but for {listed(list(names), 20) or 'nothing'}. {fix}")


def objective_option(objectives: Sequence[Objective]) -> str:
    """The option as it is to be typed. A direction that is not known is shown as minimize."""
    words = [f"{one.metric}:{one.mode or one.mode_by_name or 'minimize'}" for one in objectives]
    return shlex.join(["--objective", *words])
