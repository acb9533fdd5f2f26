"""The few trials that stand for a large experiment, so that neither its winners nor a resume need all of them.

A setting that has ended and has been beaten stays beaten. So the ranking of the shortlist and of the trials after it
has the same winners as the ranking of all trials. The store drops the shortlist when a trial that had ended changes.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from trialyard.analysis.confirmation import plan_in
from trialyard.search.ranking import Ranking
from trialyard.spec.records import State, Trial
from trialyard.spec.search import SearchSpec
from trialyard.store.reader import Reader

FACT = "shortlist"  # A trigger of the store knows this name too.
MIN_TRIALS = 5000  # A smaller experiment is quick to read whole.
# For a tuner it holds the best settings, the latest trials, and some trials from all over the history.
BEST, LATEST, OTHERS = 100, 400, 200


class Shortlist(NamedTuple):
    basis: str  # the parts of the spec that it was chosen by
    sequences: list[int]
    end: int  # It was chosen among the trials before this sequence number.
    omitted: int  # how many settings it leaves out
    omitted_stable: int  # how many of those rank and are stable

    def trials(self, store: Reader) -> list[Trial]:
        """With all that have been added since."""
        return store.numbered(self.sequences) + store.following(self.end - 1)


def stored(spec: SearchSpec, store: Reader) -> Shortlist | None:
    fields: list[Any] | None = store.fact(FACT)
    shortlist = Shortlist(*fields) if fields else None
    return shortlist if shortlist and shortlist.basis == _basis(spec) else None


def chosen(spec: SearchSpec, store: Reader, ranking: Ranking, earlier: Shortlist | None) -> Shortlist:
    """`ranking` is that of the earlier shortlist's trials, or of all if there is none."""
    members: dict[int, list[int]] = defaultdict(list)
    for setting, sequence in zip(ranking.setting, ranking.rows.sequence, strict=True):
        members[setting].append(sequence)
    # A resume runs the cancelled trials again that were only interrupted.
    changeable = {trial.sequence for trial in store.trials(State.WAITING, State.RUNNING, State.CANCELLED)}
    # What a race has found may change with each of its runs, so all its candidates are kept.
    changeable.update(run.sequence for run in store.confirming_runs())
    changeable.update(plan.candidates if (plan := plan_in(store)) else ())
    unfinished = {
        setting
        for setting, sequences in members.items()
        if len(sequences) < spec.repeats or not changeable.isdisjoint(sequences)
    }
    finished = [row for row in ranking.ranked if ranking.setting[row] not in unfinished]
    kept = unfinished | {ranking.setting[row] for row in _leading(spec, ranking, finished)}
    kept.update(list(members)[-max(1, LATEST // spec.repeats) :])
    kept.update(sorted(members, key=lambda setting: _scattered(members[setting][0]))[: OTHERS // spec.repeats])
    omitted_stable = sum(ranking.is_stable(row) and ranking.setting[row] not in kept for row in finished)
    return Shortlist(
        basis=_basis(spec),
        sequences=sorted(sequence for setting in kept for sequence in members[setting]),
        end=ranking.rows.sequence[-1] + 1,
        omitted=len(members) - len(kept) + (earlier.omitted if earlier else 0),
        omitted_stable=omitted_stable + (earlier.omitted_stable if earlier else 0),
    )


def _leading(spec: SearchSpec, ranking: Ranking, finished: Sequence[int]) -> Sequence[int]:
    """The best of these ranked rows, their Pareto front, and the unstable ones that `best` may have to mention."""
    stable = [row for row in finished if ranking.is_stable(row)]
    if not stable:
        return finished
    front = ranking.front(stable) if len(spec.objective) > 1 else []
    passed_over = [row for row in finished if not ranking.is_stable(row) and ranking.is_as_good(row, stable[0])]
    return [*stable[:BEST], *front, *passed_over]


def _scattered(sequence: int) -> int:
    """Fibonacci hashing. The trials with the lowest results are spread evenly, however many there are."""
    return sequence * 2654435761 % 2**32


def _basis(spec: SearchSpec) -> str:
    objectives = [(objective.metric, objective.sign) for objective in spec.objective]
    return json.dumps([objectives, spec.metric_constraints, spec.repeats, spec.search_space], default=repr)
