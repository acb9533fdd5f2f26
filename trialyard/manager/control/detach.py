"""Starts a manager for a caller that cannot be one itself, such as a server.

It uses only the documented command line, as the experiment's Python may have another version of Trialyard.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from trialyard.errors import InputError, TrialyardError
from trialyard.manager.provenance import environment
from trialyard.store.reader import Reader

OUTPUT = "manager.out"  # What a detached manager prints.


def resume(
    folder: Path, retry: Sequence[str] | None = None, settings: Sequence[str] = (), from_server: bool = False
) -> None:
    """Returns once a detached manager has the experiment.

    `retry` names trials to run again; an empty one means all that failed. `settings` are what `--set` takes.
    The manager gets this process's environment. A server's may be another experiment's, so `from_server` it gets
    the one that the experiment ran in.
    """
    python, env = sys.executable, dict(os.environ)
    if from_server:
        with Reader(folder) as store:
            python, env = environment.restored(store, env)
    command = [python, "-P", "-m", "trialyard", "resume" if retry is None else "retry", "--detach", "--no-ui"]
    if settings:  # They may hold a secret, so they go through stdin.
        command.append("--set=-")
    command += ["--", str(folder.absolute()), *(retry or ())]
    done = subprocess.run(command, input="\n".join(settings), env=env, capture_output=True, errors="replace")
    if done.returncode:
        kind = InputError if done.returncode == InputError.exit_code else TrialyardError
        raise kind(done.stderr.strip().removeprefix("error: ") or f"The manager exited with {done.returncode}.")
