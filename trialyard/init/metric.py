"""One metric that a script gave in its run, and what its name says about it."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from trialyard.init import labelled_numbers
from trialyard.init.option_words import has
from trialyard.runner.metrics import direction
from trialyard.runner.observer.option import spaced

OUTPUT = "the output"


class Split(IntEnum):
    """The data that a metric is of, from the best to the worst for comparing trials."""

    VALIDATION = 0
    TEST = 1
    UNKNOWN = 2
    TRAINING = 3

    @classmethod
    def of(cls, name: str) -> "Split":
        words = spaced(name)
        if has(labelled_numbers.VALIDATION, words):
            return cls.VALIDATION
        if has(labelled_numbers.TEST, words):
            return cls.TEST
        return cls.TRAINING if has(labelled_numbers.TRAINING, words) else cls.UNKNOWN

    @property
    def is_held_out(self) -> bool:
        return self in (Split.VALIDATION, Split.TEST)


@dataclass(frozen=True)
class Metric:
    name: str
    values: list[float]
    source: dict[str, Any] | None  # An entry of `metrics:`. None if the script reports it to Trialyard itself.
    place: str  # Where it was found, for the user.
    step: str | None = None  # What its points are counted in, if that is known: "epoch", "step" or "fold".
    is_running: bool = False  # It is of the batches so far, as in a progress bar.

    @property
    def words(self) -> str:
        return spaced(self.name)

    @property
    def split(self) -> Split:
        return Split.of(self.name)

    @property
    def better(self) -> direction.Better | None:
        return direction.of_objective(self.name)

    @property
    def is_result(self) -> bool:
        """Whether it may tell how good the model is, as a speed or a size of memory does not."""
        return not direction.is_speed(self.name) and not has("memory|mem|vram", self.words)

    @property
    def is_loss(self) -> bool:
        return has("loss|losses|cost|objective", self.words)

    @property
    def is_best_so_far(self) -> bool:
        return has(labelled_numbers.BEST, self.words)

    @property
    def may_be_of_training(self) -> bool:
        """A loss that names no data is nearly always that of training."""
        return self.split is Split.TRAINING or (self.split is Split.UNKNOWN and self.is_loss)

    @property
    def is_read_by_regex(self) -> bool:
        return self.source is not None and "regex" in self.source
