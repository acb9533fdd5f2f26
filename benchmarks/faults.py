"""The long fault run: python benchmarks/faults.py --faults 1000 --seed 1

It needs Linux, sshd and the `test` extra; with --simulated, only the extra.
docs/faults.md has the method. Exits with 1 if the oracle finds a problem.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.faults.storm import Storm
from tests.rigs.sshd import Sshd
from tests.simulation.storm import SimulatedStorm
from tests.yard import Yard

FAULTS_IN_AN_EXPERIMENT = 50


def simulated(faults: int, seed: int) -> tuple[Counter[str], list[str]]:
    """Many experiments, each on another mix of services."""
    counts, problems = Counter(), []
    for number, first in enumerate(range(0, faults, FAULTS_IN_AN_EXPERIMENT), 1000 * seed):
        with tempfile.TemporaryDirectory() as root:
            storm = SimulatedStorm(Path(root), number)
            storm.run_faults(min(FAULTS_IN_AN_EXPERIMENT, faults - first))
            counts.update(storm.counts, trials=len(storm.trials()))
            problems += [f"{problem} (experiment {number})" for problem in storm.problems()]
    return counts, problems


def real(faults: int, seed: int, short: bool, preload: bool) -> tuple[Counter[str], list[str]]:
    root = Path(tempfile.mkdtemp(prefix="trialyard-faults-"))
    print(f"Working in {root}, which stays if something goes wrong.", file=sys.stderr)
    yard = Yard(root)
    os.environ.update(TRIALYARD_HOME=str(yard.home), HOME=str(root))
    os.environ.pop("SSH_AUTH_SOCK", None)
    server = Sshd(root / "sshd")
    try:
        storm = Storm(yard, None if short else server, seed, preload)

        def show() -> None:
            if storm.counts.total() % 50 == 0:
                print(f"{storm.counts.total()} faults", file=sys.stderr)

        storm.run(faults, show)
        problems, trials, runs = storm.problems(), yard.trials(), storm.journal.runs()
    finally:
        yard.close()
        server.close()
    counts = storm.counts + Counter(f"trials on {trial['service']}" for trial in trials)
    counts["attempts run again"] = len(runs) - len(trials)
    counts["reports compared"] = sum(len(trial["intermediate"]) + 1 for trial in trials)
    if not problems:
        shutil.rmtree(root)
    return counts, problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--preload", action="store_true", help="fork the trials from a server, as `preload` does")
    parser.add_argument("--short", action="store_true", help="very short trials, on this machine alone")
    parser.add_argument("--simulated", action="store_true", help="on a simulated clock, with services in memory")
    given = parser.parse_args()
    began = time.monotonic()
    if given.simulated:
        counts, problems = simulated(given.faults, given.seed)
    else:
        counts, problems = real(given.faults, given.seed, given.short, given.preload)
    print(f"Seed {given.seed}: {given.faults} faults in {time.monotonic() - began:.0f} s")
    found = Counter(problem.partition(":")[0] for problem in problems)
    rows = sorted(counts.items()) + [(kind, found[kind]) for kind in ("lost", "doubled", "mispaired", "orphan")]
    print(*(f"  {name:<32}{count:>7}" for name, count in rows), *problems, sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
