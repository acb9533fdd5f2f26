"""What an experiment has used, and how long it has to go. Its manager works that out, and everything else shows it."""

from typing import Any, NamedTuple

from trialyard.spec.values import format_duration
from trialyard.store.reader import Reader

FACT = "usage"
HOUR_S = 3600


class Usage(NamedTuple):
    """In seconds, with the attempts that are still running."""

    machine_s: float = 0.0  # for which each node was held, however many trials it ran
    gpu_s: float = 0.0  # for which each GPU had a trial
    trial_s: float = 0.0  # the sum of all attempts' durations
    saved_s: float = 0.0  # how much longer the trials that were stopped early would have run
    left_s: float | None = None  # None if it cannot be known
    may_end_sooner: bool = False  # Something other than the budget may end the run, such as a target.

    @property
    def saved_share(self) -> float:
        """Of the time that the same trials would have taken without early stopping."""
        return self.saved_s / (self.saved_s + self.trial_s) if self.saved_s else 0.0

    def to_json(self) -> dict[str, Any]:
        return {
            "secondsLeft": None if self.left_s is None else round(self.left_s, 1),
            "mayEndSooner": self.may_end_sooner,
            "machineHours": round(self.machine_s / HOUR_S, 6),
            "gpuHours": round(self.gpu_s / HOUR_S, 6),
            "trialHours": round(self.trial_s / HOUR_S, 6),
            "savedHours": round(self.saved_s / HOUR_S, 6),
            "savedShare": round(self.saved_share, 4),
        }

    def left(self) -> str:
        """Such as "about 1h20m left". Like the other phrases, it is empty if there is nothing to say."""
        if self.left_s is None:
            return ""
        return f"{'up to ' * self.may_end_sooner}about {_roughly(self.left_s)} left"

    def used(self) -> str:
        """Such as "3.2 machine hours and 12.8 GPU hours"."""
        amounts = {"machine": self.machine_s, "GPU": self.gpu_s}
        return " and ".join(_amount(seconds, kind) for kind, seconds in amounts.items() if seconds >= 1)

    def saved(self) -> str:
        if self.saved_s < 1:
            return ""
        return f"about {_roughly(self.saved_s)} of trial time ({self.saved_share:.0%}) by stopping early"

    def spent(self) -> str:
        """What was used and what was saved, in one line."""
        return "; ".join(
            filter(None, [self.used() and f"used {self.used()}", self.saved() and f"saved {self.saved()}"])
        )


def usage_in(store: Reader) -> Usage | None:
    """As of a second ago, or of when its manager ended. None if no manager has recorded it."""
    fields = store.fact(FACT)
    if fields is None:
        return None
    usage = Usage(*fields)
    return usage if store.state() == "running" else usage._replace(left_s=None, may_end_sooner=False)


def _amount(seconds: float, kind: str) -> str:
    if seconds >= HOUR_S:
        return f"{seconds / HOUR_S:,.1f} {kind} hours"
    return f"{format_duration(round(seconds))} of {kind} time"


def _roughly(seconds: float) -> str:
    """An estimate shows no more digits than it has."""
    steps = ((60, 1), (300, 10), (2 * HOUR_S, 60), (24 * HOUR_S, 600))
    step = next((step for below, step in steps if seconds < below), HOUR_S)
    return format_duration(step * max(1, round(seconds / step)))
