"""Where each run of a suite stands, and from that, which may go ahead. It is worked out from the trials alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from trialyard.spec.records import Cause, State, Trial
from trialyard.spec.suite import Run, SuiteSpec

MISSED = "missed"
Blocker = str | int  # What a run can wait for: the id of another run, or the number of a wave.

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
    for_good: bool  # The run is skipped. Otherwise it waits.
    blockers: tuple[Blocker, ...] = ()  # The gate stays as it is until one of these has ended.


class RunStates:
    """No method goes through all runs, or through all of a run's trials while it is open, but for `failure`."""

    def __init__(self, spec: SuiteSpec, trials: Iterable[Trial]) -> None:
        self.spec = spec
        self.trials: dict[str, dict[int, Trial]] = {run.id: {} for run in spec.runs}
        self.open_runs: Counter[str | None] = Counter()  # By service.
        self.waiting_for_source: dict[str, Run] = {}  # The open runs that have no open trial.
        self._standings: dict[str, Standing] = {}
        self._tuning = {run.id for run in spec.runs if run.search}  # Their tuners may have more to ask.
        self._failed_tuners: set[str] = set()  # Their tuners have failed. That is not stored, so a resume tries again.
        self._open_trials: Counter[str] = Counter()
        self._open: set[str] = set()
        self._open_in_wave: Counter[int] = Counter()
        self._bad_in_wave: dict[int, dict[str, None]] = defaultdict(dict)
        self._services_in_wave: dict[int, set[str]] = defaultdict(set)
        self._ended: list[Blocker] = []
        for trial in trials:
            self._record(trial)
        for run in spec.runs:
            self._services_in_wave[run.wave].add(str(run.task.service))
            self._update(run)

    def observe(self, trial: Trial) -> None:
        self._update(self._record(trial))

    def tuners_have_answered(self) -> None:
        """Each has been told of all trials, and has none to add."""
        while self._tuning:
            self._update(self.spec.runs_by_id[self._tuning.pop()])

    def tuner_failed(self, run_id: str) -> None:
        self._failed_tuners.add(run_id)
        self._update(self.spec.runs_by_id[run_id])

    def take_ended(self) -> list[Blocker]:
        """The runs and waves that have ended since this was last called."""
        ended, self._ended = self._ended, []
        return ended

    def standing(self, run_id: str) -> Standing:
        if run_id not in self._standings:
            self._standings[run_id] = self._standing(self.spec.runs_by_id[run_id])
        return self._standings[run_id]

    def gate(self, run: Run) -> Gate | None:
        """None if it may start."""
        if run.skip:
            return Gate(run.skip, True)
        for other in run.needs:
            if other not in self._open and (standing := self.standing(other)).state != State.SUCCEEDED:
                return Gate(f"needs {other}, which {standing.in_words}", True)
        if self.spec.in_waves and (gate := self._gate_of_waves(run)):
            return gate
        # The last ones are named, as they tend to end last. So a run that waits for thousands is looked at seldom.
        waits = [other for other in run.needs + run.after if other in self._open][-5:]
        return Gate(f"waits for {', '.join(waits)}", False, tuple(waits)) if waits else None

    def services_before(self, run: Run) -> set[str]:
        """The services of the runs that it waits for."""
        services = {str(self.spec.runs_by_id[other].task.service) for other in run.needs + run.after}
        earlier = [found for wave, found in self._services_in_wave.items() if self.spec.in_waves and wave < run.wave]
        return services.union(*earlier)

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

    def _gate_of_waves(self, run: Run) -> Gate | None:
        if bad := [wave for wave, run_ids in self._bad_in_wave.items() if run_ids and wave < run.wave]:
            run_id = next(iter(self._bad_in_wave[min(bad)]))
            return Gate(f"needs wave {min(bad)}, where {run_id} {self.standing(run_id).in_words}", True)
        wave = next((wave for wave in range(run.wave - 1, 0, -1) if self._open_in_wave[wave]), None)
        return Gate(f"waits for wave {wave}", False, (wave,)) if wave else None

    def _record(self, trial: Trial) -> Run:
        run = self.spec.run_of(trial)
        before = self.trials[run.id].get(trial.sequence)
        self._open_trials[run.id] += trial.state.is_open - bool(before and before.state.is_open)
        self.trials[run.id][trial.sequence] = trial
        if run.search:
            self._tuning.add(run.id)
        return run

    def _update(self, run: Run) -> None:
        self._standings.pop(run.id, None)
        is_open = self._open_trials[run.id] > 0 or self._has_more_to_come(run)
        self.waiting_for_source.pop(run.id, None)
        if is_open and not self._open_trials[run.id]:
            self.waiting_for_source[run.id] = run
        if self.spec.in_waves:
            self._bad_in_wave[run.wave].pop(run.id, None)
            if not is_open and not run.quarantined and self.standing(run.id).is_bad:
                self._bad_in_wave[run.wave][run.id] = None
        if is_open == (run.id in self._open):
            return
        self._open ^= {run.id}
        self.open_runs[run.task.service] += 1 if is_open else -1
        self._open_in_wave[run.wave] += 1 if is_open else -1
        if not is_open:
            self._ended += [run.id] if self._open_in_wave[run.wave] else [run.id, run.wave]

    def _has_more_to_come(self, run: Run) -> bool:
        is_short = len(self.trials[run.id]) < (1 if run.search else run.trial_count)
        return run.id not in self._failed_tuners and (run.id in self._tuning or is_short)

    def _standing(self, run: Run) -> Standing:
        trials = [trial for trial in self.trials[run.id].values() if not run.can_do_without(trial)]
        trials = [trial for trial in trials if not trial.excluded] or trials
        first: dict[str, Trial] = {}
        for trial in trials:
            first.setdefault(MISSED if trial.cause is Cause.NO_CAPACITY else trial.state, trial)
        if run.search and any(trial.values for trial in trials):  # some settings may well fail
            first = {state: t for state, t in first.items() if t.state.is_open or state in (MISSED, State.CANCELLED)}
        worst = next((state for state in _WORST_FIRST if state in first), State.SUCCEEDED)
        standing = Standing(worst, first.get(worst))
        if run.id in self._failed_tuners:
            return standing if standing.is_open else Standing(State.FAILED)
        return Standing(State.WAITING) if self._has_more_to_come(run) and not standing.is_open else standing


def as_stored(spec: SuiteSpec, trials: Iterable[Trial]) -> RunStates:
    """For a reader, to whom a tuned run has ended when its trials have."""
    run_states = RunStates(spec, trials)
    run_states.tuners_have_answered()
    return run_states
