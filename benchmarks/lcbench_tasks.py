"""LCBench's tasks with their recorded seconds, and what the benchmarks of time and of warm starts have in common.

The methods were developed on every other task. The figures come from the rest.
"""

import argparse
import functools
import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from problems import EPOCHS, Params, _predict, lcbench
from search_runs import cached

from trialyard import Search

Array = NDArray[np.float64]
PLAIN_TRIALS = 50
DRAWS = 2000  # random settings, which give the scale of regret


class Tasks:
    def __init__(self, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
        parser.add_argument("--data", type=Path, required=True)
        parser.add_argument("--cache", type=Path, required=True)
        parser.add_argument("--seeds", type=int, default=4)
        parser.add_argument("--development", action="store_true", help="use the other half of the tasks")
        parser.add_argument("rows", nargs="*", help="the rows to measure. Default: all")
        self.options = options = parser.parse_args()
        codes = json.loads((options.data / "lcbench.encoding.json").read_text())["OpenML_task_id"]
        self.ids = [int(name) for name in codes if name.isdigit()][0 if options.development else 1 :: 2]
        self.space = lcbench(options.data, self.ids[0]).space

    def evaluate(self, task: int, settings: Iterable[Params]) -> list[tuple[float, float]]:
        """The loss and the seconds of each."""
        whole = ("batch_size", "max_units")
        rows = [[EPOCHS, *(round(p[name]) if name in whole else p[name] for name in self.space)] for p in settings]
        outputs = _predict(self.options.data, "lcbench", {"OpenML_task_id": str(task)}, rows)
        return [(float(1 - accuracy / 100), float(seconds)) for seconds, accuracy in outputs[:, :2]]

    def run(self, task: int, search: Search) -> list[Params]:
        """A record of each trial, until the search ends."""
        records, start = [], time.process_time()
        for trial in search:
            asking_s = time.process_time() - start
            ((loss, seconds),) = self.evaluate(task, [trial.params])
            search.tell(trial, loss, seconds)
            records.append({"params": trial.params, "loss": loss, "seconds": seconds, "asking_s": asking_s})
            start = time.process_time()
        return records

    def runs(self, name: str, compute: Callable[[int, int], list[Params]]) -> list[list[list[Params]]]:
        """By task and by seed. Each is kept in the cache folder under the name."""
        return [[self._cached(name, compute, task, n) for n in range(self.options.seeds)] for task in self.ids]

    def plain(self, task: int, number: int) -> list[Params]:
        """Auto, with neither a time budget nor a warm start."""

        def compute(task: int, number: int) -> list[Params]:
            return self.run(task, Search(self.space, "Auto", "minimize", task + number, max_trial_number=PLAIN_TRIALS))

        return self._cached("plain", compute, task, number)

    def regrets(self, task: int, records: list[Params]) -> Array:
        """After each trial. 1 is what 100 random trials give, and 0 the best of the plain runs and random settings."""
        best, by_chance = self._scales[task]
        regrets: Array = (np.minimum.accumulate([record["loss"] for record in records]) - best) / (by_chance - best)
        return regrets

    @functools.cached_property
    def _scales(self) -> dict[int, tuple[float, float]]:
        search, scales = Search(self.space, "Random", seed=0), {}
        settings = [search.ask().params for _ in range(DRAWS)]
        for task in self.ids:
            drawn = np.sort([loss for loss, _ in self.evaluate(task, settings)])
            found = (record["loss"] for number in range(self.options.seeds) for record in self.plain(task, number))
            scales[task] = min(drawn[0], *found), drawn @ -np.diff(np.linspace(1, 0, DRAWS + 1) ** 100)
        return scales

    def _cached(self, name: str, compute: Callable[[int, int], Any], task: int, number: int) -> list[Params]:
        records: list[Params] = cached(self.options.cache / name, f"{task}-{number}", lambda: compute(task, number))
        return records


def mean_cell(regrets: Array) -> str:
    """`regrets` is by task and seed. The standard error is that over the seeds, for these tasks."""
    error = np.sqrt(regrets.var(axis=1, ddof=1).mean() / regrets.size)
    return f"{regrets.mean():.2f} ± {error:.2f}"


def matching_cells(curves: Array, goals: Array, steps: Array) -> list[str]:
    """Where the mean curve reaches the mean goal; and the median over tasks of where their median curves do.

    `curves` is by task, seed and step, and `goals` by task and seed. The errors are from a bootstrap over tasks.
    """

    def reached(curve: Array, goal: float) -> float:
        return float(min(steps[curve <= goal + 1e-9], default=np.inf))

    def cell(figure: Callable[[Any], float]) -> str:
        draws = np.random.default_rng(0).integers(len(curves), size=(200, len(curves)))
        value, error = figure(slice(None)), np.std([min(figure(tasks), steps[-1]) for tasks in draws])
        return f"{value:.3g} ± {error:.{1 if steps[-1] > 10 else 2}f}" if value < np.inf else f"over {steps[-1]:g}"

    each = np.array(list(map(reached, np.median(curves, axis=1), np.median(goals, axis=1))))
    return [
        cell(lambda tasks: reached(curves[tasks].mean(axis=(0, 1)), goals[tasks].mean())),
        cell(lambda tasks: float(np.median(each[tasks]))),
    ]


def asking_cell(runs: list[list[list[Params]]]) -> str:
    """The CPU time of a suggestion in milliseconds: the median, and the 99th percentile."""
    seconds = [record["asking_s"] for task in runs for run in task for record in run if "asking_s" in record]
    return "{:.0f}, {:.0f}".format(*1000 * np.quantile(seconds, [0.5, 0.99])) if seconds else ""


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
