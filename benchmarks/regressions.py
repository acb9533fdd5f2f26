"""How often `suite run --against` passes an unchanged suite, and how often it catches a planted slowdown.

    python benchmarks/regressions.py [--suites 100] [--runs 3 20] [--only WORD] [--seed 0]

Each run of a made-up suite has the default settings, and reports one final value. The verdicts, the extra repeats and
what a night hands on to the next are the product's own, from `regression.judge`; only the store and the processes are
left out. The slowdown is planted in one run, and counts as caught only if that run is the one named.
"""

import argparse
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trialyard.analysis import regression
from trialyard.analysis.cases import Case
from trialyard.analysis.observing import Observed
from trialyard.analysis.references import HISTORY_NIGHTS, Side
from trialyard.analysis.verdict import Status, Verdict, more_repeats
from trialyard.spec.suite import EXTRA_REPEATS

METRIC = "step_time_ms"
SLOWDOWN = 1.2


class Scenario(NamedTuple):
    """Noise is a standard deviation, as a fraction. Levels are times, so higher is slower."""

    levels: Sequence[float] = (1.0,) * 5  # Of the earlier nights. They hold for the whole suite.
    tonight: float = 1.0  # The level of a night that should pass.
    last: int = 5
    judged: bool = True  # The earlier nights were run with --against too.
    noise: float = 0.05  # From one repeat to the next.
    shared: float = 0.0  # From one night to the next, for all runs alike.
    heavy: bool = False  # Student's t with 3 degrees of freedom, in place of the normal distribution.
    uneven: bool = False  # Each run has from a third of the noise to three times as much.
    metrics: int = 1  # Each has noise of its own.


SCENARIOS = {
    "5 nights": Scenario(),
    "5 nights, run without `--against`": Scenario(judged=False),
    "15 nights": Scenario([1.0] * 15),
    "`last:1`, of 5 nights": Scenario(last=1),
    "Only one earlier night": Scenario([1.0], last=1),
    "Only one, run without `--against`": Scenario([1.0], last=1, judged=False),
    "A step up: 25% faster for 3 nights": Scenario([1.25, 1.25, 1.0, 1.0, 1.0]),
    "The same, run without `--against`": Scenario([1.25, 1.25, 1.0, 1.0, 1.0], judged=False),
    "A step down: 20% slower for 3 nights": Scenario([1.0, 1.0, 1.2, 1.2, 1.2]),
    "20% slower for 3 nights, then mended": Scenario([1.0, 1.0, 1.0, 1.2, 1.2, 1.2, 1.0]),
    "One bad night, 30% slower": Scenario([1.0, 1.0, 1.0, 1.3, 1.0]),
    "One lucky night, 30% faster": Scenario([1.0, 1.0, 1.0, 1 / 1.3, 1.0]),
    "A creep to 20% over 12 nights": Scenario([1.0] * 3 + [SLOWDOWN ** (n / 12) for n in range(1, 12)]),
    "Noise 1%": Scenario(noise=0.01),
    "Noise 10%": Scenario(noise=0.1),
    "Noise 3%, heavy tails": Scenario(noise=0.03, heavy=True),
    "Noise 1% to 9%, by run": Scenario(noise=0.03, uneven=True),
    "Noise 3%, and 3% shared by the night": Scenario(noise=0.03, shared=0.03),
    "10 metrics in each run": Scenario(metrics=10),
}


class Nightly:
    """A made-up suite with its history."""

    def __init__(self, scenario: Scenario, runs: int, rng: np.random.Generator) -> None:
        self._scenario, self._rng = scenario, rng
        self._cases = [Case(f"run{number}", None, "local", "local", []) for number in range(runs)]
        self._noises = scenario.noise * 3 ** (rng.uniform(-1, 1, runs) * scenario.uneven)
        self._metrics = [METRIC, *(f"part{number}_time_ms" for number in range(1, scenario.metrics))]
        self._history: list[list[Side]] = []  # Newest first.

    def night(self, level: float, first_run: float = 1.0, judged: bool = True) -> tuple[list[Side], Verdict]:
        """`first_run` makes the first metric of that run so many times slower."""
        number, level = len(self._history), level * math.exp(self._scenario.shared * self._rng.standard_normal())
        values: list[dict[str, list[float]]] = [{metric: [] for metric in self._metrics} for _ in self._cases]
        wanted, verdict = dict.fromkeys(range(len(self._cases)), 1), Verdict()
        while wanted:
            for run, count in wanted.items():
                for metric, found in values[run].items():
                    true = level * (first_run if run == 0 and metric == METRIC else 1)
                    found += [true * math.exp(self._noise(run)) for _ in range(count - len(found))]
            sides = [
                Side(f"night{number}", None, case, {name: Observed(v) for name, v in own.items()}, number, judged)
                for case, own in zip(self._cases, values, strict=True)
            ]
            if not judged:
                break
            pairs = [(side, [old[run] for old in self._history[:HISTORY_NIGHTS]]) for run, side in enumerate(sides)]
            verdict = regression.judge(pairs, self._scenario.last)
            done = {
                run: len(values[run][METRIC]) for run, case in enumerate(self._cases) if case.name in verdict.in_doubt
            }
            wanted = {run: more for run, n in done.items() if (more := more_repeats(n, 1 + EXTRA_REPEATS)) > n}
        return sides, verdict

    def keep(self, sides: list[Side], verdict: Verdict) -> None:
        stored = [{c.metric: c for c in verdict.changes if c.run == side.case.name} for side in sides]
        self._history.insert(0, [replace(side, changes=changes) for side, changes in zip(sides, stored, strict=True)])

    def _noise(self, run: int) -> float:
        draw = self._rng.standard_t(3) / math.sqrt(3) if self._scenario.heavy else self._rng.standard_normal()
        return float(self._noises[run] * draw)


class Rates(NamedTuple):
    passed: float  # Of the unchanged nights.
    caught: float  # Of the slowdowns, those that were called regressed.
    not_passed: float  # Those that were called regressed or open.
    cost: float  # Trials for each run, on an unchanged night.


def rates(scenario: Scenario, runs: int, suites: int, tries: int = 3, seed: int = 0) -> Rates:
    """Each of `suites` histories is followed by `tries` unchanged nights and as many slow ones, each by itself."""
    rng, outcomes = np.random.default_rng([seed, runs]), []
    for _ in range(suites):
        nightly = Nightly(scenario, runs, rng)
        for level in scenario.levels:
            nightly.keep(*nightly.night(level, judged=scenario.judged))
        for _ in range(tries):
            sides, unchanged = nightly.night(scenario.tonight)
            status = nightly.night(scenario.tonight, SLOWDOWN)[1].changes[0].status
            cost = sum(len(side.metrics[METRIC].values) for side in sides) / runs
            regressed = status is Status.REGRESSED
            outcomes.append((not unchanged.failed, regressed, regressed or status is Status.OPEN, cost))
    return Rates(*map(float, np.mean(outcomes, axis=0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--suites", type=int, default=100, help="histories for each cell")
    parser.add_argument("--runs", type=int, nargs="+", default=[3, 20], help="the sizes of suite")
    parser.add_argument("--only", nargs="+", default=[""], help="only the histories whose names have one of these")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    print("% passed / % regressed (with open) / trials for each run\n")
    print("| History |", " | ".join(f"{runs} runs" for runs in given.runs), "|")
    print("|---" * (len(given.runs) + 1) + "|")
    for name, scenario in SCENARIOS.items():
        if any(word in name for word in given.only):
            found = (rates(scenario, runs, given.suites, seed=given.seed) for runs in given.runs)
            cells = (f"{r.passed:.1%} / {r.caught:.1%} ({r.not_passed:.1%}) / {r.cost:.2f}" for r in found)
            print(f"| {name} |", " | ".join(cells).replace("%", ""), "|", flush=True)


if __name__ == "__main__":
    main()
