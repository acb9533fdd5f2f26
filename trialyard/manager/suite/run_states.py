"""Where each run of a suite stands, and from that, which may go ahead. It is worked out from the trials alone."""

from collections.abc import Iterable
from typing import NamedTuple

from trialyard.manager.trials.outcome import was_missed
from trialyard.spec.records import State, Trial
from trialyard.spec.suite import Run, SuiteSpec

MISSED = "missed"
NEEDS = "needs "  # starts the reason of a trial that is skipped for another run's sake

# A run is in the first of these that any of its trials is in.
_WORST_FIRST = (State.RUNNING, State.WAITING, State.FAILED, State.TIMED_OUT, MISSED, State.CANCELLED, State.SKIPPED)
_IN_WORDS = {
    State.FAILED: "failed",
    State.TIMED_OUT: "timed out",
    MISSED: "was missed",
    State.CANCELLED: "was cancelled",
    State.SKIPPED: "was skipped",
}


class Standing(NamedTuple):
    state: str  # a trial's state, or MISSED
    trial: Trial | None = None  # the first that is to blame

    @property
    def is_open(self) -> bool:
        return self.state in (State.WAITING, State.RUNNING)

    @property
    def is_bad(self) -> bool:
        return self.state in (State.FAILED, State.TIMED_OUT, MISSED, State.CANCELLED)

    @property
    def in_words(self) -> str:
        return _IN_WORDS.get(self.state, "has not ended")


class Gate(NamedTuple):
    reason: str
    for_good: bool  # the run is skipped. Otherwise it waits.


class Agenda:
    def __init__(self, spec: SuiteSpec, trials: Iterable[Trial]) -> None:
        self.spec = spec
        self.trials: dict[str, dict[int, Trial]] = {run.id: {} for run in spec.runs}
        self._standings: dict[str, Standing] = {}
        self._tuning = {run.id for run in spec.runs if run.search}  # their tuners may have more to ask
        self._untuned: set[str] = set()  # their tuners have failed. That is not stored, so a resume tries again
        for trial in trials:
            self.observe(trial)

    def observe(self, trial: Trial) -> None:
        run = self.spec.run_of(trial)
        self.trials[run.id][trial.sequence] = trial
        self._standings.pop(run.id, None)
        if run.search:
            self._tuning.add(run.id)

    def tuners_have_answered(self) -> None:
        """Each has been told of all trials, and has none to add."""
        for run_id in self._tuning:
            self._standings.pop(run_id, None)
        self._tuning.clear()

    def tuner_failed(self, run_id: str) -> None:
        self._untuned.add(run_id)
        self._standings.pop(run_id, None)

    def standing(self, run_id: str) -> Standing:
        if run_id not in self._standings:
            self._standings[run_id] = self._standing(self.spec.runs_by_id[run_id])
        return self._standings[run_id]

    def gate(self, run: Run) -> Gate | None:
        """None if it may start."""
        if run.skip:
            return Gate(run.skip, True)
        for other in run.needs:
            if not (standing := self.standing(other)).is_open and standing.state != State.SUCCEEDED:
                return Gate(f"{NEEDS}{other}, which {standing.in_words}", True)
        for earlier in self.spec.runs if self.spec.in_waves else ():
            if earlier.wave >= run.wave:
                break
            if (standing := self.standing(earlier.id)).is_bad and not earlier.quarantined:
                return Gate(f"{NEEDS}wave {earlier.wave}, where {earlier.id} {standing.in_words}", True)
            if standing.is_open:
                return Gate(f"waits for wave {earlier.wave}", False)
        waits = [other for other in run.needs + run.after if self.standing(other).is_open]
        return Gate(f"waits for {', '.join(waits[:5])}", False) if waits else None

    def before(self, run: Run) -> list[Run]:
        """The runs that it waits for."""
        earlier = [other for other in self.spec.runs if other.wave < run.wave] if self.spec.in_waves else []
        return earlier + [self.spec.runs_by_id[other] for other in run.needs + run.after]

    def failure(self, run_ids: Iterable[str] = ()) -> str | None:
        """Why the suite has failed, or just these runs of it, if that is so."""
        standings = {name: self.standing(name) for name in run_ids or self.trials}
        counted = {name: standing for name, standing in standings.items() if not self.spec.runs_by_id[name].quarantined}
        if bad := [f"{name} {standing.in_words}" for name, standing in counted.items() if standing.is_bad]:
            return ", ".join(bad[:10]) + (f", and {len(bad) - 10} more did not pass." if bad[10:] else ".")
        whole = not (run_ids or self.spec.is_part)
        if counted and whole and all(standing.state == State.SKIPPED for standing in standings.values()):
            return "Every run was skipped, so nothing was measured."
        return None

    def _standing(self, run: Run) -> Standing:
        trials = list(self.trials[run.id].values())
        trials = [trial for trial in trials if not trial.excluded] or trials
        first: dict[str, Trial] = {}
        for trial in trials:
            first.setdefault(MISSED if was_missed(trial) else trial.state, trial)
        if run.search and any(trial.values for trial in trials):  # some settings may well fail
            first = {state: t for state, t in first.items() if t.state.is_open or state in (MISSED, State.CANCELLED)}
        worst = next((state for state in _WORST_FIRST if state in first), State.SUCCEEDED)
        standing = Standing(worst, first.get(worst))
        if run.id in self._untuned:
            return standing if standing.is_open else Standing(State.FAILED)
        more_to_come = run.id in self._tuning or len(self.trials[run.id]) < (1 if run.search else run.trial_count)
        return Standing(State.WAITING) if more_to_come and not standing.is_open else standing


def as_stored(spec: SuiteSpec, trials: Iterable[Trial]) -> Agenda:
    """For a reader, to whom a tuned run has ended when its trials have."""
    agenda = Agenda(spec, trials)
    agenda.tuners_have_answered()
    return agenda
