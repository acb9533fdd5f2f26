"""How a manager's run ends."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ending:
    state: str  # done, stopped or failed
    reason: str
    left_behind: list[str]  # leases that could not be released
    signalled: bool = False
    has_more: bool = False  # a retry is done, and the rest of the experiment is still stopped


class Restart(Exception):
    """The manager has left, with its trials running, for another to take over at once."""


def headline(reason: str) -> str:
    """Without the error that is quoted below it."""
    return reason.split("\n")[0].removesuffix(" The first:")
