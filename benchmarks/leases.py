"""What a lease costs the manager, with 1,000 and with 10,000 of them: python benchmarks/leases.py

The manager, its store and its tuner are real. The platform and its runners are in memory, in the same process, and
their work is counted too. docs/figures.md has the method.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.simulation.experiment import Simulation
from tests.simulation.runner import Plan
from trialyard.manager.runtime import Runtime
from trialyard.store.writer import Writer

TRIALS_FOR_EACH_PLACE = 2
TRIAL_S = 30.0
QUEUE_S = 5.0


class Measured(Simulation):
    open_store = Writer
    most_leases = most_threads = 0

    def progress(self, progress):
        self.most_leases = max(self.most_leases, len(self.cloud.jobs))
        self.most_threads = max(self.most_threads, threading.active_count())


def train(start):
    x = start["params"]["x"]
    return Plan(TRIAL_S, {"default": x}, [{"default": x / 2}] * 3)


def measure(places: int, real_time: bool, once: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as root:
        sim = Measured(Path(root), train, trialConcurrency=places, maxTrialNumber=TRIALS_FOR_EACH_PLACE * places)
        sim.cloud.queue_s, sim.cloud.place["once"] = QUEUE_S, once
        if real_time:
            sim.cloud.time = time.time
        began_cpu, began = time.process_time(), time.monotonic()
        ending = sim.run(runtime=Runtime() if real_time else None)
        cpu_s, wall_s = time.process_time() - began_cpu, time.monotonic() - began
        memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        assert ending.state == "done", ending
        assert all(trial.value == trial.params["x"] and trial.attempts == 1 for trial in sim.trials())
        sim.assert_nothing_left()
    return {
        "leases": sim.cloud.calls["acquire"],
        "at once": sim.most_leases,
        "CPU ms a lease": 1000 * cpu_s / sim.cloud.calls["acquire"],
        "peak MB": memory_mb,
        "threads": sim.most_threads,
        "wall s": wall_s,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--simulated-clock", action="store_true", help="in place of real time and threads")
    parser.add_argument("--once", action="store_true", help="a new lease for each trial")
    given = parser.parse_args()
    costs = []
    for size in given.sizes:
        with multiprocessing.get_context("spawn").Pool(1) as process:  # So that each size has its own peak memory.
            figures = process.apply(measure, (size, not given.simulated_clock, given.once))
        costs.append(figures["CPU ms a lease"])
        print(", ".join(f"{name}: {value:.5g}" for name, value in figures.items()), flush=True)
    print(f"CPU for a lease, the last size against the first: {costs[-1] / costs[0]:.2f}")


if __name__ == "__main__":
    main()
