"""What `preload` saves: short scikit-learn trials under Trialyard, against `xargs -P2` on the same script.

    python benchmarks/preload.py [--trials 100] [--rounds 1] [--tuner Random]

Whole commands are timed, from the start of `trialyard run` to its exit. Both sides get the same values of C, and
must give the same scores. `trialyard.tune` then runs the same model as a function.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trialyard

CONCURRENCY = 2
SPACE = {"C": {"_type": "loguniform", "_value": [0.01, 100]}}
MODULES = ["sklearn.datasets", "sklearn.model_selection", "sklearn.svm"]
MODEL = """import json, sys
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

def score(c):
    return cross_val_score(SVC(C=c), *load_iris(return_X_y=True), cv=5).mean()

"""
SCRIPT = MODEL + """c = float(sys.argv[1])\nprint("trialyard:", json.dumps({"default": score(c), "C": c}))\n"""
TUNE = MODEL + """import trialyard\ntrialyard.tune(lambda params: score(params["C"]), **json.loads(sys.argv[1]))\n"""
TRIALYARD = str(Path(sys.executable).with_name("trialyard"))


def timed(argv: list[str], stdin: str = "") -> tuple[float, str]:
    began = time.perf_counter()
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True)
    if done.returncode or "start cold in spite" in done.stderr:
        sys.exit(f"{' '.join(argv)} failed:\n{done.stderr[-2000:]}")
    return time.perf_counter() - began, done.stdout


def scores(name: str, trials: int) -> dict[float, float]:
    exported = json.loads(subprocess.check_output([TRIALYARD, "export", name]))
    if [trial["state"] for trial in exported] != ["succeeded"] * trials:
        sys.exit(f"{name}: a trial is missing or has failed")
    return {trial["params"]["C"]: trial["value"] for trial in exported}


def one_round(number: int, trials: int, tuner: str) -> dict[str, float]:
    config = {
        "trialCommand": f"{sys.executable} train.py {{{{C}}}}",
        "preload": MODULES,
        "searchSpace": SPACE,
        "tuner": tuner,
        "objective": {"mode": "maximize"},
        "maxTrialNumber": trials,
        "trialConcurrency": CONCURRENCY,
    }
    Path("experiment.json").write_text(json.dumps(config))
    warm_s, _ = timed([TRIALYARD, "run", "experiment.json", "--id", f"warm{number}", "--no-ui"])
    warm = scores(f"warm{number}", trials)

    values = "".join(f"{c!r}\n" for c in (list(warm) * trials)[:trials])  # a tuner may repeat a value
    bare_s, printed = timed(["xargs", f"-P{CONCURRENCY}", "-n1", sys.executable, "train.py"], values)
    rows = [json.loads(line.partition(":")[2]) for line in printed.splitlines()]
    if {row["C"]: row["default"] for row in rows} != warm:
        sys.exit("forked trials and fresh processes give different scores")

    arguments = {"space": SPACE, "trials": trials, "concurrency": CONCURRENCY, "mode": "maximize", "tuner": tuner}
    tune_s, _ = timed([sys.executable, "tune.py", json.dumps({**arguments, "id": f"tune{number}"})])
    scores(f"tune{number}", trials)
    return {f"xargs -P{CONCURRENCY}": bare_s, "trialyard run, with preload": warm_s, "trialyard.tune": tune_s}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--tuner", default="Random")
    given = parser.parse_args()
    compileall.compile_dir(Path(trialyard.__file__).parent, quiet=1)  # as pip does, but not for an editable install
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["TRIALYARD_HOME"] = os.path.join(scratch, "home")
        os.environ.pop("PYTHONUNBUFFERED", None)  # so that each line of `xargs` is written whole
        Path("train.py").write_text(SCRIPT)
        Path("tune.py").write_text(TUNE)
        timed([sys.executable, "train.py", "1"])  # so that neither side pays for a cold disk
        rounds = [one_round(number, given.trials, given.tuner) for number in range(given.rounds)]
    bare = next(iter(rounds[0]))
    print(f"{given.trials} trials, {CONCURRENCY} at a time, tuner {given.tuner}, median of {given.rounds} round(s)\n")
    print("| Command | Seconds | Times as fast as `xargs` |\n|---|---|---|")
    for name in rounds[0]:
        seconds = statistics.median(one[name] for one in rounds)
        print(f"| {name} | {seconds:.1f} | {statistics.median(one[bare] / one[name] for one in rounds):.1f} |")


if __name__ == "__main__":
    main()
