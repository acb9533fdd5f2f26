"""Plans a race for a stored experiment, and gives a running manager its runs."""

import hashlib
from dataclasses import asdict, replace

from trialyard import wording
from trialyard.analysis import shortlist
from trialyard.analysis.confirmation import FACT, plan_in
from trialyard.analysis.next_steps.rerun import EARLIER_SPECS
from trialyard.analysis.readings import with_curves
from trialyard.errors import InputError, listed
from trialyard.manager.control import edits
from trialyard.manager.provenance import code_versions
from trialyard.manager.scheduler import Parts
from trialyard.search.confirming.plan import Plan, Wish, planned
from trialyard.spec.experiment import Spec
from trialyard.spec.records import State, Trial
from trialyard.store.reader import Reader
from trialyard.store.writer import Writer

_WAS_DONE = "wasDoneBeforeRace"


def plan_for(store: Reader, spec: Spec, wish: Wish) -> Plan:
    """It goes on from the earlier plan, unless the code, the command or the objective has changed."""
    if spec.is_suite:
        raise InputError(f"{store.id} is a suite, and only a search has settings to confirm. Give its runs `repeats`.")
    earlier = plan_in(store)
    if short := shortlist.stored(spec, store):
        needed = store.numbered(
            [*range(spec.repeats * len(spec.starting_points)), *(earlier.candidates if earlier else ())]
        )
        by_number = {trial.sequence: trial for trial in (*short.trials(store), *needed)}
        trials = [by_number[number] for number in sorted(by_number)]
    else:
        trials = store.trials()
    if spec.assessor:
        trials = [with_curves(store, trial) for trial in trials]
    return planned(spec, trials, wish, earlier, _conditions(store, spec))


def begin(store: Writer, plan: Plan) -> None:
    was_done = has_search_ended(store)
    # The shortlist may lack a candidate, so it is chosen anew.
    store.set_facts(**{FACT: asdict(plan), _WAS_DONE: was_done, shortlist.FACT: None})


def announcement(store: Reader, plan: Plan) -> str:
    left = plan.runs_left(store.confirming_runs())
    settings = f"The settings of trials {listed(list(map(str, plan.candidates)), most=20)}"
    if left < plan.limit:
        return f"{settings} go on racing after {plan.limit - left} runs, with up to {left} more."
    anew = " The earlier race no longer counts, as the experiment has changed." * (plan.race > 1)
    return f"{settings} race on fresh seeds, in up to {plan.limit} runs.{anew}"


def has_search_ended(store: Reader) -> bool:
    """A race that was interrupted leaves a finished search in another state."""
    plan = plan_in(store)
    return store.fact("state") == "done" or bool(plan and plan.is_open and store.fact(_WAS_DONE))


def _conditions(store: Reader, spec: Spec) -> str:
    """With more `repeats`, the search may use the race's seeds. Another time limit cuts runs off elsewhere."""
    version, commands = store.fact(code_versions.FACT, {}).get("version"), len(store.fact(EARLIER_SPECS, []))
    return hashlib.sha256(repr([version, commands, spec.repeats, spec.max_trial_duration]).encode()).hexdigest()[:10]


class Racing:
    """It is built from the store, at the start and after each change from outside.

    A race takes so little thought that it needs no thread. Unless `may_run`, an open one is left for a later manager.
    """

    def __init__(self, parts: Parts, may_run: bool) -> None:
        self._store, self._tracker = parts.store, parts.tracker
        self._runs = {run.sequence: run for run in self._store.confirming_runs()}
        plan, spec = plan_in(self._store), self._tracker.spec
        self._plan = plan if may_run and plan and plan.is_open else None
        self._origins = self._store.numbered(self._plan.candidates if self._plan else ())
        self._is_waiting = False  # It has nothing to start until one of its runs ends.
        if self._plan is None:
            return
        holds = self._plan.holds_for(spec, _conditions(self._store, spec))
        self._take_up_open_runs(self._plan.race if holds else None)
        if not holds:
            self._close()
            again = wording.current().command("confirm", self._store.id)
            parts.notify(f"The race ends, as its runs so far would not compare with new ones. For a new race: {again}")

    @property
    def count(self) -> int:
        """How many of the experiment's trials are confirming runs."""
        return len(self._runs)

    @property
    def is_open(self) -> bool:
        return self._plan is not None

    @property
    def runs_left(self) -> int:
        """How many more it may start."""
        return self._plan.runs_left(self._runs.values()) if self._plan else 0

    @property
    def has_open_runs(self) -> bool:
        return any(run.state.is_open for run in self._runs.values())

    def record(self, run: Trial) -> None:
        """Call it with each run that has ended, or has been opened again."""
        self._runs[run.sequence] = run
        self._is_waiting = False

    def start(self, room: int) -> None:
        """Makes up to `room` runs wait for a worker, and ends the race if it needs none."""
        if self._plan is None or self._is_waiting or room < 1:
            return
        race = self._plan.race_of(self._tracker.spec, self._origins, list(self._runs.values()))
        interrupted = {(run.confirms, run.repeat): run for run in race.runs}
        proposals = self._plan.next_runs(race, room, edits.cancelled(self._store))
        self._is_waiting = len(proposals) < room
        for proposal in proposals:
            if run := interrupted.get((proposal.tag["confirms"], proposal.repeat)):
                run = self._tracker.reopen(run)
            else:
                run = Trial(self._store.new_trial_id(), self._tracker.count, proposal.params, reason="is to start")
                self._tracker.add(run := replace(run, repeat=proposal.repeat, tag=proposal.tag))
            self._runs[run.sequence] = run
        if not (proposals or any(run.state.is_open for run in race.runs)):
            self._close()

    def _take_up_open_runs(self, race: int | None) -> None:
        """Those of `race` go on. Any other that has yet to start would no longer run as its rivals did."""
        placed = {entry.trial.sequence for entry in self._tracker.placed.values()}
        for run in self._runs.values():
            if run.state.is_open and run.sequence not in placed:
                entry = self._tracker.take_up(run)
                if run.tag["race"] != race:
                    self._tracker.stop(entry, State.CANCELLED, "its race has ended, as the experiment has changed")

    def _close(self) -> None:
        assert self._plan
        self._store.set_facts(**{FACT: asdict(replace(self._plan, is_open=False))})
        self._plan = None
