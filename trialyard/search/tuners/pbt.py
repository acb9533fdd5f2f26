"""Population-based training: each trial carries one member a generation further, through a checkpoint."""

import math
import posixpath
import random
from collections import defaultdict
from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from trialyard.errors import InputError
from trialyard.search.base import Tuner
from trialyard.search.history import History, Observation
from trialyard.search.models.cube import Cube
from trialyard.spec.records import Done, Proposal, Wait
from trialyard.spec.search import Mode, SearchSpec
from trialyard.spec.space import Point

LOAD, SAVE = "load_checkpoint_dir", "save_checkpoint_dir"
TRIES = 100  # How often it tries to find a perturbation that meets the constraints.


class PBT(Tuner):
    """After each generation the worst members take a top member's checkpoint and perturb its parameters."""

    class Args(Tuner.Args):
        all_checkpoint_dir: str | None = None
        population_size: PositiveInt = 10
        factor: float = Field(0.2, gt=0)
        resample_probability: float = Field(0.25, ge=0, le=1)
        fraction: float = Field(0.2, gt=0, le=1)

    args: Args
    default_mode: ClassVar[Mode | None] = "maximize"
    adds = (LOAD, SAVE)
    schedules = True

    def __init__(self, history: History, checkpoints: str = "") -> None:
        super().__init__(history, checkpoints)
        self._root = posixpath.expanduser(self.args.all_checkpoint_dir or checkpoints)
        if not self._root:
            raise InputError("PBT needs a folder for checkpoints.", ("tuner", "classArgs", "all_checkpoint_dir"))
        self._cube = Cube(self.space)
        self._generations: dict[int, dict[int, Observation]] = defaultdict(dict)  # by generation, then member
        self._read = 0

    @classmethod
    def check(cls, spec: SearchSpec) -> list[str]:
        if spec.repeats > 1:
            raise InputError("PBT's repeats would overwrite each other's checkpoints. Remove it.", ("repeats",))
        return []

    def choose(self, rng: random.Random) -> None:
        return None

    def suggest(self) -> Proposal | Wait | Done:
        for o in self.history.observations[self._read :]:
            if "generation" in o.tag:
                self._generations[o.tag["generation"]][o.tag["member"]] = o
        self._read = len(self.history.observations)
        generation = max(self._generations, default=0)
        members = self._generations[generation]
        if generation == 0 and len(members) < self.args.population_size:
            point = self.next_point()
            if point is not None:
                return self._proposal(point, len(members), 0, None)
            if not members:
                return Done(self.sampler.why_none)
        if generation and (behind := self._generations[generation - 1].keys() - members.keys()):
            return self._successor(min(behind), generation)
        if any(o.pending for o in members.values()):
            return Wait(f"generation {generation} must end before the next is chosen")
        return self._successor(min(members), generation + 1)

    def _successor(self, member: int, generation: int) -> Proposal | Done:
        members, rng = self._generations[generation - 1], self.rng()
        order = self.history.best_first(members.values())
        cut = math.ceil(self.args.fraction * len(members))
        own = members[member]
        parent = own if own in order[: max(len(members) - cut, 1)] else rng.choice(order[:cut] or [None])
        point = parent.point if parent else None
        if point is not None and parent is not own:
            point = self._perturbed(point, np.random.default_rng(rng.getrandbits(64)))
        if point is None or self.sampler.broken(point):  # none survived, or the space has changed
            point = self.next_point() or (None if parent is own else own.point)
        if point is None or self.sampler.broken(point):
            return Done(self.sampler.why_none)
        return self._proposal(point, member, generation, parent)

    def _perturbed(self, point: Point, rng: np.random.Generator) -> Point:
        cube, shape = self._cube, (TRIES, self._cube.width)
        # A discrete axis moves by one value at least.
        steps = np.maximum(self.args.factor, (cube.counts > 0) / np.maximum(cube.counts, 1))
        rows = np.array(cube.row(point)) + steps * rng.choice([-1, 1], shape)
        rows[rng.random(shape) < self.args.resample_probability] = np.nan
        options = map(cube.point, cube.snap(cube.filled(rows, rng)))
        return next((p for p in options if p != point and not self.sampler.broken(p)), point)

    def _proposal(self, point: Point, member: int, generation: int, parent: Observation | None) -> Proposal:
        save = posixpath.join(self._root, str(member), str(generation))
        # From the tag, not the parent's parameters: the experiment's folder may have moved since.
        source = parent and posixpath.join(self._root, str(parent.tag["member"]), str(generation - 1))
        params = self.space.params(point) | {LOAD: source or save, SAVE: save}
        return Proposal(params, tag={"member": member, "generation": generation})
