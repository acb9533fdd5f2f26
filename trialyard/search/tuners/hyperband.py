"""Hyperband: brackets of successive halving. A trial learns how long to train from TRIAL_BUDGET."""

import math
import random
from abc import abstractmethod
from collections import defaultdict
from typing import ClassVar, Literal

from pydantic import Field

from trialyard.search.base import Tuner
from trialyard.search.history import History, Observation
from trialyard.spec.records import Done, Proposal, Wait
from trialyard.spec.search import Mode
from trialyard.spec.space import Point

BUDGET = "TRIAL_BUDGET"
ROUNDING = 1e-9


class Brackets(Tuner):
    """The schedule. Each trial's tag holds its bracket and rung, so the history tells where it stands."""

    class Args(Tuner.Args):
        eta: float = Field(3, ge=2)
        exec_mode: Literal["parallelism", "serial"] = "parallelism"

    args: Args
    default_mode: ClassVar[Mode | None] = "maximize"
    adds = (BUDGET,)
    schedules = True

    def __init__(self, history: History, checkpoints: str = "") -> None:
        super().__init__(history, checkpoints)
        least, self._most = self.budgets()
        self._deepest = math.floor(math.log(self._most / least, self.args.eta) + ROUNDING)
        self._open: dict[int, dict[int, list[Observation]]] = {}  # bracket -> rung -> its trials
        self._next_bracket = 0
        self._read = 0

    @abstractmethod
    def budgets(self) -> tuple[float, float]:
        """The least and the most that a trial may be given."""

    def suggest(self) -> Proposal | Wait | Done:
        self._catch_up()
        for bracket, rungs in sorted(self._open.items()):
            answer = self._advance(bracket, rungs)
            if isinstance(answer, Proposal):
                return answer
            if answer is None:
                del self._open[bracket]
        if not self._open or self.args.exec_mode == "parallelism":
            point = self.next_point()
            if point is not None:
                return self._proposal(point, self._next_bracket, 0)
        return Wait("a rung must end before its best are promoted") if self._open else Done(self.sampler.why_none)

    def _catch_up(self) -> None:
        for observation in self.history.observations[self._read :]:
            if "bracket" in observation.tag:
                bracket = observation.tag["bracket"]
                self._open.setdefault(bracket, defaultdict(list))[observation.tag["rung"]].append(observation)
                self._next_bracket = max(self._next_bracket, bracket + 1)
        self._read = len(self.history.observations)

    def _advance(self, bracket: int, rungs: dict[int, list[Observation]]) -> Proposal | Wait | None:
        """The bracket's next trial; None when it has no more to start."""
        depth, eta = self._depth(bracket), self.args.eta
        opening = math.ceil((self._deepest + 1) * eta**depth / (depth + 1) - ROUNDING)
        if len(rungs[0]) < opening and not rungs[1] and (point := self.next_point()) is not None:
            return self._proposal(point, bracket, 0)
        for rung in range(1, depth + 1):
            # This counts the trials that the bracket really began with. They are fewer if the space has run out.
            if len(rungs[rung]) >= max(1, math.floor(len(rungs[0]) / eta**rung + ROUNDING)):
                continue
            if any(o.pending for o in rungs[rung - 1]):
                return Wait("")
            promoted = {o.point for o in rungs[rung]}
            below = (o for o in rungs[rung - 1] if o.point not in promoted)
            for o in self.history.best_first(below):
                if o.point is not None and not self.sampler.broken(o.point):
                    return self._proposal(o.point, bracket, rung)
        return Wait("") if self.args.exec_mode == "serial" and any(o.pending for o in rungs[depth]) else None

    def _depth(self, bracket: int) -> int:
        """How many promotions the bracket has. Each has one fewer than the last, and then the cycle starts again."""
        return self._deepest - bracket % (self._deepest + 1)

    def _proposal(self, point: Point, bracket: int, rung: int) -> Proposal:
        budget = self._most / self.args.eta ** (self._depth(bracket) - rung)
        # As in NNI, a promoted budget is floored and an opening one is not.
        whole = math.floor(budget + ROUNDING)
        if whole and (math.isclose(whole, budget) or (rung and self._most.is_integer())):
            budget = whole
        return Proposal(self.space.params(point) | {BUDGET: budget}, tag={"bracket": bracket, "rung": rung})


class Hyperband(Brackets):
    """Opens each bracket with random points."""

    class Args(Brackets.Args):
        R: float = Field(60, ge=1)

    args: Args

    def budgets(self) -> tuple[float, float]:
        return 1, float(self.args.R)

    def choose(self, rng: random.Random) -> None:
        return None
