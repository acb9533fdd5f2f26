"""How much time Auto saves under a time budget. Prints that table of docs/figures.md.

python benchmarks/time_budget.py --data FOLDER --cache FOLDER [ROW ...]
"""

import functools

import numpy as np
from lcbench_tasks import Array, Tasks, asking_cell, matching_cells, mean_cell, print_row
from problems import Params
from search_tuners import contestant
from threadpoolctl import threadpool_limits

from trialyard import Search

SHARES = np.arange(20, 101) / 100  # of the budget
SHOWN = (0.4, 0.6, 1)


def budget(tasks: Tasks, task: int, number: int) -> float:
    return float(np.cumsum([record["seconds"] for record in tasks.plain(task, number)])[-1])


def timed(tasks: Tasks, task: int, number: int) -> list[Params]:
    seconds = budget(tasks, task, number)
    return tasks.run(task, Search(tasks.space, "Auto", "minimize", task + number, max_experiment_duration=seconds))


def untimed(tuner: str, seed: int, tasks: Tasks, task: int, number: int) -> list[Params]:
    """A tuner that is told nothing of time, and ends with the budget. `seed` is added to the usual one."""
    search, left = contestant(tuner, tasks.space, task + number + seed), budget(tasks, task, number)
    records = []
    while left > 0:
        handle, params = search.ask()
        ((loss, seconds),) = tasks.evaluate(task, [params])
        search.tell(handle, loss)
        records.append({"loss": loss, "seconds": seconds})
        left -= seconds
    return records


def over_time(tasks: Tasks, task: int, number: int, records: list[Params]) -> Array:
    """The regret at each share of the budget. A trial counts once it has ended, and the first from the start."""
    ends = np.cumsum([record["seconds"] for record in records])
    ended = np.searchsorted(ends, SHARES * budget(tasks, task, number), side="right")
    return tasks.regrets(task, records)[np.maximum(ended - 1, 0)]


def main() -> None:
    tasks = Tasks(__doc__)
    rows = {
        "plain": Tasks.plain,
        # A plain run's budget ends just as its last trial does, and is long if it went for slow settings. So it has an
        # advantage at the end, which a run with another seed lacks.
        "other-seed": functools.partial(untimed, "Auto", 1000),
        "timed": timed,
        "optuna": functools.partial(untimed, "Optuna", 0),
    }
    goals = np.array(
        [[tasks.regrets(task, tasks.plain(task, n))[-1] for n in range(tasks.options.seeds)] for task in tasks.ids]
    )
    print_row("", *SHOWN, "Time to match: mean", "Median", "Trials", "ms")
    for name in tasks.options.rows or rows:
        runs = tasks.runs(name, functools.partial(rows[name], tasks))
        by_task = zip(tasks.ids, runs, strict=True)
        curves = np.array([[over_time(tasks, task, n, run) for n, run in enumerate(own)] for task, own in by_task])
        regrets = [mean_cell(curves[:, :, np.searchsorted(SHARES, share)]) for share in SHOWN]
        count = round(np.mean([len(run) for own in runs for run in own]))
        print_row(name, *regrets, *matching_cells(curves, goals, SHARES), count, asking_cell(runs))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
