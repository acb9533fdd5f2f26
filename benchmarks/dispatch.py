"""What dispatching costs: one-line trials under Trialyard, against `xargs` on the same script.

    python benchmarks/dispatch.py [--ssh] [--trials 1000] [--rounds 5]

Each round times the whole commands one after another, and the median of the rounds' ratios is reported.
`--ssh` adds a run through an OpenSSH server on loopback, and needs sshd and the `test` extra.
"""

import argparse
import compileall
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trialyard

CONCURRENCY = 2
SCRIPT = """import sys; print('trialyard: {"default": %s}' % (float(sys.argv[1]) ** 2))\n"""
TRIALYARD = str(Path(sys.executable).with_name("trialyard"))


def timed(argv: list[str], folder: Path, stdin: str = "") -> tuple[float, float]:
    """Seconds, and the peak memory of that process in MB."""
    (folder / "stdin").write_text(stdin)
    with (folder / "stdin").open() as source, (folder / "output").open("w") as output:
        began = time.perf_counter()
        process = subprocess.Popen(argv, cwd=folder, stdin=source, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(argv)} failed:\n{(folder / 'output').read_text()[-2000:]}")
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def experiment(folder: Path, name: str, service: dict[str, object], python: Path, trials: int) -> tuple[float, float]:
    config = {
        "trialCommand": f"{python} trial.py {{{{x}}}}",
        "trialCodeDirectory": "code",
        "searchSpace": {"x": {"_type": "uniform", "_value": [0, 1]}},
        "tuner": "Random",
        "maxTrialNumber": trials,
        "trialConcurrency": CONCURRENCY,
        "trainingService": service,
    }
    (folder / "experiment.json").write_text(json.dumps(config))
    result = timed([TRIALYARD, "run", "experiment.json", "--id", name, "--no-ui"], folder)
    exported = json.loads(subprocess.check_output([TRIALYARD, "export", name]))
    if sum(trial["value"] == trial["params"]["x"] ** 2 for trial in exported) != trials:
        sys.exit(f"{name}: a result is missing or wrong")
    return result


def ssh_service(folder: Path, stack: contextlib.ExitStack) -> dict[str, object]:
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.rigs.sshd import Sshd

    server = stack.enter_context(contextlib.closing(Sshd(folder / "sshd")))
    (folder / "ssh_config").write_text(f"UserKnownHostsFile {folder}/known_hosts\n")
    return dict(server.service({"pythonPath": sys.executable}, sshConfigFile=str(folder / "ssh_config")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--ssh", action="store_true")
    given = parser.parse_args()
    compileall.compile_dir(Path(trialyard.__file__).parent, quiet=1)  # as pip does, but not for an editable install
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder = Path(scratch)
        os.environ["TRIALYARD_HOME"] = str(folder / "home")
        (folder / "code").mkdir()
        (folder / "code/trial.py").write_text(SCRIPT)
        # An empty environment starts fastest, so it leaves the least room for overhead to hide in.
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        python = folder / "venv/bin/python"
        services: dict[str, dict[str, object]] = {"local": {"platform": "local"}}
        if given.ssh:
            services["ssh"] = ssh_service(folder, stack)

        values = "".join(f"{random.random()}\n" for _ in range(given.trials))
        bare: list[float] = []
        runs: dict[str, list[tuple[float, float]]] = {name: [] for name in services}
        for turn in range(given.rounds):
            bare.append(timed(["xargs", f"-P{CONCURRENCY}", "-n1", str(python), "code/trial.py"], folder, values)[0])
            for name, service in services.items():
                runs[name].append(experiment(folder, f"{name}-{turn}", service, python, given.trials))
        help_s = statistics.median(timed([TRIALYARD, "--help"], folder)[0] for _ in range(11))

    print(
        f"{given.trials} trials, {CONCURRENCY} at a time, on {os.cpu_count()} cores; medians of {given.rounds} rounds"
    )
    print(f"xargs   {statistics.median(bare):6.2f} s")
    for name, results in runs.items():
        seconds = [result[0] for result in results]
        ratios = [ours / theirs for ours, theirs in zip(seconds, bare, strict=True)]
        extra_ms = statistics.median(a - b for a, b in zip(seconds, bare, strict=True)) / given.trials * 1000
        print(
            f"{name:<7} {statistics.median(seconds):6.2f} s  {statistics.median(ratios):.2f} x xargs "
            f"({min(ratios):.2f} to {max(ratios):.2f})  {extra_ms:.2f} ms more per trial  "
            f"manager {max(result[1] for result in results):.0f} MB"
        )
    print(f"trialyard --help  {help_s:.3f} s")


if __name__ == "__main__":
    main()
