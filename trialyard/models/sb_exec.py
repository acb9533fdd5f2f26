"""One rank of one of SuperBench's own benchmarks: runs `sb exec`, and reports its results under their own names.

The one argument is JSON: the entry of SuperBench's file, with its `name`, cut down to one framework and one model.
SuperBench's older images have Python 3.8, so this file keeps to that.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from trialyard import trial

KILL_AFTER_S = 60  # for a benchmark that does not end when its timeout tells it to


def main(entry: dict[str, Any]) -> int:
    if not shutil.which("sb"):
        return _fail(127, f"`sb` is not on PATH on {socket.gethostname()}. Install SuperBench there, or use its image.")
    name, timeout = entry.pop("name"), entry.pop("timeout", None)
    workspace = Path(trial.output_dir(), f"node{os.environ.get('TRIALYARD_NODE', 0)}")
    workspace.mkdir(exist_ok=True)
    # A rank may run again, in a later round or a retry, and must never be given the results of its earlier run.
    folder = Path(tempfile.mkdtemp(prefix=f"rank{os.environ.get('TRIALYARD_RANK', 0)}-", dir=workspace))

    # Network benchmarks read the hosts from the workspace. All ranks write the file, each in one step.
    (folder / "hostfile").write_text("".join(f"{host}\n" for host in os.environ.get("TRIALYARD_HOSTS", "").split()))
    (folder / "hostfile").replace(workspace / "hostfile")
    config = {"enable": name, "monitor": {"enable": False}, "benchmarks": {name: {"enable": True, **entry}}}
    (folder / "sb.config.yaml").write_text(json.dumps({"superbench": config}, indent=2))

    command = ["sb", "exec", "--output-dir", str(folder), "-c", str(folder / "sb.config.yaml")]
    if timeout:
        command = ["timeout", "-k", str(KILL_AFTER_S), str(timeout), *command]
    # SuperBench gets this signal too. It then writes the results that it has, which are still to be reported.
    signal.signal(signal.SIGTERM, lambda *_: None)
    # Under MPI, the benchmark needs the descriptors that mpirun has left open.
    code = subprocess.call(command, cwd=workspace, env={**os.environ, "SB_WORKSPACE": str(workspace)}, close_fds=False)
    code = code if code >= 0 else 128 - code

    record = _record(folder)
    if record:
        _report(record)
        code = record["return_code"] or code  # `sb exec` exits with 0 when a benchmark fails.
    if timeout and code == 124:
        return _fail(code, f"{name} ran past its timeout of {timeout} seconds.")
    if not record:
        return _fail(code or 1, f"SuperBench gave no results for {name}. Its messages are in the log.")
    return (
        _fail(code, f"{name} ended with SuperBench's return code {code}. Its messages are in the log.") if code else 0
    )


def _record(folder: Path) -> dict[str, Any] | None:
    """SuperBench writes null for a benchmark that it lacks on this platform, and half a file if it is killed."""
    try:
        (file,) = folder.glob("benchmarks/*/rank*/results.json")
        (record,) = json.loads(file.read_text())
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def _report(record: dict[str, Any]) -> None:
    results = {metric: runs for metric, runs in record["result"].items() if metric != "return_code"}
    values: dict[str, Any] = {}
    # Our exit code is the return code. But a rank has one for all its rounds, and counts as lost if it is silent.
    if "SB_MODE_SERIAL_INDEX" in os.environ or not results:
        values["return_code"] = record["return_code"]
    for metric, runs in results.items():
        for number, value in enumerate(runs):
            name = f"{number}/{metric}" if len(runs) > 1 else metric
            values[name] = value
            # This says how the ranks of a node are merged. It is a fact about the node, and not a result.
            if reduction := record["reduce_op"].get(metric):
                values[f"node/reduce/{name}"] = reduction
    trial._send(values, step=None)


def _fail(code: int, reason: str) -> int:
    print(reason, file=sys.stderr)
    return code


if __name__ == "__main__":
    sys.exit(main(json.loads(sys.argv[1])))
