"""The four labels that say whose a job is and when it expires. Together they are called its stamp.

With them, `cleanup --expired` finds abandoned jobs from any machine, without the experiment's folder.
"""

import getpass
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

_OWNER, _LEASE, _SINCE, _TTL = (f"trialyard-{name}" for name in ("owner", "lease", "since", "ttl"))


@dataclass(frozen=True)
class Stamp:
    owner: str  # The user who ran the experiment.
    lease: str
    since: int  # When it was made or last renewed, in seconds of Unix time.
    ttl_s: int

    @classmethod
    def now(cls, lease: str, ttl_s: float) -> Self:
        return cls(owner(), lease, int(time.time()), max(1, round(ttl_s)))

    @classmethod
    def read(cls, labels: Mapping[str, str]) -> Self | None:
        """None unless all the labels are there, since we must never touch a job that may be somebody else's."""
        try:
            return cls(labels[_OWNER], labels[_LEASE], int(labels[_SINCE]), int(labels[_TTL]))
        except (KeyError, TypeError, ValueError):
            return None

    def labels(self) -> dict[str, str]:
        """They have only lower-case letters, digits and hyphens, which every platform takes."""
        return {_OWNER: self.owner, _LEASE: self.lease, _SINCE: str(self.since), _TTL: str(self.ttl_s)}

    @property
    def left_s(self) -> float:
        """Below 0 once it has expired."""
        return self.since + self.ttl_s - time.time()


def job_name(lease: str) -> str:
    """A copy of a job has its labels too, so only a job with this name is the lease's."""
    return f"trialyard-{lease}"


def owner() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        name = ""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-") or "unknown"
