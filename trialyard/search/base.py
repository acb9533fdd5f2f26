"""The contract for tuners and stoppers, the built-in ones and those of other packages alike.

Register a subclass in the entry point group `trialyard.tuners` or `trialyard.stoppers`. It is built afresh on
every resume, so whatever it remembers must follow from the history. All calls come from one thread.
"""

import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from trialyard.search.history import History
from trialyard.search.sampler import Sampler
from trialyard.spec.records import Done, Proposal, Trial, Wait
from trialyard.spec.search import Mode, SearchSpec
from trialyard.spec.space import Point


class Arguments(BaseModel):
    """A mapping under `classArgs`. Its keys may be written in any letter case, or in camelCase."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


@dataclass(frozen=True)
class SearchContext:
    """What tuners and stoppers know of the manager that runs them.

    They are built anew whenever the experiment is changed, but what they put in `kept` lasts until the manager ends.
    Each value in it has a method `close(state)`, which returns an error message or None.
    """

    folder: Path | None = None  # the experiment's
    resumed: bool = False
    build: int = 0  # rises with each change. The thread of an earlier build may still be finishing a call
    kept: dict[str, Any] = field(default_factory=dict)
    notify: Callable[[str], None] = lambda text: print(text, file=sys.stderr)  # from any thread

    def close(self, state: str) -> str | None:
        """`state` is done, stopped or failed. Gives the first error. May be repeated."""
        errors = [self.kept.pop(name).close(state) for name in list(self.kept)]
        return next(filter(None, errors), None)


class Tuner(ABC):
    """Implement `choose`. Starting points, constraints, repeats and never trying a point twice are done here.

    A tuner that schedules as well, with budgets or generations, overrides `suggest` too.
    """

    class Args(Arguments):
        optimize_mode: Mode | None = None
        seed: NonNegativeInt | None = None

    default_mode: ClassVar[Mode | None] = None  # None: the stopper's, or else maximize
    adds: ClassVar[tuple[str, ...]] = ()  # parameters that it gives to trials beyond the space's
    learns: ClassVar[bool] = True  # False: results make no difference to it, so it may be asked early
    # False: of a large experiment, it needs only the best trials, the latest, and a sample of the others.
    needs_every_trial: ClassVar[bool] = True
    schedules: ClassVar[bool] = False  # it compares trials itself: one objective, and no stopper

    def __init__(self, history: History, checkpoints: str = "") -> None:
        self.history = history
        self.spec = history.spec
        self.space = history.spec.space
        self.args = self.Args.model_validate(history.spec.tuner.class_args)
        self.sampler = Sampler(history)
        self.checkpoints = checkpoints
        starting_points = [self.space.complete(params, ()) for params in self.spec.starting_points]
        self._starts = [*starting_points, *history.related.first_points][::-1]

    @classmethod
    def check(cls, spec: SearchSpec) -> list[str]:
        """Raises InputError for an experiment that it cannot run. Returns notices to print."""
        return []

    def attach(self, run: SearchContext) -> None:  # noqa: B027
        """Called once, before the history holds any of this experiment's trials."""

    def observed(self, trial: Trial) -> None:  # noqa: B027
        """Called when the history has taken in a trial, for a tuner that cannot wait for the next `suggest`."""

    @abstractmethod
    def choose(self, rng: random.Random) -> Point | None:
        """The next point. For None, or one that `self.sampler.admits` refuses, a random point is used.

        One that misses a narrow constraint is first moved onto it.
        """

    def suggest(self) -> Proposal | Wait | Done:
        point = self.next_point()
        return Done(self.sampler.why_none) if point is None else Proposal(self.space.params(point))

    def next_point(self) -> Point | None:
        """A point that has not been tried, or None if none is left."""
        while self._starts:
            if not self.sampler.tried(self._starts[-1], here=True):
                return self._starts[-1]
            self._starts.pop()
        rng = self.rng()
        chosen = self.choose(rng)
        if chosen is not None and self.sampler.admits(point := self.sampler.moved_inside(chosen)):
            return point
        return self.sampler.draw(rng)

    def rng(self) -> random.Random:
        """Seeded by the place in the history, so that a resumed run goes on as it would have."""
        return random.Random(((self.spec.seed or 0) << 40) + self.history.size)


class Stopper(ABC):
    """Implement `judge`. Steps are counted in reports, whatever numbers the trial gave them.

    A trial that is level with or ahead of the best trial at the same report goes on, whatever `judge` says.
    """

    class Args(Arguments):
        optimize_mode: Mode | None = None

    def __init__(self, history: History) -> None:
        self.history = history
        assessor = history.spec.assessor
        self.args = self.Args.model_validate(assessor.class_args if assessor else {})

    def attach(self, run: SearchContext) -> None:  # noqa: B027
        """Called once, before the history holds any of this experiment's trials."""

    def record(self, trial: Trial, curve: Sequence[float]) -> None:  # noqa: B027
        """Gets a trial's losses so far: before each `judge`, and when it ends, reopens or is excluded."""

    @abstractmethod
    def judge(self, trial: Trial, curve: Sequence[float], judged: int) -> str | None:
        """Why the trial should stop, if it should. The first `judged` losses were seen by an earlier call."""

    def overruled(self, trial: Trial) -> None:  # noqa: B027
        """Called when a trial goes on in spite of the last `judge`, for a stopper that remembers its verdicts."""

    def shown(self, loss: float) -> str:
        """A loss as the value that the trial reported."""
        return f"{self.history.spec.objective[0].sign * loss:.4g}"
