"""The manager's CPU time for a run, in a suite of 200 and in one of 5,000: python benchmarks/large_suites.py

docs/figures.md has the method.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ENTRY = "command: 'echo trialyard: {\\\"ms\\\": 1}'"
SHAPES = {
    "matrix": lambda size: f"entries:\n  a:\n    {ENTRY}\n    matrix: {{n: {list(range(size))}}}\n",
    "chain": lambda size: (
        f"{ENTRY}\nentries:\n  e0: {{}}\n" + "".join(f"  e{n}: {{needs: e{n - 1}}}\n" for n in range(1, size))
    ),
}


def cpu_s(shape: str, size: int, flags: list[str]) -> float:
    """Of the whole command. The runner and the trials are no children of it, and so are not counted."""
    with tempfile.TemporaryDirectory() as root:
        Path(root, "suite.yml").write_text(SHAPES[shape](size))
        argv = [sys.executable, "-m", "trialyard", "suite", "run", "suite.yml", "--no-ui", *flags]
        with tempfile.TemporaryFile() as log:
            env = {**os.environ, "TRIALYARD_HOME": f"{root}/.home"}
            _, status, usage = os.wait4(subprocess.Popen(argv, cwd=root, env=env, stdout=log, stderr=log).pid, 0)
            log.seek(0)
            assert status == 0, log.read()[-2000:].decode()
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs=2, default=[200, 5000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--against", action="store_true", help="judge it too; as a first night, it has three repeats")
    given = parser.parse_args()
    flags = ["--against", "last:5"] if given.against else []
    for shape in given.shapes:
        start_up_s = min(cpu_s(shape, 2, flags) for _ in range(3))
        small, large = (1000 * (cpu_s(shape, size, flags) - start_up_s) / (size - 2) for size in given.sizes)
        print(f"{shape}: {small:.2f} ms for a run, and {large:.2f} ms in the large suite: {large / small:.2f} times")


if __name__ == "__main__":
    main()
