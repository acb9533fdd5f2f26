"""Holds new trials back when they keep failing, before a bug uses up the budget."""

from trialyard import wording
from trialyard.manager.ending import Conclusion
from trialyard.manager.trials.outcome import last_lines
from trialyard.spec.experiment import Spec
from trialyard.spec.records import Cause, State, Trial
from trialyard.spec.search import Objective

FAILURES_AT_FIRST = 10
FAILURES_LATER = 30  # Once the script is known to work, a row of failures may be just a bad region of the space.
WRONG_NAMES = 3


class FailureLimit:
    """Running trials go on when the limit is reached, and a result from one of them resets it."""

    def __init__(self, has_result: bool) -> None:
        self._has_result = has_result
        self._in_a_row = 0
        self._wrong_names = 0
        self._names: set[str] = set()
        self._unfit_worker: str | None = None
        self._has_result_in_this_run = False
        self.first_error: str | None = None  # In the present row of failures.

    def record(self, trial: Trial, tail: str) -> None:
        self._names.update(trial.metrics)
        if trial.values:
            self._has_result, self._in_a_row, self._wrong_names, self.first_error = True, 0, 0, None
            self._has_result_in_this_run = True
        elif trial.state in (State.FAILED, State.TIMED_OUT) or trial.cause is Cause.CANNOT_RUN:
            self._in_a_row += 1
            if trial.cause is Cause.UNFIT_WORKER:
                self._unfit_worker = f"A worker of {trial.service} {trial.reason}"
            self._wrong_names += bool(trial.metrics) and trial.cause is Cause.NO_VALUE
            if self.first_error is None:
                lines = [f"Trial {trial.sequence} ({trial.id}): {trial.reason}"]
                self.first_error = "\n".join(lines + [f"  | {line}" for line in last_lines(tail, 12)])

    def reached(self, spec: Spec) -> Conclusion | None:
        if self._unfit_worker and not self._has_result_in_this_run:  # Every further trial would fail in the same way.
            return Conclusion("failed", self._unfit_worker)
        if self._wrong_names >= WRONG_NAMES and (advice := self.about_names(spec)):
            return Conclusion("failed", advice, has_advice=True)
        limit = spec.max_consecutive_failures or (FAILURES_LATER if self._has_result else FAILURES_AT_FIRST)
        if self._in_a_row >= limit:
            summary = f"{self._in_a_row} trials in a row failed ({wording.current().key('maxConsecutiveFailures')})."
            return Conclusion("failed", f"{summary}\nThe first:\n{self.first_error}")
        return None

    def about_names(self, spec: Spec) -> str | None:
        missing = [objective.metric for objective in spec.objective if objective.metric not in self._names]
        if self._has_result or not self._wrong_names or not missing:
            return None
        names = sorted(self._names)
        # The advice is likely to be pasted, so it names a metric that has a direction if there is one.
        example = next((name for name in names if Objective(metric=name).mode_by_name), names[0])
        mode = Objective(metric=example).mode_by_name
        resume = wording.current().resume_with({"objective.metric": example, "objective.mode": mode or "minimize"})
        return (
            f"Trials report {', '.join(names[:30])}, but never the objective '{missing[0]}'. To go on with their "
            f"results, {resume}{'' if mode else ' (or maximize)'}."
        )
