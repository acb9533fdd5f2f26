"""How many trials a warm start saves, and costs where it misleads. Prints that table of docs/figures.md.

python benchmarks/warm_start.py --data FOLDER --cache FOLDER [ROW ...]
"""

import functools
import random
from collections.abc import Callable

import numpy as np
from lcbench_tasks import Tasks, asking_cell, matching_cells, mean_cell, print_row
from problems import Params
from search_tuners import Optuna
from threadpoolctl import threadpool_limits

from trialyard import Search
from trialyard.spec.records import State, Trial

Results = list[tuple[Params, float]]
TRIALS = 40  # in each earlier experiment, and in the new one
SHOWN = (5, 15, 40)


def earlier_results(tasks: Tasks, task: int, number: int) -> list[Results]:
    """Those of Auto on two other tasks, drawn at random."""
    others = random.Random(f"{task} {number}").sample([other for other in tasks.ids if other != task], 2)
    return [[(record["params"], record["loss"]) for record in tasks.plain(one, number)[:TRIALS]] for one in others]


def reverse(results: Results) -> Results:
    return [(params, -loss) for params, loss in results]


def shuffle(results: Results) -> Results:
    losses = random.Random(repr(results)).sample([loss for _, loss in results], len(results))
    return [(params, loss) for (params, _), loss in zip(results, losses, strict=True)]


def change_space(results: Results) -> Results:
    """As if they had not tuned the weight decay, had tuned a parameter that is gone, and reported in another unit."""
    rng = random.Random(repr(results))
    kept = (({name: x for name, x in params.items() if name != "weight_decay"}, loss) for params, loss in results)
    return [(params | {"gone": rng.random()}, 100 * loss) for params, loss in kept]


def ours(tuner: str, change: Callable[[Results], Results], tasks: Tasks, task: int, number: int) -> list[Params]:
    earlier = [
        [Trial(str(n), n, params, State.SUCCEEDED, values=(loss,)) for n, (params, loss) in enumerate(change(results))]
        for results in earlier_results(tasks, task, number)
    ]
    search = Search(tasks.space, tuner, "minimize", task + number, warm_start=earlier, max_trial_number=TRIALS)
    return tasks.run(task, search)


def optuna(tasks: Tasks, task: int, number: int) -> list[Params]:
    """Its TPE, with each earlier experiment's best setting enqueued, as their values are on other scales."""
    from optuna.samplers import TPESampler

    search, records = Optuna(tasks.space, TPESampler(seed=task + number)), []
    for results in earlier_results(tasks, task, number):
        search.study.enqueue_trial(min(results, key=lambda result: result[1])[0])
    for _ in range(TRIALS):
        handle, params = search.ask()
        ((loss, _),) = tasks.evaluate(task, [params])
        search.tell(handle, loss)
        records.append({"loss": loss})
    return records


ROWS: dict[str, Callable[[Tasks, int, int], list[Params]]] = {
    "plain": Tasks.plain,
    "related": functools.partial(ours, "Auto", list),
    "reversed": functools.partial(ours, "Auto", reverse),
    "shuffled": functools.partial(ours, "Auto", shuffle),
    "changed-space": functools.partial(ours, "Auto", change_space),
    "tpe-cold": functools.partial(ours, "TPE", lambda results: []),
    "tpe-related": functools.partial(ours, "TPE", list),
    "optuna-related": optuna,
}


def main() -> None:
    tasks = Tasks(__doc__)

    def curves_of(runs: list[list[list[Params]]]) -> np.ndarray:
        by_task = zip(tasks.ids, runs, strict=True)
        return np.array([[tasks.regrets(task, run[:TRIALS]) for run in own] for task, own in by_task])

    goals = curves_of(tasks.runs("plain", tasks.plain))[:, :, -1]
    print_row("", *SHOWN, "Trials to match: mean", "Median", "ms")
    for name in tasks.options.rows or ROWS:
        runs = tasks.runs(name, functools.partial(ROWS[name], tasks))
        curves = curves_of(runs)
        regrets = [mean_cell(curves[:, :, count - 1]) for count in SHOWN]
        print_row(name, *regrets, *matching_cells(curves, goals, np.arange(1.0, TRIALS + 1)), asking_cell(runs))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
