"""What ends a search before its budget does: a target, patience, or a constraint that can never be met."""

from trialyard import wording
from trialyard.errors import did_you_mean
from trialyard.search.history import History, Observation
from trialyard.spec.records import State
from trialyard.spec.space import flatten

# If this many trials succeed without a metric that a constraint needs, its name is probably misspelt.
SILENT_TRIALS = 3


class Goals:
    def __init__(self, history: History) -> None:
        self._history = history
        self._spec = history.spec
        self._targets = {i: o.sign * o.target for i, o in enumerate(self._spec.objective) if o.target is not None}
        self._read = 0
        self._front: list[Observation] = []
        self._unreported = {name for c in history.metric_constraints for name in c.names}
        self._unreported -= self._spec.space.names()
        self._reported: set[str] = set()
        self._succeeded: set[int] = set()

    def reached(self) -> str | None:
        """Why nothing more should start, if so."""
        if not (self._targets or self._spec.patience or self._unreported):
            return None
        self._catch_up()
        return self._target() or self._patience() or self._never_reported()

    def _catch_up(self) -> None:
        observations, changes = self._history.observations, self._history.changes
        changed = [observations[index] for index in sorted(set(changes[self._read :]))]
        self._read = len(changes)
        if any(o in self._front for o in changed):  # It was excluded or retried, so others may join the front.
            self._front, changed = [], observations
        complete = [o for o in changed if not o.earlier and not o.pending]
        if any(o.ranks for o in complete):
            front = self._history.front([*self._front, *complete])
            # Of equal results the earliest stands, as the others brought no improvement.
            self._front = list({o.losses: o for o in reversed(front)}.values())
        for o in complete:
            for trial in o.counted if self._unreported else ():
                self._reported |= {*trial.metrics, *flatten(trial.params)}
                if trial.state is State.SUCCEEDED:
                    self._succeeded.add(trial.sequence)
        self._unreported -= self._reported

    def _target(self) -> str | None:
        for o in self._front if self._targets else ():
            if o.losses and not o.failed and all(o.losses[index] <= limit for index, limit in self._targets.items()):
                return f"trial {o.counted[0].id} reached the target"
        return None

    def _patience(self) -> str | None:
        if not self._spec.patience or not self._front:
            return None
        observations, since = self._history.observations, 0
        for index in range(len(observations) - 1, max(o.index for o in self._front), -1):
            since += observations[index].failed or (
                not observations[index].pending and bool(observations[index].losses)
            )
            if since == self._spec.patience:
                return f"{since} settings in a row brought no improvement (patience)"
        return None

    def _never_reported(self) -> str | None:
        if not self._unreported or len(self._succeeded) < SILENT_TRIALS:
            return None
        name = min(self._unreported)
        hint = did_you_mean(name, sorted(self._reported))
        key = wording.current().key("metricConstraints")
        return f"{key} needs '{name}', which no trial has reported.{hint}".rstrip(".")
