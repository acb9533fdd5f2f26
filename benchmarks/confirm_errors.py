"""How often `confirm` errs, on simulated settings whose true means are known. Prints a table of docs/figures.md.

python benchmarks/confirm_errors.py [--races N]
"""

import argparse
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trialyard import Search
from trialyard.search.confirming.confirmation import Confirmation, Verdict
from trialyard.search.confirming.plan import Plan
from trialyard.search.confirming.race import Status
from trialyard.spec.records import State, Trial

SPEC = Search({"x": [0, 1]}, mode="minimize").spec

# Each gives a draw with a mean of 0. The first three have a variance of 1.
NOISES: dict[str, Callable[[random.Random], float]] = {
    "normal": lambda rng: rng.gauss(0, 1),
    "skewed": lambda rng: rng.expovariate(1) - 1,
    "heavy tails": lambda rng: rng.gauss(0, 1) / math.sqrt(rng.gammavariate(2, 1)),
    "log-normal": lambda rng: rng.lognormvariate(0, 1) - math.exp(0.5),
    "discrete": lambda rng: sum(rng.random() < 0.1 for _ in range(10)) - 1,
    "0 or 1": lambda rng: (rng.random() < 0.5) - 0.5,
}


@dataclass(frozen=True)
class Scenario:
    truths: Sequence[float] = (0,) * 5
    budget: int = 30
    noise: str = "normal"
    scales: Sequence[float] = (1,) * 10  # of each setting's noise
    shared: float = 0  # the standard deviation of what a seed adds to all settings alike
    at_once: int = 5


SCENARIOS = {
    "5 equal settings, 30 runs": Scenario(),
    "2 equal, 60 runs": Scenario((0, 0), 60, at_once=2),
    "10 equal, 60 runs, 8 at a time": Scenario((0,) * 10, 60, at_once=8),
    "3 equal, 9 runs, one at a time": Scenario((0,) * 3, 9, at_once=1),
    "5 equal, 10 runs": Scenario(budget=10),
    "5 equal, noises from 0.3 to 3": Scenario(scales=(0.3, 0.5, 1, 3, 3)),
    "5 equal, a shared seed effect of 3": Scenario(shared=3),
    "5 equal, skewed noise": Scenario(noise="skewed"),
    "2 equal, skewed noise, 12 runs": Scenario((0, 0), 12, "skewed", at_once=2),
    "3 equal, skewed noises from 0.5 to 2, 18 runs": Scenario((0,) * 3, 18, "skewed", (0.5, 1, 2)),
    "5 equal, log-normal noise": Scenario(noise="log-normal"),
    "5 equal, heavy tails": Scenario(noise="heavy tails"),
    "5 equal, discrete noise": Scenario(noise="discrete"),
    "3 equal, each run gives 0 or 1": Scenario((0,) * 3, noise="0 or 1"),
    "2 equal, 3 worse by 5": Scenario((0, 0, 5, 5, 5)),
    "1 better by 1, of 5": Scenario((0, 1, 1, 1, 1)),
    "1 better by 3, of 5": Scenario((0, 3, 3, 3, 3)),
}


def race(scenario: Scenario, rng: random.Random) -> Confirmation:
    draw, settings = NOISES[scenario.noise], range(len(scenario.truths))
    origins = [Trial(str(n), n, {"x": n}, State.SUCCEEDED, values=(rng.random(),)) for n in settings]
    plan = Plan(1, 0, "", 1, list(settings), None, {}, len(origins), scenario.budget, None)
    effects = [rng.gauss(0, scenario.shared) for _ in range(scenario.budget + 1)]
    runs: list[Trial] = []
    while proposals := plan.next_runs(standing := plan.race_of(SPEC, origins, runs), scenario.at_once):
        for proposal in proposals:
            n = proposal.params["x"]
            value = scenario.truths[n] + effects[proposal.repeat] + scenario.scales[n] * draw(rng)
            run = Trial("", len(origins) + len(runs), proposal.params, State.SUCCEEDED, values=(value,))
            runs.append(replace(run, repeat=proposal.repeat, tag=proposal.tag))
    return Confirmation.of(SPEC, replace(plan, is_open=False), standing)


def rates(scenario: Scenario, races: int, seed: int = 0) -> dict[str, float]:
    rng, truths = random.Random(seed), scenario.truths
    totals: Counter[str] = Counter()
    for _ in range(races):
        found = race(scenario, rng)
        held = [one.means[0].low <= truths[one.origin] <= one.means[0].high for one in found.candidates]
        dropped = [truths[one.origin] for one in found.candidates if one.status is Status.BEHIND]
        totals.update(
            {
                "Intervals hold": sum(held) / len(held),  # type: ignore[dict-item]
                "The winner's holds": held[0],
                "Called clearly the best": found.verdict is Verdict.CLEAR,
                "A best one called behind": min(truths) in dropped,
                "Winner is a best one": truths[found.candidates[0].origin] == min(truths),
            }
        )
    return {name: total / races for name, total in totals.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--races", type=int, default=1000)
    races = parser.parse_args().races
    for index, (name, scenario) in enumerate(SCENARIOS.items()):
        found = rates(scenario, races, seed=index)
        if index == 0:
            print(f"| Settings | {' | '.join(found)} |\n{'|---' * (len(found) + 1)}|")
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in found.values())} |", flush=True)


if __name__ == "__main__":
    main()
