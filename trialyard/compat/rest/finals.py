"""Which trials have a final result in NNI's API.

NNI's web UI, and the scripts that read its exports, take the trial with the best final result for the winner. So
only a trial that ranks has one, and with repeats only one trial of each setting, which carries the mean.
"""

from typing import NamedTuple

from trialyard.analysis import means
from trialyard.analysis.ranking import ranking_in
from trialyard.search.ranking import Ranking
from trialyard.search.settings import Outcome
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Repeats, Trial
from trialyard.store.reader import Reader


class Final(NamedTuple):
    value: float | None  # None for a trial that has no final result
    note: str | None = None  # why not, or what the mean rests on
    repeats: Repeats | None = None


def exceptions(store: Reader, spec: Spec) -> dict[int, Final]:
    """By sequence, the trials whose final result is not simply their own value."""
    if not (spec.metric_constraints or spec.repeats > 1 or store.has_repeats()):
        return {}
    ranking = ranking_in(spec, store)
    found = {row: Final(None, "it breaks a metric constraint") for row in ranking.infeasible}
    if ranking.has_repeats:
        found |= _of_repeats(ranking)
    return {ranking.rows.sequence[row]: final for row, final in found.items()}


def final_of(trial: Trial, exceptions: dict[int, Final]) -> Final:
    if trial.excluded:
        return Final(None, "excluded from the ranking")
    return exceptions.get(trial.sequence, Final(trial.value)) if trial.values else Final(None)


def _of_repeats(ranking: Ranking) -> dict[int, Final]:
    """The exceptions among repeats, by their row in the ranking."""
    rows, found = ranking.rows, {}
    for row, leader in enumerate(ranking.leader):
        if row == leader and row in ranking.left_out:
            found[row] = Final(None, "it is a run of `confirm` that does not count")
        elif row != leader and rows.outcomes[row] == Outcome.RESULT:
            place = "left out of" if row in ranking.left_out else "in"
            note = f"its result, {rows.values[0][row]:.6g}, is {place} the mean of trial {rows.sequence[leader]}"
            found[row] = Final(None, note)
    misleading = set(ranking.passed_over())
    for row, repeats in zip(ranking.ranked, ranking.repeats(ranking.ranked), strict=True):
        mean = ranking.means[0][row]
        if repeats is None:
            if row in misleading:
                found[row] = Final(None, f"its result, {mean:.6g}, has not been confirmed on fresh seeds")
            continue
        note = f"the mean is {means.with_spread(mean, repeats.spread)} ({means.basis(repeats)})"
        if row in misleading:
            found[row] = Final(None, f"{note}, which rests on too few results to be the best")
        else:
            found[row] = Final(mean, note, repeats)
    return found
