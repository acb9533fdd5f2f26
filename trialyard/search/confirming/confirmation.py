"""What a race has found, as plain data and as a verdict in words. All its figures are from fresh runs only."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from trialyard.errors import listed
from trialyard.search.confirming.intervals import Interval
from trialyard.search.confirming.plan import Plan, is_spent
from trialyard.search.confirming.race import MIN_RUNS, Entrant, Race, Status
from trialyard.spec.records import Params
from trialyard.spec.search import SearchSpec

MAX_DECIMALS = 7
_STATUS_WORDS = {
    Status.LEADING: "leads",
    Status.OPEN: "may be as good",
    Status.CLOSE: "too close to matter",
    Status.TRADE_OFF: "another trade-off",
    Status.BEHIND: "clearly behind",
    Status.UNSTABLE: "fails too often",
    Status.INFEASIBLE: "breaks a constraint",
    Status.EXCLUDED: "excluded",
}


class Verdict(StrEnum):
    CLEAR = "clear"  # All the others are clearly behind, or out.
    CLOSE = "close"  # The others that are left are too close to matter.
    FRONT = "front"  # With several objectives, those that are left are known trade-offs.
    UNDECIDED = "undecided"  # The budget is spent.
    ALONE = "alone"  # There was only one setting to measure.
    SEED_IGNORED = "seed_ignored"
    NO_WINNER = "no_winner"  # Every candidate fails too often, breaks a constraint or is excluded.
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Candidate:
    trial: int  # It ranks under this number: that of its first fresh run with a result, or else `origin`.
    origin: int  # its trial in the search
    params: Params
    status: Status
    runs: int  # that gave a result
    failed: int
    means: tuple[Interval, ...]  # For each objective, with its 95% interval. Empty without a result.
    behind: Interval | None  # by how much it is worse than the leader in the first objective, on the same seeds
    is_baseline: bool

    @property
    def standing(self) -> str:
        if self.status is Status.OPEN and self.runs < MIN_RUNS:
            return "too few runs to tell" if self.runs else "no result"
        return _STATUS_WORDS[self.status]

    def to_json(self) -> dict[str, Any]:
        return {
            "trial": self.trial,
            "origin": self.origin,
            "params": self.params,
            "status": self.status.value,
            "standing": self.standing,
            "runs": self.runs,
            "failed": self.failed,
            "means": list(map(_interval_json, self.means)),
            "behind": self.behind and _interval_json(self.behind),
            "baseline": self.is_baseline,
        }


@dataclass(frozen=True, repr=False)
class Confirmation:
    verdict: Verdict
    candidates: list[Candidate]  # best first
    runs: int
    budget: int
    margin: float  # A difference in the first objective below this counts as too close to matter.
    metrics: tuple[str, ...]
    baseline_name: str

    @classmethod
    def of(cls, spec: SearchSpec, plan: Plan, race: Race) -> "Confirmation":
        candidates = {one: _candidate(spec, plan, race, one) for one in race.entrants}
        others = [one for one in race.entrants if one not in race.leaders]
        others.sort(key=lambda one: (not one.may_win, (candidates[one].behind or [0])[0]))
        return cls(
            _verdict(plan, race),
            [candidates[one] for one in (*race.leaders, *others)],
            sum(is_spent(run) and not run.state.is_open for run in race.runs),
            plan.limit,
            race.margin(0),
            tuple(objective.metric for objective in spec.objective),
            "the defaults" if spec.defaults else "the first starting point",
        )

    @property
    def winner(self) -> Candidate | None:
        """The leader, however the race has ended. `verdict` says how sure that is."""
        return next(iter(self._with(Status.LEADING)), None)

    @property
    def baseline(self) -> Candidate | None:
        return next((one for one in self.candidates if one.is_baseline), None)

    @property
    def gain(self) -> Interval | None:
        """By how much the winner is better than the baseline in the first objective."""
        if self.baseline is None:
            return None
        return Interval(0, 0, 0) if self.baseline is self.winner else self.baseline.behind

    @property
    def lines(self) -> list[str]:
        return list(filter(None, [self._about_winner(), self._about_gain()]))

    @property
    def text(self) -> str:
        return " ".join(self.lines)

    def with_params(self, changed: Callable[[Params], Params]) -> "Confirmation":
        return replace(self, candidates=[replace(one, params=changed(one.params)) for one in self.candidates])

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict.value,
            "text": self.text,
            "winner": self.winner and self.winner.trial,
            "gain": self.gain and _interval_json(self.gain),
            "margin": self.margin,
            "runs": self.runs,
            "budget": self.budget,
            "metrics": list(self.metrics),
            "candidates": [one.to_json() for one in self.candidates],
        }

    def __repr__(self) -> str:
        return f"<Confirmation: {self.text}>"

    def _with(self, status: Status) -> list[Candidate]:
        return [one for one in self.candidates if one.status is status]

    def _about_winner(self) -> str:
        winner, metric = self.winner, self.metrics[0]
        if self.verdict is Verdict.UNFINISHED:
            return f"The race has had {self.runs} of up to {self.budget} runs, and has no verdict yet."
        if winner is None:
            return "No candidate held up: on fresh seeds each failed too often, broke a constraint or was excluded."
        name = f"Trial {winner.trial} (the setting of trial {winner.origin})"
        if self.verdict is Verdict.SEED_IGNORED:
            return (
                "Each setting gave the identical value on every seed, so the race ended early. The script seems to "
                "ignore $TRIALYARD_REPEAT: seed it with that, and confirm again. "
                f"{name} is the best on its one seed. That may be luck, unless the script has no randomness."
            )
        if self.verdict is Verdict.ALONE:
            return f"{name} was the only candidate. Its {metric} is {with_interval(winner.means[0])}."
        if self.verdict is Verdict.CLEAR:
            has_beaten_all = len(self._with(Status.BEHIND)) == len(self.candidates) - 1
            among = "" if has_beaten_all else " of those that held up"
            return f"{name} is clearly the best{among}."
        if self.verdict is Verdict.FRONT:
            front = [winner, *self._with(Status.TRADE_OFF), *self._with(Status.CLOSE)]
            return f"The trade-offs hold for {_named(front)}. {name} is the best of them in {metric}."
        if self.verdict is Verdict.CLOSE:
            close = _named(self._with(Status.CLOSE))
            return f"{name} leads, but is within {self.margin:.2g} of {close} in {metric}: too close to matter."
        return f"{name} leads, but {self.runs} runs {self._doubt()}"

    def _doubt(self) -> str:
        rivals = self._with(Status.OPEN)
        if not rivals:
            return "were too few to settle it, as others failed or broke a constraint on some seeds only."
        at_stake = max(-one.behind.low if one.behind else math.inf for one in rivals)
        bound = f" Choosing it loses at most {at_stake:.2g} in {self.metrics[0]}." if 0 < at_stake < math.inf else ""
        return f"could not tell it from {_named(rivals)}.{bound}"

    def _about_gain(self) -> str:
        baseline, gain, name = self.baseline, self.gain, self.baseline_name
        if baseline is None or self.winner is None or self.verdict in (Verdict.UNFINISHED, Verdict.ALONE):
            return ""
        if baseline is self.winner:
            return f"Tuning has shown no gain: that is {name}."
        if gain is None or baseline.status in (Status.UNSTABLE, Status.EXCLUDED):
            return f"The gain over {name} is unknown, as that setting has too few results."
        size = f"{with_interval(gain)} in {self.metrics[0]}"
        if gain.low > 0:
            return f"Tuning gained {size} over {name}."
        if baseline.status is Status.INFEASIBLE:
            return f"The gain over {name} is {size}, but that setting breaks a metric constraint."
        return f"The gain over {name}, {size}, may be none."


def with_interval(interval: Interval) -> str:
    """Such as "0.25 (0.13 to 0.37)", with two digits of its width. One that is endless or has no width is left out."""
    width = interval.high - interval.low
    if not 0 < width < math.inf:
        return f"{interval.mean:.5g}"
    decimals = 1 - math.floor(math.log10(width))
    form = f"z.{decimals}f" if 0 <= decimals <= MAX_DECIMALS else ".5g"
    return f"{interval.mean:{form}} ({interval.low:{form}} to {interval.high:{form}})"


def _named(candidates: Sequence[Candidate]) -> str:
    return f"trial{'s' * (len(candidates) > 1)} {listed([str(one.trial) for one in candidates])}"


def _interval_json(interval: Interval) -> dict[str, float | None]:
    return {name: number if math.isfinite(number) else None for name, number in interval._asdict().items()}


def _candidate(spec: SearchSpec, plan: Plan, race: Race, one: Entrant) -> Candidate:
    assert one.origin
    means = []
    for index, objective in enumerate(spec.objective if one.results else ()):
        mean, *ends = (objective.sign * loss for loss in race.mean(one, index))
        means.append(Interval(mean, min(ends), max(ends)))
    leader = next(iter(race.leaders), None)
    return Candidate(
        trial=one.results[0].sequence if one.results and race.counts and not one.is_excluded else one.number,
        origin=one.number,
        params=one.origin.params | plan.full_budget,
        status=race.statuses[one],
        runs=len(one.results),
        failed=one.failed,
        means=tuple(means),
        behind=race.difference(one, leader, 0) if one.results and leader and one is not leader else None,
        is_baseline=one.number == plan.baseline,
    )


def _verdict(plan: Plan, race: Race) -> Verdict:
    statuses = set(race.statuses.values())
    if plan.is_open:
        return Verdict.UNFINISHED
    if not race.leaders and any(one.results or one.failed for one in race.entrants):
        return Verdict.NO_WINNER
    if race.ignores_seed:
        return Verdict.SEED_IGNORED
    if not (race.leaders and race.counts):  # Its runs were cancelled or lost.
        return Verdict.UNFINISHED
    if len(race.entrants) == 1:
        return Verdict.ALONE
    if race.undecided:
        return Verdict.UNDECIDED
    if Status.TRADE_OFF in statuses:
        return Verdict.FRONT
    return Verdict.CLOSE if Status.CLOSE in statuses else Verdict.CLEAR
