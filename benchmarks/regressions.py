"""How often `compare --against` catches a planted slowdown, and how often it passes an unchanged suite.

    python benchmarks/regressions.py [--nights 100] [--slowdown 0.2] [--seed 0]

Each run of a made-up suite reports a step time, a throughput and its steps' times. The verdicts are the product's own,
from `regression.judge`; only the store is left out. The slowdown is planted in one run, and counts as caught only if
that run is the one named.
"""

import argparse
import itertools
import math
import statistics
from typing import NamedTuple

import numpy as np

from trialyard.analysis import noise, regression
from trialyard.analysis.cases import Case
from trialyard.analysis.references import Side

STEPS = 20


class Noise(NamedTuple):
    """Standard deviations, as fractions."""

    repeat: float  # from one trial to the next
    drift: float = 0.0  # from one night to the next: half of its variance is the whole suite's, half each run's
    heavy: bool = False  # Student's t with 3 degrees of freedom, in place of the normal distribution
    uneven: bool = False  # each run has from a third of that noise to three times as much
    steps: float = 1.0  # each step has so many times that noise again

    def draw(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        return self.repeat * (rng.standard_t(3, shape) / math.sqrt(3) if self.heavy else rng.standard_normal(shape))


NOISES = {
    "1%": Noise(0.01),
    "3%": Noise(0.03),
    "5%": Noise(0.05),
    "10%": Noise(0.10),
    "3%, heavy tails": Noise(0.03, heavy=True),
    "1% to 9%, by run": Noise(0.03, uneven=True),
    "1%, steps 10%": Noise(0.01, steps=10),
    "1%, drift 2%": Noise(0.01, 0.02),
    "2%, drift 4%": Noise(0.02, 0.04),
}


def night(rng: np.random.Generator, kind: Noise, scales: np.ndarray, repeats: int) -> list[list[list[float]]]:
    """The step times of each repeat of each run."""
    runs = len(scales)
    drift = kind.drift / math.sqrt(2) * (rng.standard_normal() + rng.standard_normal((runs, 1, 1)))
    jitter = kind.draw(rng, runs, repeats, 1) + kind.steps * kind.draw(rng, runs, repeats, STEPS)
    return (100 * np.exp(drift + scales[:, None, None] * jitter)).tolist()


def side(run: int, trials: list[list[float]], factor: float = 1.0) -> Side:
    times = [factor * statistics.fmean(steps) for steps in trials]
    swing = noise.of_steps(trials[0]) if len(trials) == 1 else noise.STILL  # it is used for nothing else
    metrics = {
        "step_time_ms": noise.Observed(times, swing),
        "throughput": noise.Observed([32_000 / time for time in times], swing),
    }
    return Side("", None, Case(f"run{run}", None, "local", "local", []), metrics)


def rates(
    kind: Noise, runs: int, repeats: int, history: int, nights: int, slowdown: float = 0.2, seed: int = 0
) -> tuple[float, float]:
    """Caught, and passed."""
    rng = np.random.default_rng([seed, runs, repeats, history])
    caught = passed = 0
    for _ in range(nights):
        scales = 3 ** rng.uniform(-1, 1, runs) if kind.uneven else np.ones(runs)
        now, *earlier = (night(rng, kind, scales, repeats) for _ in range(history + 1))
        pairs = [(side(run, now[run]), [side(run, old[run]) for old in earlier]) for run in range(runs)]
        passed += not regression.judge(pairs).failed
        pairs[0] = side(0, now[0], 1 + slowdown), pairs[0][1]
        caught += any(change.gates and change.run == "run0" for change in regression.judge(pairs).changes)
    return caught / nights, passed / nights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nights", type=int, default=100, help="for each cell")
    parser.add_argument("--slowdown", type=float, default=0.2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, nargs="+", default=[3, 20], help="the sizes of suite")
    given = parser.parse_args()
    columns = list(itertools.product((1, 5), (1, 3, 5)))
    for runs in given.runs:
        print(f"\nA suite of {runs} runs: % caught / % passed\n")
        print("| Noise |", " | ".join(f"last:{history}, {repeats}x" for history, repeats in columns), "|")
        print("|---" * (len(columns) + 1) + "|")
        for name, kind in NOISES.items():
            cells = (rates(kind, runs, r, h, given.nights, given.slowdown, given.seed) for h, r in columns)
            print(f"| {name} |", " | ".join(f"{100 * c:.0f} / {100 * p:.0f}" for c, p in cells), "|", flush=True)


if __name__ == "__main__":
    main()
