"""How much better the best setting is than the first starting point, which is often the script's defaults."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import islice
from typing import Any, Self

from trialyard.analysis import means
from trialyard.analysis.appraisal.findings import ExpectedGain
from trialyard.errors import InputError
from trialyard.search import settings
from trialyard.search.confirming.confirmation import Confirmation
from trialyard.spec.records import State, Trial
from trialyard.spec.search import DEFAULTS, SearchSpec

MAX_SEARCHED = 2000  # Starting points run first, so a large experiment need not be read to its end.
# With these, Hyperband and PBT give trials different amounts of training.
_SAY_HOW_LONG = ("TRIAL_BUDGET", "load_checkpoint_dir")


class Verdict(StrEnum):
    COMPARED = "compared"
    IS_BEST = "is_best"  # No setting has beaten the starting point.
    NO_RESULT = "no_result"  # It failed, was excluded, or has yet to end.
    CUT_SHORT = "cut_short"  # Its value is from a part of the training, and the winner's is not.


@dataclass(frozen=True)
class Gain:
    name: str | None  # the starting point's `_name`
    baseline: Trial  # With repeats, it carries their means.
    verdict: Verdict
    absolute: float | None = None  # by the first objective; above 0 where the winner is better
    relative: float | None = None  # as a share of the baseline's value
    is_within_noise: bool | None = None  # None where the noise is unknown
    expected: float | None = None  # Where results are noisy, this is `absolute` without the winner's luck.

    def without_luck(self, seen: ExpectedGain) -> Self:
        if self.verdict is not Verdict.COMPARED or self.absolute is None:
            return self
        # The baseline was not chosen for its result, so the search's luck can only have added to the gain.
        expected = min(seen.absolute, self.absolute)
        return replace(self, expected=expected, is_within_noise=seen.is_within_noise or bool(self.is_within_noise))

    def to_json(self) -> dict[str, Any]:
        baseline = self.baseline
        return {
            "over": self.name,
            "verdict": self.verdict.value,
            "baseline": {"sequence": baseline.sequence, "state": baseline.state.value, "value": baseline.value}
            | means.as_json(baseline.repeats),
            "absolute": self.absolute,
            "relative": self.relative,
            "expected": self.expected,
            "withinNoise": self.is_within_noise,
        }


def gain_of(search: SearchSpec, trials: Iterable[Trial], best: Trial) -> Gain | None:
    """None if no starting point has been tried. `trials` are the search's, in their order."""
    repeats = _of_first_starting_point(search, trials, best)
    if not repeats:
        return None
    name = search.name_of_first_point
    if not settings.results_among(repeats):
        return Gain(name, repeats[0], Verdict.NO_RESULT)
    baseline = settings.merged(repeats, search.repeats)
    assert baseline.value is not None and best.value is not None
    if baseline.sequence == best.sequence:
        return Gain(name, baseline, Verdict.IS_BEST, 0.0, 0.0)
    # Under one time limit, two trials that both ran out of time compare fairly.
    if baseline.state is State.EARLY_STOPPED or (
        baseline.state is State.TIMED_OUT and best.state is not baseline.state
    ):
        return Gain(name, baseline, Verdict.CUT_SHORT)
    absolute = search.objective[0].sign * (settings.bounded(baseline.value) - settings.bounded(best.value))
    relative = _share(absolute, baseline)
    return Gain(name, baseline, Verdict.COMPARED, absolute, relative, _is_within_noise(absolute, baseline, best))


def confirmed_gain(search: SearchSpec, confirmation: Confirmation, runs: Iterable[Trial]) -> Gain | None:
    """That of a race's winner, on the same fresh seeds as the baseline. `runs` are the race's."""
    candidate, gain = confirmation.baseline, confirmation.gain
    own = [run for run in runs if candidate and run.confirms == candidate.origin]
    if not own:
        return None
    name = DEFAULTS if search.defaults else search.name_of_first_point
    if gain is None:
        return Gain(name, own[0], Verdict.NO_RESULT)
    baseline = settings.merged(own, 1)
    if candidate is confirmation.winner:
        return Gain(name, baseline, Verdict.IS_BEST, 0.0, 0.0)
    return Gain(name, baseline, Verdict.COMPARED, gain.mean, _share(gain.mean, baseline), gain.low <= 0)


def _share(absolute: float, baseline: Trial) -> float | None:
    return absolute / abs(baseline.value) if baseline.value and abs(baseline.value) > 1e-100 else None


def _of_first_starting_point(search: SearchSpec, trials: Iterable[Trial], best: Trial) -> list[Trial]:
    """Its repeats. Only those that trained for as long as the winner compare."""
    try:
        point = search.first_point
    except InputError:  # An imported experiment's starting points were never checked against its space.
        return []
    if point is None:
        return []
    found: dict[int, Trial] = {}
    for trial in islice(trials, MAX_SEARCHED):
        is_comparable = all(trial.params.get(name) == best.params.get(name) for name in _SAY_HOW_LONG)
        if is_comparable and search.space.point(trial.params) == point:
            found.setdefault(trial.repeat, trial)
        if len(found) >= search.repeats:
            break
    return list(found.values())


def _is_within_noise(difference: float, *sides: Trial) -> bool | None:
    """Whether two means are less than two standard errors apart."""
    errors = [one.spread / math.sqrt(one.count) for side in sides if (one := side.repeats) and one.spread is not None]
    return abs(difference) <= 2 * math.hypot(*errors) if len(errors) == len(sides) else None
