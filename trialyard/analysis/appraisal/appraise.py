"""Fits a model to the trials that compare with the best, and reads from it what `findings` holds."""

from collections.abc import Iterable, Sequence

import numpy as np

from trialyard.analysis.appraisal.edges import edges_at
from trialyard.analysis.appraisal.findings import Appraisal, ExpectedGain, Luck
from trialyard.search.estimates import Estimates, estimate
from trialyard.search.history import History, Observation
from trialyard.search.models.cube import Cube
from trialyard.search.models.features import Features
from trialyard.search.models.gaussian_process import one_thread
from trialyard.search.tuners.hyperband import BUDGET
from trialyard.search.tuners.pbt import SAVE
from trialyard.spec.records import State, Trial
from trialyard.spec.search import SearchSpec

# Of a long history, the model sees the leaders, the winner's neighbours, and settings from all over. To choose more of
# them by their results would be to choose the lucky ones.
LEADERS, NEAREST, OTHERS = 5, 100, 45
CLEARLY = 1.96  # standard errors


def appraise(
    spec: SearchSpec, trials: Iterable[Trial], best: Trial, baseline: Trial | None = None, is_sample: bool = False
) -> Appraisal:
    """`trials` are in their order, and include those of `best` and `baseline`. There must be one objective."""
    history = History(spec, trials)
    winner = history.observation(best) if best.confirms is None else _holding(history.observations, best.confirms)
    if winner is None or SAVE in best.params:  # A result of PBT is not that of one setting.
        return Appraisal()
    comparable = _comparable(history, winner)
    if winner not in comparable:
        return Appraisal()
    start = _holding(comparable, baseline.sequence) if baseline else None
    modelled = _modelled(history, comparable, winner, start)
    estimates = estimate(history, modelled)
    if estimates is None:
        return Appraisal()
    place = modelled.index(winner)
    with one_thread():
        edges = edges_at(spec, estimates, place)
    if not estimates.is_noisy:
        return Appraisal(edges=edges)
    luck = _luck(spec, estimates, modelled, place, has_all=not is_sample and len(modelled) == len(comparable))
    return Appraisal(luck, _gain(estimates, place, modelled.index(start)) if start else None, edges)


def _holding(observations: Iterable[Observation], sequence: int) -> Observation | None:
    return next((o for o in observations if any(trial.sequence == sequence for trial in o.runs)), None)


def _comparable(history: History, winner: Observation) -> list[Observation]:
    """The settings that trained for as long as the winner. A value from earlier in training would pass for noise."""
    cut_short = {State.EARLY_STOPPED, State.CANCELLED, State.TIMED_OUT}
    if any(trial.state is State.TIMED_OUT for trial in winner.counted):  # Then the time limit is what ends a training.
        cut_short.remove(State.TIMED_OUT)
    return [
        o
        for o in history.observations
        if o.losses and o.point is not None and o.params.get(BUDGET) == winner.params.get(BUDGET)
        if not any(trial.state in cut_short for trial in o.counted)
    ]


def _modelled(
    history: History, comparable: list[Observation], winner: Observation, start: Observation | None
) -> list[Observation]:
    if len(comparable) <= LEADERS + NEAREST + OTHERS:
        return comparable
    cube = Cube(history.spec.space)
    places = Features(cube)(np.array([cube.row(o.point) for o in comparable if o.point is not None]))[0]
    nearest = np.argsort(np.square(places - places[comparable.index(winner)]).sum(axis=1), kind="stable")[:NEAREST]
    others = np.linspace(0, len(comparable) - 1, OTHERS, dtype=int)
    chosen = {winner, start, *history.ranked(comparable)[:LEADERS], *(comparable[i] for i in (*nearest, *others))}
    return [o for o in comparable if o in chosen]


def _luck(spec: SearchSpec, estimates: Estimates, modelled: Sequence[Observation], place: int, has_all: bool) -> Luck:
    objective, winner = spec.objective[0], modelled[place]
    assert winner.losses
    rivals = [
        modelled[other]
        for other in np.argsort(estimates.mean, kind="stable").tolist()
        if modelled[other].params != winner.params and estimates.lead(place, other) < CLEARLY
    ]
    return Luck(
        metric=objective.metric,
        reported=objective.sign * winner.losses[0],
        expected=objective.sign * estimates.loss(float(estimates.mean[place])),
        noise=estimates.noise,
        rivals=tuple(o.counted[0].sequence for o in rivals if o.feasible and not o.failed),
        has_all_rivals=has_all,
    )


def _gain(estimates: Estimates, place: int, start: int) -> ExpectedGain:
    before, after = (estimates.loss(float(estimates.mean[one])) for one in (start, place))
    return ExpectedGain(before - after, estimates.lead(place, start) < CLEARLY)
