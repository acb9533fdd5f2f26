"""Starts a manager for a caller that cannot be one itself, such as a server."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from trialyard.errors import InputError, TrialyardError


def resume(folder: Path, retry: Sequence[str] | None = None) -> None:
    """Returns once a detached manager has the experiment. It reads secrets from this process's environment.

    `retry` names trials to run again; an empty one means all that failed.
    """
    command = [sys.executable, "-P", "-m", "trialyard", "resume" if retry is None else "retry", "--detach", "--no-ui"]
    done = subprocess.run(
        [*command, "--", str(folder.absolute()), *(retry or ())],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    if done.returncode:
        text = done.stderr.partition("error: ")[2] or done.stderr or f"The manager exited with {done.returncode}."
        raise (InputError if done.returncode == InputError.exit_code else TrialyardError)(text.strip())
