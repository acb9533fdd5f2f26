"""The experiments that benchmarks/dashboard.py looks at. They are written straight into stores."""

import itertools
import random
import time
from dataclasses import replace
from pathlib import Path

from trialyard.runner import layout
from trialyard.spec.leases import Attempt, Lease, LeaseState
from trialyard.spec.load import load_stored
from trialyard.spec.records import State, Trial
from trialyard.spec.suite import Run, SuiteSpec
from trialyard.store import writer

STEPS = 10
WORKERS = 8
SPEC = {
    "trialCommand": "python train.py",
    "tuner": {"name": "Random"},
    "trialConcurrency": 2 * WORKERS,
    "objective": [{"metric": "loss", "mode": "minimize"}, {"metric": "latency", "mode": "minimize"}],
    "searchSpace": {
        "lr": {"_type": "loguniform", "_value": [1e-5, 1e-1]},
        "dropout": {"_type": "uniform", "_value": [0, 0.5]},
        "momentum": {"_type": "uniform", "_value": [0.5, 1]},
        "layers": {"_type": "randint", "_value": [1, 9]},
        "batch": {"_type": "choice", "_value": [32, 64, 128]},
        "optimizer": {"_type": "choice", "_value": ["adam", "sgd", "lion"]},
    },
}


def create(folder: Path, spec: dict, **facts: object) -> None:
    folder.mkdir(parents=True)
    known = {"id": folder.name, "uid": folder.name, "created": time.time(), "folder": str(folder), "state": "done"}
    writer.create(folder, known | {"spec": spec} | facts)


def search(folder: Path, trials: int) -> None:
    create(folder, load_stored(SPEC).to_store(), activeSeconds=trials)
    with writer.Writer(folder) as store:
        for n in range(WORKERS):
            store.save_lease(Lease(f"lease{n}", "local", f"gpu{n}", {}, state=LeaseState.RELEASED))
        for sequence in range(trials):
            add_trial(store, sequence, time.time() - trials + sequence)
        store.commit()


def add_trial(store: writer.Writer, sequence: int, ended: float) -> None:
    """One in twenty fails."""
    dice = random.Random(sequence)
    exponent, layers = dice.uniform(-5, -1), dice.randint(1, 8)
    params = {"lr": 10**exponent, "dropout": dice.random() / 2, "momentum": dice.uniform(0.5, 1), "layers": layers}
    params |= {"batch": dice.choice([32, 64, 128]), "optimizer": dice.choice(["adam", "sgd", "lion"])}
    metrics = {"loss": (exponent + 3) ** 2 / 4 + 1 / layers + dice.random() / 5, "latency": layers + dice.random()}
    trial = Trial(f"t{sequence}", sequence, params, State.SUCCEEDED, values=tuple(metrics.values()), metrics=metrics)
    trial = replace(trial, service="local", attempts=1, started=ended - dice.uniform(8, 15), ended=ended)
    if dice.random() < 0.05:
        reason = f"exited with code 1: out of memory: tried to allocate {dice.randint(1, 999)} MiB"
        trial = replace(trial, state=State.FAILED, reason=reason, values=None)
    store.add_trial(trial)
    store.update_trial(trial)
    n = sequence % WORKERS
    store.save_attempt(Attempt(sequence, trial.id, 1, f"lease{n}", f"gpu{n}", trial.started, ended, trial.state))
    for step in range(STEPS):
        store.add_measurements(trial, 0, 0, step, {"loss": metrics["loss"] + 2 / (step + 1)}, ended)
    store.add_measurements(trial, 0, 0, None, metrics, ended)


def log(folder: Path, sequence: int, megabytes: int, last_line: str) -> None:
    path = folder / layout.log(f"t{sequence}", 1, 0)
    path.parent.mkdir(parents=True)
    block = "".join(f"step {n}: loss 0.{n}".ljust(99) + "\n" for n in range(10_000)).encode()
    with path.open("wb") as file:
        file.writelines(itertools.repeat(block, megabytes))
        file.write(f"{last_line}\n".encode())


def suite(home: Path, name: str, nights: int, count: int) -> None:
    runs = [Run(name=f"model-{n}", entry=f"model-{n}", repeats=3) for n in range(count)]
    spec, dice = SuiteSpec(runs=runs, experiment_name=name).to_store(), random.Random(0)
    for night in range(1, nights + 1):
        fact = {"name": name, "channel": None, "date": f"2030-01-{night:02}", "backfill": False, "production": False}
        create(home / f"{name}-{night}", spec, suite=fact | {"against": None, "junit": None})
        with writer.Writer(home / f"{name}-{night}") as store:
            for sequence, (run, repeat) in enumerate(itertools.product(runs, range(3))):
                metrics = {"step_time_ms": dice.gauss(100, 1), "throughput": dice.gauss(500, 5)}
                trial = Trial(f"t{sequence}", sequence, {}, State.SUCCEEDED, repeat=repeat, tag=run.tag())
                trial = replace(trial, metrics=metrics, service="local", attempts=1, started=1.0, ended=2.0)
                store.add_trial(trial)
                store.update_trial(trial)
                store.add_measurements(trial, 0, 0, None, metrics, 2.0)
            store.commit()
