"""How few trials each tuner needs. Prints the search tables of docs/figures.md, and draws its plot.

    python benchmarks/search.py --data FOLDER --cache FOLDER [--plot FILE] [PART ...]

Each run's result is kept in the cache folder under its tuner's name: delete that name to measure it again.
"""

import argparse
import functools
import pkgutil
import random
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from problems import SCALES, Problem, main_set, off_centre, second_set
from search_runs import CONDITIONS, cached, run
from search_tuners import SAMPLERS, Optuna
from threadpoolctl import threadpool_limits

from trialyard import Search
from trialyard.spec.records import State, Trial

Array = NDArray[np.float64]

TUNERS = ("Auto", "TPE", "Optuna GP", "Optuna", "NNI TPE", "Random")
PARTS = ("regret", "second", "conditions", "cost", "sampler")


class Benchmark:
    def __init__(self, data: Path, cache: Path, seeds: int) -> None:
        self.main, self.second = main_set(data), second_set(data)
        self.cache, self.seeds = cache, seeds

    def losses(self, tuner: str, problem: Problem, conditions: str = "plain") -> Array:
        """By seed and trial."""
        seeds = range(min(self.seeds, 3) if tuner == "Optuna GP" else self.seeds)
        folder, measure = (
            self.cache / tuner / conditions,
            functools.partial(run, tuner, problem, CONDITIONS[conditions]),
        )
        return np.array([cached(folder, f"{problem.name}-{s}", functools.partial(measure, s)) for s in seeds])

    def regret(self, tuner: str, problems: Iterable[Problem], conditions: str = "plain") -> Array:
        """By problem, seed and trial."""
        return np.array([self.scaled(p, self.losses(tuner, p, conditions)) for p in problems])

    def scaled(self, problem: Problem, losses: Array) -> Array:
        if problem.name in SCALES:
            optimum, by_chance = SCALES[problem.name]
        else:
            by_chance = cached(self.cache / "by-chance", problem.name, lambda: best_of_100(problem))
            found = min(self.losses(tuner, problem).min() for tuner in TUNERS if tuner != "Optuna GP")
            optimum = found if problem.optimum is None else problem.optimum
        return (losses - optimum) / (by_chance - optimum)

    def trials_to_match(self, tuner: str) -> str:
        """Where the median curve reaches NNI's median final loss; the median over problems."""
        needed = []
        for problem in self.main:
            goal = np.median(self.losses("NNI TPE", problem)[:, -1])
            reached = np.median(self.losses(tuner, problem), axis=0) <= goal
            needed.append(reached.argmax() + 1 if reached.any() else np.inf)
        return f"{np.median(needed):g}" if np.isfinite(np.median(needed)) else "over 100"

    def print_regret(self) -> None:
        rows = [[t, *means(self.regret(t, self.main), 25, 50, 100), self.trials_to_match(t)] for t in TUNERS]
        print_table(["Tuner", "After 25", "After 50", "After 100", "Trials to match NNI's 100"], rows)
        self.print_problems(self.main, TUNERS)

    def print_second(self) -> None:
        tuners = [tuner for tuner in TUNERS if tuner != "Optuna GP"]
        rows = [[tuner, *means(self.regret(tuner, self.second), 25, 50, 100)] for tuner in tuners]
        print_table(["Tuner, second set", "After 25", "After 50", "After 100"], rows)
        self.print_problems(self.second, tuners)

    def print_problems(self, problems: Sequence[Problem], tuners: Sequence[str]) -> None:
        rows = []
        for problem in problems:
            finals = [round(self.regret(tuner, [problem])[..., -1].mean(), 2) for tuner in tuners]
            rows.append([problem.name, *(f"**{x:.2f}**" if x == min(finals) else f"{x:.2f}" for x in finals)])
        print_table(["Regret after 100", *tuners], rows)

    def print_conditions(self) -> None:
        rows = [
            [name, str(c.trials), *(means(self.regret(t, self.main, name), c.trials)[0] for t in ("Auto", "Optuna"))]
            for name, c in CONDITIONS.items()
            if name != "plain"
        ]
        print_table(["Conditions", "Trials", "Auto", "Optuna"], rows)

    def print_cost(self) -> None:
        sizes = (100, 1000, 5000)
        rows = [[t, *(f"{suggestion_ms(t, size):.2g}" for size in sizes)] for t in ("Auto", "TPE", "Random")]
        print_table(["Median CPU ms a suggestion", *(f"{size:,} trials" for size in sizes)], rows)

    def print_sampler(self) -> None:
        """Auto through Optuna's API, against Auto itself with the same seeds."""
        rows = []
        for conditions in ("plain", "parallel"):
            own, through = (self.regret(tuner, self.main, conditions) for tuner in ("Auto", "Sampler"))
            for name, regret in (("Auto", own), ("Sampler", through), ("Difference", through - own)):
                rows.append([f"{name}, {conditions}", *means(regret, 25, 50, 100)])
        print_table(["Regret", "After 25", "After 50", "After 100"], rows)
        sizes = (100, 1000, 5000)
        rows = [
            [f"{name}{', with pruning' * pruning}", *(f"{study_trial_ms(name, size, pruning):.0f}" for size in sizes)]
            for name in ("Sampler", "Optuna")
            for pruning in (False, True)
        ]
        print_table(["Median CPU ms a suggestion", *(f"{size:,} trials" for size in sizes)], rows)

    def plot(self, path: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(10, 4), layout="constrained")
        panels = zip(
            figure.subplots(1, 2, sharey=True), ("Main set", "Second set"), (self.main, self.second), strict=True
        )
        for axes, title, problems in panels:
            for index, tuner in enumerate(TUNERS):
                if tuner != "Optuna GP" or problems is self.main:
                    curve = self.regret(tuner, problems).mean(axis=(0, 1))
                    width = 2.5 if tuner == "Auto" else 1.2
                    axes.plot(range(10, 101), curve[9:], label=tuner, color=f"C{index}", linewidth=width)
            axes.set(title=title, xlabel="Trials", yscale="log")
            axes.set_yticks([0.1, 0.2, 0.5, 1, 2, 5], ["0.1", "0.2", "0.5", "1", "2", "5"])
            axes.grid(alpha=0.3)
        figure.axes[0].set_ylabel("Mean regret (lower is better)")
        figure.axes[0].legend(ncols=2)
        figure.savefig(path, dpi=100)


def best_of_100(problem: Problem, draws: int = 3000) -> float:
    """Random search's expected loss after 100 trials, from the order statistics of many more."""
    search = Search(problem.space, "Random", seed=0)
    losses = np.sort([problem.evaluate(search.ask().params) for _ in range(draws)])
    return float(losses @ -np.diff(np.linspace(1, 0, draws + 1) ** 100))


def suggestion_ms(tuner: str, size: int) -> float:
    """Over 50 suggestions, each told its result, after `size` random trials of 10 parameters."""
    problem, rng = off_centre(10, matter=10), random.Random(0)
    settings = ({name: rng.random() for name in problem.space} for _ in range(size))
    earlier = [Trial(str(n), n, p, State.SUCCEEDED, values=(problem.evaluate(p),)) for n, p in enumerate(settings)]
    search, seconds = Search(problem.space, tuner, "minimize", 0, warm_start=earlier), []
    for _ in range(50):
        start = time.process_time()
        trial = search.ask()
        seconds.append(time.process_time() - start)
        search.tell(trial, problem.evaluate(trial.params))
    return 1000 * float(np.median(seconds))


def study_trial_ms(sampler: str, size: int, pruning: bool) -> float:
    """As `suggestion_ms`, through a study in memory. With `pruning`, two in three trials are pruned."""
    import optuna

    problem = off_centre(10, matter=10)
    search, seconds = Optuna(problem.space, optuna.samplers.RandomSampler(0)), []
    for number in range(size + 50):
        if number == size:
            search.study.sampler = pkgutil.resolve_name(SAMPLERS[sampler])(seed=0)
        start = time.process_time()
        trial, params = search.ask()
        seconds.append(time.process_time() - start)
        loss, epochs = problem.evaluate(params), (2, 5, 10)[number % 3] if pruning else 0
        for epoch in range(1, epochs + 1):
            trial.report(loss + 1 / epoch - 0.1, epoch)
        if epochs in (0, 10):
            search.tell(trial, loss)
        else:
            search.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    return 1000 * float(np.median(seconds[size:]))


def means(regret: Array, *trials: int) -> list[str]:
    """The mean over seeds and problems after each number of trials, with its standard error."""
    problems, seeds, _ = regret.shape
    columns = (regret[..., count - 1] for count in trials)
    return [f"{c.mean():.3f} ± {np.sqrt(c.var(axis=1, ddof=1).sum() / seeds) / problems:.3f}" for c in columns]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--data", type=Path, required=True, help="the folder of surrogate models and tables")
    parser.add_argument("--cache", type=Path, required=True, help="where each run's result is kept")
    parser.add_argument("--seeds", type=int, default=10, help="at least 2; Optuna GP gets 3 at most")
    parser.add_argument("--plot", type=Path, help="an image file to draw")
    options = parser.parse_args()
    if not (options.data / "lcbench.model.onnx").exists():
        parser.error(f"{options.data} lacks lcbench.model.onnx. See docs/figures.md for the data.")
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part '{min(unknown)}'. Use any of: {', '.join(PARTS)}.")
    benchmark = Benchmark(options.data, options.cache, options.seeds)
    with threadpool_limits(1):
        for part in options.parts or PARTS:
            getattr(benchmark, f"print_{part}")()
        if options.plot:
            benchmark.plot(options.plot)


if __name__ == "__main__":
    main()
