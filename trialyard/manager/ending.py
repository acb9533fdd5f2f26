"""How a manager's run ends."""

from dataclasses import dataclass
from typing import NamedTuple


class Conclusion(NamedTuple):
    """The state that a run ends in, and why."""

    state: str  # It is done, stopped or failed.
    reason: str  # Its first line stands by itself. Further lines may quote an error.
    has_advice: bool = False  # The reason says how to go on.

    @property
    def summary(self) -> str:
        return self.reason.partition("\n")[0]


@dataclass(frozen=True)
class Ending:
    state: str
    reason: str
    left_behind: list[str]  # The leases that could not be released.
    signalled: bool = False
    has_more: bool = False  # A retry is done, and the rest of the experiment is still stopped.
    has_advice: bool = False


class Restart(Exception):
    """The manager has left, with its trials running, for another to take over at once."""
