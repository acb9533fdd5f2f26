"""What a race is to run: its candidates, its seeds and its budget."""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trialyard import wording
from trialyard.errors import InputError
from trialyard.search.confirming.race import Entrant, Race, goal_of
from trialyard.search.ranking import Listed, Ranking
from trialyard.spec.records import Params, Proposal, State, Trial
from trialyard.spec.search import SearchSpec

TOP = 5
RUNS_EACH = 6  # The default budget has this many runs for each candidate.
USEFUL_RUNS = 4  # A small budget races fewer settings, so that each gets this many runs.
FEWEST_RUNS = 2  # An interval needs these.
RUNS_FOR_GAIN = 5


@dataclass(frozen=True)
class Wish:
    """What the user has asked of `confirm`. None leaves the choice to us."""

    top: int | None = None
    trials: int | None = None
    margin: float | None = None

    def __post_init__(self) -> None:
        option = wording.current().option
        for flag, count in (("--top", self.top), ("--trials", self.trials)):
            if count is not None and (type(count) is not int or count < 1):
                raise InputError(f"{option(flag)}: expected a whole number of 1 or more, not {count!r}.")
        if self.margin is not None and not (isinstance(self.margin, int | float) and 0 <= self.margin < math.inf):
            raise InputError(f"{option('--margin')}: expected a difference of 0 or more, not {self.margin!r}.")


@dataclass(frozen=True)
class Plan:
    """It is plain JSON, to be stored. A later `confirm` replaces it with one that goes on from it."""

    race: int  # Races are numbered from 1.
    goal: int  # See `goal_of`.
    conditions: str  # Stands for the code and the command. Runs under different ones do not compare.
    first_seed: int
    candidates: list[int]  # the number of each one's trial in the search
    baseline: int | None  # the candidate that is the first starting point
    full_budget: Params  # the parameters with which Hyperband's candidates train to the end
    since: int  # The search's trials from this number on had not ended when the candidates were chosen.
    limit: int  # how many runs the race may have in all
    margin: float | None
    is_open: bool = True  # It has yet to be decided, or to use up its budget.

    def holds_for(self, spec: SearchSpec, conditions: str) -> bool:
        return self.goal == goal_of(spec) and self.conditions == conditions

    def race_of(self, spec: SearchSpec, origins: Sequence[Trial], runs: Sequence[Trial]) -> Race:
        """`origins` are the trials that `candidates` names. `runs` may be those of all races."""
        own = (run for run in runs if run.tag["race"] == self.race)
        return Race(spec, {origin.sequence: origin for origin in origins}, own, self.margin)

    def runs_left(self, runs: Iterable[Trial]) -> int:
        """How many more it may start. `runs` may be those of all races."""
        return max(0, self.limit - sum(is_spent(run) for run in runs if run.tag["race"] == self.race))

    def next_runs(self, race: Race, room: int, unwanted: Collection[int] = ()) -> list[Proposal]:
        """Up to `room` runs. Whoever has had the fewest seeds gets the next, so all go through the same seeds.

        `unwanted` are the runs that the user has cancelled. Their seeds are passed over.
        """
        seeds = {
            one: {run.repeat for run in one.runs if is_spent(run) or run.sequence in unwanted}
            for one in self._in_need(race)
        }
        left = self.runs_left(race.runs)
        # Until some value has changed, the script may ignore the seed. So only one seed is run at a time.
        most = math.inf if race.seems_random else 1 + min((len(seeds[one]) - one.running for one in seeds), default=0)
        found: list[Proposal] = []
        while seeds and len(found) < min(room, left):
            one = min(seeds, key=lambda one: len(seeds[one]))
            if (count := len(seeds[one])) >= most:
                break
            is_new_round = all(len(others) <= count for others in seeds.values())
            if is_new_round and left - len(found) < len(seeds):
                break  # A seed that only some have run compares nothing.
            seed = next(seed for seed in itertools.count(self.first_seed) if seed not in seeds[one])
            seeds[one].add(seed)
            found.append(self._proposal(one, seed))
        return found

    def _in_need(self, race: Race) -> list[Entrant]:
        """The baseline gets a few more runs even if it is clearly behind, as the gain would be too vague."""
        baseline = [one for one in race.entrants if one.number == self.baseline and not one.is_out]
        pair = [*baseline, *race.leaders[:1]] if baseline and race.has_varied else []
        short = [one for one in pair if len(one.results) < RUNS_FOR_GAIN]
        return [one for one in race.entrants if one in race.undecided or one in short]

    def _proposal(self, one: Entrant, seed: int) -> Proposal:
        assert one.origin
        tag: dict[str, Any] = {"confirms": one.number, "race": self.race, "goal": self.goal, "since": self.since}
        return Proposal(one.origin.params | self.full_budget, seed, tag)


def is_spent(run: Trial) -> bool:
    """Whether it counts against the budget. One that was cancelled is made up for."""
    return run.state is not State.CANCELLED or bool(run.values) or run.excluded


def planned(
    spec: SearchSpec, trials: Sequence[Trial], wish: Wish, earlier: Plan | None = None, conditions: str = ""
) -> Plan:
    """`trials` are the experiment's, in order. With an assessor they have their curves."""
    from trialyard.search.confirming.candidates import Candidates  # It needs numpy and scipy.

    searched = [trial for trial in trials if trial.confirms is None]
    candidates = Candidates(spec, searched)
    since = next((trial.sequence for trial in searched if trial.state.is_open), searched[-1].sequence + 1)
    if earlier and earlier.holds_for(spec, conditions) and earlier.full_budget == candidates.full_budget:
        plan = earlier
    else:
        # The search has had the seeds below `repeats`, or will.
        seed = max(spec.repeats, 1 + max(trial.repeat for trial in trials))
        number = earlier.race + 1 if earlier else 1
        plan = Plan(number, goal_of(spec), conditions, seed, [], None, candidates.full_budget, since, 0, None, False)

    def race_of(plan: Plan) -> Race:
        origins = [trial for trial in searched if trial.sequence in plan.candidates]
        return plan.race_of(spec, origins, [trial for trial in trials if trial.confirms is not None])

    race = race_of(plan)
    out = [one.number for one in race.entrants if one.is_out]
    # They may have reported less than the earlier candidates, which were lucky, and so would not be among the leading.
    challengers = _challengers(spec, trials) if plan is earlier else []
    if wish.top or challengers or since != plan.since or len(plan.candidates) - len(out) < 2:
        baseline = candidates.baseline()
        room = math.inf if wish.trials is None else max(wish.trials // USEFUL_RUNS, 2) - (baseline is not None)
        top = wish.top or int(min(TOP, room))
        # The winner of a race that no longer counts is still the best bet, whatever it had reported in the search.
        holder = race_of(earlier).leaders[:1] if earlier and earlier is not plan and earlier.goal == plan.goal else []
        first = [*(one.number for one in holder), *challengers[: (top + 1) // 2]]
        chosen = dict.fromkeys([*first, *candidates.leading(top, without=out)])
        plan = _joined(replace(plan, since=since), searched, list(chosen)[:top], baseline)
    joining = len(plan.candidates) - len(race.entrants)
    spent = sum(map(is_spent, race.runs))
    budget = _budget(wish, joining, len(race.undecided), plan.runs_left(race.runs) if plan.is_open else 0)
    return replace(plan, limit=spent + budget, margin=plan.margin if wish.margin is None else wish.margin, is_open=True)


def _challengers(spec: SearchSpec, trials: Sequence[Trial]) -> list[int]:
    return [trials[row].sequence for row in Ranking(spec, Listed(spec, trials)).challengers]


def _joined(plan: Plan, trials: Sequence[Trial], chosen: Sequence[int], baseline: int | None) -> Plan:
    """A setting may have several trials in the search. It races once, under the number by which it first joined."""
    numbers = [*plan.candidates, *chosen, *([] if baseline is None else [baseline])]
    settings = {one.sequence: repr(one.params | plan.full_budget) for one in trials if one.sequence in numbers}
    first: dict[str, int] = {}
    for number in numbers:
        first.setdefault(settings[number], number)
    baseline = None if baseline is None else first[settings[baseline]]
    return replace(plan, candidates=list(first.values()), baseline=baseline)


def _budget(wish: Wish, joining: int, undecided: int, unspent: int) -> int:
    """How many more runs there may be. `unspent` is what an interrupted race has left."""
    if wish.trials is None:
        return unspent if unspent > 0 and not joining else RUNS_EACH * max(joining + undecided, 2)
    if wish.trials < (needed := max(FEWEST_RUNS * joining, undecided)):
        option = wording.current().option
        fewer = f", or a lower {option('--top')}" if wish.top and wish.top > 1 and joining else ""
        raise InputError(f"{option('--trials')}: {wish.trials} is too few for a race. Give {needed} or more{fewer}.")
    return wish.trials
