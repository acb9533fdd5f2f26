"""What a trial costs on Kubernetes, and how the load on the API server grows with the trials that run.

    .ci/kubernetes python benchmarks/kubernetes.py [--trials 200] [--rounds 3]

It uses the test cluster, with the rights of the shipped rbac.yaml. Calls are counted in the server's audit log.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path.remove(str(Path(__file__).resolve().parent))  # where this file would hide the client
sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.rigs.kubernetes.namespace import Namespace
from tests.yard import wait_for

TRIALYARD = str(Path(sys.executable).with_name("trialyard"))
ONE_LINE = """import sys; print('trialyard: {"default": %s}' % (float(sys.argv[1]) ** 2))\n"""
TALKATIVE = """import os, time
from trialyard import trial
open(os.path.join(os.environ["STAGE"], os.environ["TRIALYARD_TRIAL"]), "w").close()
for step in range(10**6):
    print(step); trial.report(0.5, step=step); time.sleep(1)
"""
WINDOW_S = 20


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder, self.stage = folder, folder / "stage"
        self.stage.mkdir()
        (folder / "code").mkdir()
        self.namespace = Namespace(folder, self.stage)
        self.service = self.namespace.service("kubernetes")
        os.environ.update(KUBECONFIG=str(self.namespace.kubeconfig), TRIALYARD_HOME=str(folder / "home"))

    def start(self, name: str, script: str, trials: int, workers: int, **keys: Any) -> subprocess.Popen[bytes]:
        (self.folder / "code" / "trial.py").write_text(script)
        config = {
            "trialCommand": "python3 trial.py {{x}}",
            "trialCodeDirectory": "code",
            "searchSpace": {"x": {"_type": "uniform", "_value": [0, 1]}},
            "tuner": "Random",
            "maxTrialNumber": trials,
            "trialConcurrency": workers,
            "env": {"STAGE": str(self.stage)},
            "trainingService": self.service | keys,
        }
        (self.folder / "experiment.json").write_text(json.dumps(config))
        argv = [TRIALYARD, "run", "experiment.json", "--id", name, "--no-ui"]
        return subprocess.Popen(argv, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def calls(self) -> int:
        return (
            (self.namespace.rig / "log" / "audit")
            .read_text()
            .count(f'"username":"system:serviceaccount:{self.namespace.name}:')
        )

    def whole_run(self, name: str, trials: int, reuse: bool) -> tuple[float, int]:
        """Seconds and calls, from the command's start until its pods are gone."""
        calls, began = self.calls(), time.perf_counter()
        code = self.start(name, ONE_LINE, trials, 2, reuseMode=reuse).wait()
        seconds = time.perf_counter() - began
        exported = json.loads(subprocess.check_output([TRIALYARD, "export", name]))
        if code or sum(trial["value"] == trial["params"]["x"] ** 2 for trial in exported) != trials:
            sys.exit(f"{name}: a result is missing or wrong")
        return seconds, self.calls() - calls

    def calls_while_running(self, trials: int) -> int:
        for file in self.stage.iterdir():
            file.unlink()
        run = self.start(f"running-{trials}", TALKATIVE, trials, trials)
        wait_for(lambda: len(list(self.stage.iterdir())) == trials)
        time.sleep(5)  # for each pod's log stream to be opened
        before = self.calls()
        time.sleep(WINDOW_S)
        calls = self.calls() - before
        run.terminate()
        run.wait()
        return calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if "TRIALYARD_TEST_CLUSTER" not in os.environ:
        sys.exit("Run it in the test cluster: .ci/kubernetes python benchmarks/kubernetes.py")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        runs = [bench.whole_run(f"reuse-{n}", given.trials, True) for n in range(given.rounds)]
        seconds, calls = (statistics.median(column) for column in zip(*runs, strict=True))
        each = ", ".join(f"{run[0]:.1f}" for run in runs)
        print(f"{given.trials} trials, 2 workers, reuseMode: {seconds:.1f} s ({each}), {calls} API calls", flush=True)
        seconds, calls = bench.whole_run("jobs", 10, False)
        print(f"10 trials, 2 at a time, a Job for each: {seconds:.1f} s, {calls} API calls", flush=True)
        for trials in (1, 4, 12):
            print(f"{trials} trials running: {bench.calls_while_running(trials)} API calls in {WINDOW_S} s", flush=True)


if __name__ == "__main__":
    main()
