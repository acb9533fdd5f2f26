"""Stand-ins for SuperBench's `sb exec` and for a host's `docker` and `sudo`. Each is this file, under that name.

SuperBench is on no package index, and its benchmarks need GPUs. This `sb` keeps what Trialyard depends on: how the
config is read, where each rank's results go, their form, and an exit code of 0 whatever became of the benchmark.
"""

import argparse
import json
import os
import signal
import sys
from pathlib import Path

RANK_VARIABLES = ("PROC_RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")


class Host:
    """`path` is its PATH. Its container has a PATH and a home of its own."""

    def __init__(self, folder, sb=False, container=False, needs_sudo=False):
        self.folder, self.bin, self.container = folder, folder / "bin", folder / "sb-workspace"
        self.path = f"{self.bin}:{os.path.dirname(sys.executable)}:/usr/bin:/bin"
        for name in ("docker", "sudo", *["sb"] * sb):
            self._install(self.bin / name)
        if container:
            self._install(self.container / "bin" / "sb")
        if needs_sudo:
            (folder / "needs-sudo").touch()

    def calls(self):
        """What each `sb exec` was given."""
        file = self.folder / "calls"
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    def _install(self, program):
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{__file__}" "{self.folder}" {program.name} "$@"\n')
        program.chmod(0o755)


def sudo(host, _non_interactive, *command):
    os.execvpe(command[0], command, {"PATH": os.environ["PATH"], "SUDO_USER": "me"})


def docker(host, verb, *words):
    if (host / "needs-sudo").exists() and "SUDO_USER" not in os.environ:
        sys.exit("permission denied while trying to connect to the Docker daemon socket")
    if verb == "exec":
        parser = argparse.ArgumentParser()
        parser.add_argument("-i", action="store_true", required=True)
        parser.add_argument("-e", action="append", default=[])
        parser.add_argument("name")
        parser.add_argument("command", nargs=argparse.REMAINDER)
        given = parser.parse_args(words)
        if not (root := host / given.name).exists():
            sys.exit(f"Error response from daemon: No such container: {given.name}")
        env = {"HOME": str(root), "PATH": f"{root}/bin:{os.path.dirname(sys.executable)}:/usr/bin:/bin"}
        os.execvpe(given.command[0], given.command, env | dict(pair.split("=", 1) for pair in given.e))


def sb(host, *words):
    parser = argparse.ArgumentParser()
    parser.add_argument("verb", choices=["exec"])
    parser.add_argument("--output-dir", required=True)
    parser.add_argument("-c", required=True)
    given = parser.parse_args(words)
    config = json.loads(Path(given.c).read_text())["superbench"]
    name, entry = config["enable"], config["benchmarks"][config["enable"]]
    rank = next((int(os.environ[variable]) for variable in RANK_VARIABLES if os.environ.get(variable)), 0)
    hosts = Path(os.environ["SB_WORKSPACE"], "hostfile").read_text().splitlines()
    with (host / "calls").open("a") as file:
        file.write(json.dumps({"name": name, "rank": rank, "hosts": hosts, "env": dict(os.environ), **entry}) + "\n")

    records = []
    for model in entry.get("models", [None]):
        measured = measure(name.partition(":")[0], entry["parameters"], rank)
        full_name = f"{name}/{entry['frameworks'][0]}-{model}" if model else name
        records.append(measured and record(full_name, *measured))
    folder = Path(given.output_dir, "benchmarks", name, f"rank{rank}")
    folder.mkdir(parents=True)
    (folder / "results.json").write_text(json.dumps(records))


def record(name, code, values, reductions):
    result = {"return_code": [code]} | {metric: [value] for metric, value in values.items()}
    return {"name": name, "return_code": code, "result": result, "reduce_op": dict.fromkeys(result) | reductions}


def measure(benchmark, parameters, rank):
    """A return code, the metrics, and how some of them are reduced. None for an unknown benchmark."""
    if rank == parameters.get("failing_rank"):
        return 33, {}, {}
    if benchmark == "gemm-flops":
        return 0, {"fp32_flops": 100 + int(os.environ.get("CUDA_VISIBLE_DEVICES", 0))}, {}
    if benchmark == "kernel-launch":
        return 0, {"event_time": 0.005, "wall_time": 0.01}, {}
    if benchmark == "ib-loopback":
        return 0, {f"ib_write_bw_8388608:{os.environ['IB_DEVICES'].split(',')[rank]}": 24}, {}
    if benchmark.endswith("_models"):
        return 0, {"fp32_train_step_time": 10 + rank}, {"fp32_train_step_time": "max"}
    if benchmark == "nccl-bw":
        turn = f"{os.environ['SB_MODE_SERIAL_INDEX']}_{os.environ['SB_MODE_PARALLEL_INDEX']}"
        return 0, {f"allreduce_{turn}:8_busbw": 50} if os.environ["OMPI_COMM_WORLD_RANK"] == "0" else {}, {}
    if benchmark == "gpu-burn":  # It runs until it is told to end, and then gives what it has.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        print("burning", flush=True)
        signal.sigwait([signal.SIGTERM])
        return 124, {"gpu_0_pass": 1}, {}
    return None


if __name__ == "__main__":
    {"sb": sb, "docker": docker, "sudo": sudo}[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
