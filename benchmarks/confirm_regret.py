"""How good the setting is that we name after 100 noisy evaluations, with and without a race among them.

    python benchmarks/confirm_regret.py --data FOLDER [--seeds N] [--tuners NAME ...]

The problems, the noise and the regret are those of search.py's noisy conditions.
"""

import argparse
import random
import statistics
from pathlib import Path

import numpy as np
from problems import SCALES, Params, Problem, main_set
from search_runs import CONDITIONS
from search_tuners import Ours, contestant
from threadpoolctl import threadpool_limits

EVALUATIONS, RACED, TOP = 100, 20, 5


def run(tuner: str, problem: Problem, seed: int) -> dict[str, float]:
    """The true regret of the setting that each way names. Both ways share the search's first trials."""
    rng = random.Random(f"{problem.name} {seed}")
    optimum, by_chance = SCALES[problem.name]

    def regret(params: Params) -> float:
        return (problem.evaluate(params) - optimum) / (by_chance - optimum)

    def evaluate(params: Params) -> float:
        return problem.evaluate(params) + rng.gauss(0, CONDITIONS["noisy"].noise * (by_chance - optimum))

    search = contestant(tuner, problem.space, seed)
    reports: list[tuple[float, Params]] = []

    def search_until(count: int) -> list[Params]:
        """Gives all the settings so far, the best as reported first."""
        while len(reports) < count:
            handle, params = search.ask()
            reports.append((evaluate(params), params))
            search.tell(handle, reports[-1][0])
        return [params for _, params in sorted(reports, key=lambda report: report[0])]

    before = search_until(EVALUATIONS - RACED)
    if isinstance(search, Ours):
        for trial in search.search.confirm(TOP, RACED):
            search.tell(trial, evaluate(trial.params))
        assert search.search.best
        winner = search.search.best.params
    else:  # What a careful user of another tuner would do by hand.
        winner = min(before[:TOP], key=lambda params: statistics.fmean(evaluate(params) for _ in range(RACED // TOP)))
    return {
        f"{EVALUATIONS} trials, the lowest report": regret(search_until(EVALUATIONS)[0]),
        f"{EVALUATIONS - RACED} trials, then {RACED} runs of {TOP} settings": regret(winner),
        f"The truly best of those {EVALUATIONS - RACED}": min(map(regret, before)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of surrogate models and tables")
    parser.add_argument("--seeds", type=int, default=10, help="at least 2")
    parser.add_argument("--tuners", nargs="+", default=["Auto", "Optuna"])
    options = parser.parse_args()
    problems = main_set(options.data)
    for index, tuner in enumerate(options.tuners):
        with threadpool_limits(1):
            runs = [[run(tuner, problem, seed) for seed in range(options.seeds)] for problem in problems]
        ways, cells = list(runs[0][0]), []
        for way in ways:
            regrets = np.array([[one[way] for one in of_problem] for of_problem in runs])
            error = np.sqrt(regrets.var(axis=1, ddof=1).sum() / options.seeds) / len(problems)
            cells.append(f"{regrets.mean():.3f} ± {error:.3f}")
        if index == 0:
            print(f"| True regret | {' | '.join(ways)} |\n{'|---' * (len(ways) + 1)}|")
        print(f"| {tuner} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
