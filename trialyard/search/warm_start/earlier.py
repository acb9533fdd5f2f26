"""An earlier experiment, and whether it measured the very same thing as this one.

If it did, its results count as known, and its settings are not run again. If it is only related, its values may be on
any scale, so a tuner is shown them apart from its own. To find out which holds, its best setting is run again.
"""

import math
import statistics
from collections.abc import Collection, Sequence
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from trialyard.search import settings
from trialyard.search.history import History, Observation
from trialyard.search.sampler import Sampler
from trialyard.search.warm_start.translation import Translator, is_number, leaves
from trialyard.spec.records import Params, State, Trial
from trialyard.spec.search import SearchSpec, is_space
from trialyard.spec.space import Point

if TYPE_CHECKING:
    from trialyard.search.warm_start.model import EarlierModel

# A result is reproduced if it moves by at most this share of the gap from the best earlier result to the median one.
CLOSE = 0.03
# The same where the records show no difference between the experiments, and so noise is the likelier cause.
NOT_FAR = 2.0
WATCHED, SURPRISES = 5, 3  # It is checked again if this many of the first results are all too high, or all too low.
NEIGHBOURS = 4  # the nearest earlier settings, whose results show what a new one can be expected to give


class Earlier(NamedTuple):
    """The trials' values are those of this experiment's objectives, negated where the direction was the opposite."""

    trials: Sequence[Trial]
    is_same_on_record: bool = False  # Its command, code, variables and objective were those of this experiment.
    winner: Params | None = None  # the setting that `confirm` has found to be its best


class Relation(Enum):
    SAME = "same"
    RELATED = "related"
    UNDECIDED = "undecided"  # A setting has yet to be run again. Until then, its other settings are not.


class Verdict(NamedTuple):
    relation: Relation
    check: Point | None = None  # the setting to run again


class EarlierExperiment:
    def __init__(self, earlier: Earlier, spec: SearchSpec, added: Collection[str]) -> None:
        """`added` names the parameters that the tuner gives to trials beyond the space's."""
        self.trials = earlier.trials
        self.spec = spec
        self._is_same_on_record = earlier.is_same_on_record
        self._winner = earlier.winner
        self._added = sorted(added)
        history = History(spec, earlier=earlier.trials)
        self.results = history.best_first(history.observations)
        self._breaks_constraints = Sampler(History(spec)).broken
        self.inside = {o.point: o for o in reversed(self.results) if o.point is not None}
        self._comparable = {self._key(o): o for o in self.results if o.point is not None and _is_whole(o)}
        self._reproduced: dict[int, bool] = {}  # by the index of each of this experiment's settings that it had too
        self._surprises: dict[int, int] = {}  # by index too: 1 for a loss that is too high, -1 for one that is too low
        self._checked: set[Point] = set()
        self._check: Point | None = None

    @cached_property
    def best_point(self) -> Point | None:
        """Its best setting, moved into the present space."""
        if not is_space(self.spec.search_space):  # Only the user's own tuner can read this space.
            return None
        translator = Translator(self.spec.space)
        best_first = filter(None, [self._winner, *(o.params for o in self.results)])
        points = (translator.nearest(params, self.spec.first_point) for params in best_first)
        return next((point for point in points if point is not None and not self._breaks_constraints(point)), None)

    @cached_property
    def model(self) -> "EarlierModel":
        from trialyard.search.warm_start.model import EarlierModel  # numpy is slow to import

        return EarlierModel(self.results, self.spec)

    def observe(self, own: Observation) -> None:
        """Call it for each of this experiment's settings that has ended."""
        if own.point is None:
            return
        number = own.runs[0].sequence
        self._reproduced.pop(number, None)
        if own.point in self.inside:
            self._checked.add(own.point)
            earlier = self._comparable.get(self._key(own))
            if earlier and _is_whole(own):
                self._reproduced[number] = self._reproduces(own, earlier)
            elif own.point == self._check:
                self._reproduced[number] = False  # It failed or was stopped, which it was not before.
        elif self.inside and _is_whole(own) and len(self._surprises) < WATCHED and not self._added:
            self._surprises[number] = self._surprise(own)

    def verdict(self) -> Verdict:
        if self._had_other_parameters or not all(self._reproduced.values()):
            return Verdict(Relation.RELATED)
        surprises = list(self._surprises.values())
        is_doubted = max(surprises.count(1), surprises.count(-1)) >= SURPRISES
        if len(self._reproduced) >= (not self._is_same_on_record) + is_doubted:
            return Verdict(Relation.SAME)
        points = (o.point for o in self._comparable.values() if o.point is not None and o.point not in self._checked)
        self._check = next((point for point in points if not self._breaks_constraints(point)), None)
        if self._check is not None:
            return Verdict(Relation.UNDECIDED, self._check)
        return Verdict(Relation.SAME if self._is_same_on_record and not is_doubted else Relation.RELATED)

    @cached_property
    def _had_other_parameters(self) -> bool:
        """Whether it varied a parameter that has since been removed. Its results then hold for other values of that."""
        known = {*self.spec.search_space, *self._added}
        removed = ({k: v for k, v in o.params.items() if k not in known} for o in self.results if o.point is not None)
        return self.spec.tuner.name != "Batch" and len({repr(sorted(leaves(one).items())) for one in removed}) > 1

    def _key(self, o: Observation) -> tuple[Point | None, str]:
        """Results compare only at the same budget, where the tuner sets one."""
        added = [o.params.get(name) for name in self._added]
        return o.point, repr([float(x) if is_number(x) else x for x in added])

    @cached_property
    def _gaps(self) -> list[float]:
        """For each objective, from the best result to the median of those that are worse."""
        columns = zip(*(o.losses or () for o in self.results), strict=True)
        gaps = ([loss - best for loss in column if loss > best] for column in columns for best in [min(column)])
        return [statistics.median(worse) if worse else 0 for worse in gaps]

    def _reproduces(self, own: Observation, earlier: Observation) -> bool:
        share = NOT_FAR if self._is_same_on_record else CLOSE
        for index, (now, before) in enumerate(zip(own.losses or (), earlier.losses or (), strict=True)):
            noise = max(settings.spread([(t.values or ())[index] for t in o.counted]) or 0 for o in (own, earlier))
            if not math.isclose(now, before, rel_tol=1e-6, abs_tol=max(share * self._gaps[index], 2 * noise)):
                return False
        return True

    def _surprise(self, own: Observation) -> int:
        """Whether the first objective is far above (1) or below (-1) what the nearest earlier settings gave."""
        losses = [o.losses[0] for o in self.model.nearest(own.params, NEIGHBOURS) if o.losses]
        if len(losses) < NEIGHBOURS or not own.losses:
            return 0
        margin = (max(losses) - min(losses)) / 2
        return (own.losses[0] > max(losses) + margin) - (own.losses[0] < min(losses) - margin)


def _is_whole(o: Observation) -> bool:
    """Whether it has a result from trials that ran to their end."""
    cut_short = (State.EARLY_STOPPED, State.TIMED_OUT, State.CANCELLED)
    return o.losses is not None and not o.failed and not any(trial.state in cut_short for trial in o.counted)
