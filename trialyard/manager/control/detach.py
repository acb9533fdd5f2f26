"""Starts a manager for a caller that cannot be one itself, such as a server."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from trialyard.errors import InputError, TrialyardError
from trialyard.manager.provenance import environment
from trialyard.store.reader import Reader

# The arguments come through stdin, as a setting may hold a secret. The folder is also given so that `ps` shows it.
_MAIN = "import json, sys; from trialyard.cli.main import main; sys.exit(main(json.load(sys.stdin)))"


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
    flags = ["--detach", "--no-ui", *(f"--set={setting}" for setting in settings)]
    arguments = ["resume" if retry is None else "retry", *flags, "--", str(folder.absolute()), *(retry or ())]
    done = subprocess.run(
        [python, "-P", "-c", _MAIN, str(folder)],
        input=json.dumps(arguments),
        env=env,
        capture_output=True,
        errors="replace",
    )
    if done.returncode:
        text = done.stderr.partition("error: ")[2] or done.stderr or f"The manager exited with {done.returncode}."
        raise (InputError if done.returncode == InputError.exit_code else TrialyardError)(text.strip())
