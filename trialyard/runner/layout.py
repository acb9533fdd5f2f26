"""Where a trial's files are, below the experiment's folder on the manager and on every worker alike."""

from __future__ import annotations


def mailbox(lease: str, node: int) -> str:
    return f"runners/{lease}-{node}"


def output(trial: str) -> str:
    return f"trials/{trial}/output"


def attempt_folder(trial: str, number: int, node: int) -> str:
    return f"trials/{trial}/attempt-{number}" + (f"-node-{node}" if node else "")


def log(trial: str, number: int, node: int) -> str:
    return attempt_folder(trial, number, node) + "/log"
