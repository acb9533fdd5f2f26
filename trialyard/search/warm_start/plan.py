"""Follows the verdicts on a warm start's experiments, and says what a tuner is to be given of them."""

from collections.abc import Collection, Sequence

from trialyard.search.history import History, Related
from trialyard.search.warm_start.earlier import Earlier, EarlierExperiment, Relation, Verdict
from trialyard.spec.records import Trial
from trialyard.spec.search import SearchSpec


class WarmStart:
    def __init__(self, experiments: Sequence[Earlier], spec: SearchSpec, added: Collection[str]) -> None:
        self._experiments = [EarlierExperiment(one, spec, added) for one in experiments]
        self._verdicts = self._judged()

    def observe(self, history: History, trial: Trial) -> None:
        if self._experiments and not (own := history.observation(trial)).pending:
            for experiment in self._experiments:
                experiment.observe(own)

    def update(self) -> bool:
        """Returns True if a verdict has changed, and with it `known` and `related`."""
        before, self._verdicts = self._verdicts, self._judged()
        return before != self._verdicts

    def known(self) -> list[Trial]:
        """The trials of the experiments that measured the same thing."""
        pairs = zip(self._experiments, self._verdicts, strict=True)
        return [trial for one, verdict in pairs if verdict.relation is Relation.SAME for trial in one.trials]

    def related(self) -> Related:
        related = Related([], set(), [])
        for experiment, verdict in zip(self._experiments, self._verdicts, strict=True):
            is_same = verdict.relation is Relation.SAME
            best = None if is_same and experiment.best_point in experiment.inside else experiment.best_point
            related.first_points.extend(point for point in (best, verdict.check) if point is not None)
            if verdict.relation is Relation.UNDECIDED:
                related.held_back.update(experiment.inside)
            # Results from outside the present space reach a tuner only through the experiment's model.
            if not is_same or any(result.point is None for result in experiment.results):
                related.experiments.append(experiment)
        return related

    def _judged(self) -> list[Verdict]:
        return [experiment.verdict() for experiment in self._experiments]
