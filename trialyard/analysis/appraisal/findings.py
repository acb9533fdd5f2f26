"""An appraisal as plain data and in words. Importing it loads no model."""

from dataclasses import dataclass, field
from typing import Any

from trialyard import wording
from trialyard.analysis.phrases import short
from trialyard.errors import Key, listed

NAMED_RIVALS = 5


@dataclass(frozen=True)
class Luck:
    """What noise means for the best setting, in the units of the objective."""

    metric: str
    reported: float
    expected: float  # what the setting gives on average, as the model sees it
    noise: float  # the standard deviation of one trial's result, among the good settings
    rivals: tuple[int, ...]  # the trials whose settings cannot be told apart from it, the most promising first
    has_all_rivals: bool  # It is false where the model has seen only a sample of a large experiment.

    @property
    def text(self) -> str:
        digits = _digits(self.reported, min(self.noise, abs(self.expected - self.reported) or self.noise))
        expected, reported = (f"{value:.{digits}g}" for value in (self.expected, self.reported))
        return (
            f"Results vary by about {self.noise:.2g} from run to run. The best setting reported "
            f"{short(self.metric)}={reported}; expect about {expected} from it.\n{self._rivals()}"
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "reported": self.reported,
            "expected": self.expected,
            "noise": self.noise,
            "rivals": list(self.rivals),
            "hasAllRivals": self.has_all_rivals,
        }

    def _rivals(self) -> str:
        if not self.rivals:
            return "It is ahead of the others all the same."
        names = listed(list(map(str, self.rivals)), most=NAMED_RIVALS)
        sample = "" if self.has_all_rivals else " (of a sample of the trials)"
        return f"It cannot be told apart from trial{'s' * (len(self.rivals) > 1)} {names}{sample}."


@dataclass(frozen=True)
class Edge:
    """A parameter whose best value is at an end of its range, with results still improving towards that end."""

    name: str
    is_high: bool
    end: float
    new_end: float
    key: Key = field(repr=False)  # of the parameter in the experiment's file
    value: list[float] = field(repr=False)  # its wider `_value`

    @property
    def text(self) -> str:
        side = "upper" if self.is_high else "lower"
        return f"{short(self.name)} is at the {side} end of its range ({short(self.end)}), and may be better beyond."

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "side": "high" if self.is_high else "low", "end": self.end, "newEnd": self.new_end}


@dataclass(frozen=True)
class ExpectedGain:
    """Over the first starting point, with the luck of both taken out."""

    absolute: float
    is_within_noise: bool


@dataclass(frozen=True)
class Appraisal:
    luck: Luck | None = None  # None unless the results are seen to be noisy
    gain: ExpectedGain | None = None  # Likewise.
    edges: tuple[Edge, ...] = ()
    # The command that goes on with wider ranges, as its name and the values of its `--set`.
    widening: tuple[str, dict[str, str]] | None = None

    def command_to_widen(self, experiment: str) -> str | None:
        return self.widening and wording.current().command(self.widening[0], experiment, self.widening[1])


def _digits(value: float, difference: float) -> int:
    """Enough to show the difference, and no more."""
    return min(max(3, len(str(int(min(abs(value) / difference, 1e9)))) + 1), 7)
