"""What a callback tells the runner. Outside a trial, these functions do nothing.

A callback never gives a final result itself, as more fits or the script's own result may follow. The runner decides
what counts when the trial has ended: see `trialyard.runner.metrics.fits`.
"""

from __future__ import annotations

import contextlib
import os
from typing import Any, Mapping

from trialyard import trial

EVERY_ROUND_UP_TO = 1000


def in_trial() -> bool:
    return bool(os.environ.get("TRIALYARD_REPORTS"))


def numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Leaves out whatever else was logged, such as text or a score for each class."""
    found = {}
    for name, value in metrics.items():
        if name not in ("step", "epoch"):
            with contextlib.suppress(TypeError):
                found[name] = trial._number(name, value)
    return found


def with_epoch(values: dict[str, float], epoch: float) -> dict[str, float]:
    """Where `epoch` equals the step, stoppers know that steps are epochs, and compare trials at the same ones."""
    return {**values, "epoch": float(epoch)} if values else {}


def fit_began() -> None:
    _tell("began", {})


def point(step: float, values: dict[str, float]) -> None:
    """A point of the curve."""
    if values and in_trial():
        trial._send(values, step)


def kept(values: dict[str, float]) -> None:
    """The metrics of the model that a fit has kept, which need not be those of its last step."""
    _tell("kept", values)


def evaluated(values: dict[str, float]) -> None:
    """The metrics of an evaluation outside a fit."""
    _tell("evaluated", values)


def _tell(event: str, values: dict[str, float]) -> None:
    if in_trial():
        trial._append({"fit": event, "metrics": values})


def is_reported_round(number: int) -> bool:
    """Whether a boosting round is on the curve: every one up to 1,000, every tenth up to 10,000, and so on.

    Stoppers compare trials report by report, so this must not depend on how many rounds a trial has.
    """
    stride = 1
    while number > EVERY_ROUND_UP_TO * stride:
        stride *= 10
    return number % stride == 0
