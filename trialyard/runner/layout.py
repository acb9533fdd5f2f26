"""Where a trial's files are, below the experiment's folder on the manager and on every worker alike."""

from __future__ import annotations

CODE = "code"
REWRITTEN = "written/local"  # source files that local trials changed in a mirror


def mailbox(lease: str, node: int) -> str:
    return f"runners/{lease}-{node}"


def output(trial: str) -> str:
    return f"trials/{trial}/output"


def attempt_folder(trial: str, number: int, node: int) -> str:
    return f"trials/{trial}/attempt-{number}" + (f"-node-{node}" if node else "")


def log(trial: str, number: int, node: int) -> str:
    return attempt_folder(trial, number, node) + "/log"


def kept_code(name: str) -> str:
    """A copy of the source, for local trials."""
    return f"{CODE}/{name}"


def mirrors(mailbox: str) -> str:
    """Where a local runner mirrors the code directory after an edit."""
    return f"{mailbox}-mirrors"


def written(lease: str) -> str:
    """On the manager: what a lease's trials wrote beside the code."""
    return f"written/{lease}"


def written_index(lease: str) -> str:
    """On a worker: the list of those files."""
    return f"written/{lease}.json"
