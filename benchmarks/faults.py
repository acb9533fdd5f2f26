"""The long fault run: python benchmarks/faults.py --faults 1000 --seed 1

It needs Linux, sshd and the `test` extra. docs/faults.md has the method. Exits with 1 if the oracle finds a problem.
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
from tests.yard import Yard


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--preload", action="store_true", help="fork the trials from a server, as `preload` does")
    parser.add_argument("--short", action="store_true", help="very short trials, on this machine alone")
    given = parser.parse_args()
    root = Path(tempfile.mkdtemp(prefix="trialyard-faults-"))
    print(f"Working in {root}, which stays if something goes wrong.", file=sys.stderr)
    yard = Yard(root)
    os.environ.update(TRIALYARD_HOME=str(yard.home), HOME=str(root))
    os.environ.pop("SSH_AUTH_SOCK", None)
    server, began = Sshd(root / "sshd"), time.monotonic()
    try:
        storm = Storm(yard, None if given.short else server, given.seed, given.preload)

        def show() -> None:
            if storm.counts.total() % 50 == 0:
                print(f"{storm.counts.total()} faults after {time.monotonic() - began:.0f} s", file=sys.stderr)

        storm.run(given.faults, show)
        problems, trials, runs = storm.problems(), yard.trials(), storm.journal.runs()
    finally:
        yard.close()
        server.close()
    print(f"Seed {given.seed}: {given.faults} faults in {time.monotonic() - began:.0f} s")
    rows = sorted(storm.counts.items())
    rows += [(f"trials on {name}", count) for name, count in Counter(trial["service"] for trial in trials).items()]
    rows += [("attempts run again", len(runs) - len(trials))]
    rows += [("reports compared", sum(len(trial["intermediate"]) + 1 for trial in trials))]
    found = Counter(problem.partition(":")[0] for problem in problems)
    rows += [(kind, found[kind]) for kind in ("lost", "doubled", "mispaired", "orphan")]
    print(*(f"  {name:<20}{count:>7}" for name, count in rows), *problems, sep="\n")
    if not problems:
        shutil.rmtree(root)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
