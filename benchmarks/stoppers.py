"""Whether a stopper keeps the winner, and how far it gets a search. Prints the stopper tables of docs/figures.md.

    python benchmarks/stoppers.py --data FOLDER --cache FOLDER [--stoppers NAME ...] [PART ...]

Each result is kept in the cache folder under its stopper's name: delete that name to measure it again.
"""

import argparse
import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from curve_problems import EPOCHS, CurveProblem, lowest, main_curves, other_curves
from problems import Params
from search import means, print_table
from search_runs import cached
from threadpoolctl import threadpool_limits

from trialyard import Search

PARTS = ("winner", "regret")
NO_STOPPER = "No stopper"
SETTINGS = 20  # in a draw
SHORT = 10  # epochs
BUDGETS = (5, 10, 20, 40)  # in whole trainings


def new_search(space: Params, tuner: str, stopper: str, seed: int) -> Search:
    assessor = None if stopper == NO_STOPPER else stopper
    return Search(space, tuner, "minimize", seed, assessor=assessor, objective={"metric": "default", "use": "best"})


def train(search: Search, problem: CurveProblem) -> tuple[list[float], int]:
    """Runs the search's next trial. Returns its whole curve, and how many epochs it was given."""
    trial = search.ask()
    curve = problem.curve(trial.params)
    epochs = next((n for n, loss in enumerate(curve, 1) if search.report(trial, loss)), len(curve))
    search.tell(trial, curve[epochs - 1])
    return curve, epochs


def draw(stopper: str, problem: CurveProblem, seed: int) -> tuple[bool, float]:
    """Runs random settings in turn. Returns whether the best of them was found, and the share of epochs spent."""
    search = new_search(problem.space, "Random", stopper, seed)
    runs = [train(search, problem) for _ in range(SETTINGS)]
    found = min(lowest(curve[:epochs]) for curve, epochs in runs)
    reachable = min(lowest(curve) for curve, _ in runs)
    return found == reachable, sum(epochs for _, epochs in runs) / sum(len(curve) for curve, _ in runs)


def tune(stopper: str, problem: CurveProblem, seed: int) -> list[float]:
    """The lowest loss that Auto has seen, after each whole training's worth of epochs."""
    search = new_search(problem.space, "Auto", stopper, seed)
    losses: list[float] = []
    while len(losses) < max(BUDGETS) * EPOCHS:
        curve, epochs = train(search, problem)
        losses += [loss if math.isfinite(loss) else math.inf for loss in curve[:epochs]]
    return [min(losses[: trainings * EPOCHS]) for trainings in range(1, max(BUDGETS) + 1)]


def print_winner(data: Path, cache: Path, stoppers: Sequence[str], draws: int) -> None:
    sets = {"The twelve": main_curves(data), "Other tasks": other_curves(data)}
    sets |= {f"{name}, {SHORT} epochs": [p.shortened(SHORT) for p in problems] for name, problems in sets.items()}
    stoppers = [stopper for stopper in stoppers if stopper != NO_STOPPER]
    rows = {name: [name] for name in sets}
    for name, problems in sets.items():
        for stopper in stoppers:
            results = [
                cached(cache / stopper / "winner", f"{p.name}-{seed}", functools.partial(draw, stopper, p, seed))
                for number, p in enumerate(problems)
                # The problems of a family share their space, so with the same seeds they would draw alike.
                for seed in range(1000 * number, 1000 * number + draws)
            ]
            rows[name].append(" / ".join(f"{share:.1%}" for share in np.mean(results, axis=0)))
    print_table(["Winner kept / epochs spent", *stoppers], rows.values())


def print_regret(data: Path, cache: Path, stoppers: Sequence[str], seeds: int) -> None:
    rows = []
    for stopper in stoppers:
        regret = []
        for p in main_curves(data):
            optimum, by_chance = cached(cache / "scales", p.name, p.scale)
            losses = [
                cached(cache / stopper / "regret", f"{p.name}-{seed}", functools.partial(tune, stopper, p, seed))
                for seed in range(seeds)
            ]
            regret.append((np.array(losses) - optimum) / (by_chance - optimum))
        rows.append([stopper, *means(np.array(regret), *BUDGETS)])
    print_table(["Auto's regret after this many trainings", *map(str, BUDGETS)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--data", type=Path, required=True, help="the folder of surrogate models and curves")
    parser.add_argument("--cache", type=Path, required=True, help="where each run's result is kept")
    parser.add_argument("--stoppers", nargs="+", metavar="NAME", default=["Forecast", "ASHA", "Medianstop", NO_STOPPER])
    parser.add_argument("--draws", type=int, default=20, help="of each problem, for `winner`")
    parser.add_argument("--seeds", type=int, default=4, help="for `regret`; at least 2")
    options = parser.parse_args()
    for pattern in ("lcbench.model.onnx", "lcbench.encoding.json", "taskset-*.npz"):
        if not any(options.data.glob(pattern)):
            parser.error(f"{options.data} lacks {pattern}. See docs/figures.md for the data.")
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part '{min(unknown)}'. Use any of: {', '.join(PARTS)}.")
    with threadpool_limits(1):
        if "winner" in (options.parts or PARTS):
            print_winner(options.data, options.cache, options.stoppers, options.draws)
        if "regret" in (options.parts or PARTS):
            print_regret(options.data, options.cache, options.stoppers, options.seeds)


if __name__ == "__main__":
    main()
