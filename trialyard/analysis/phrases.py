"""Values, parameters and counts as short text, which the command line and the Python API share."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from trialyard.analysis import means
from trialyard.spec.command import as_typed
from trialyard.spec.literals import as_text
from trialyard.spec.records import State, Trial
from trialyard.spec.search import SearchSpec
from trialyard.spec.space import flatten

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def inert(text: str) -> str:
    """Text from a trial must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def short(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.6g}" if isinstance(value, float) else inert(as_text(value)).replace("\n", "\\n")


def assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{short(name)}={'null' if v is None else short(v)}" for name, v in flatten(values).items())


def parameters(params: Mapping[str, Any]) -> str:
    """Like `assignments`, but 1, 1.0 and "1" differ, as they may be three options."""
    return assignments(
        {
            name: value if isinstance(value, float) and "." in short(value) else as_typed(value)
            for name, value in flatten(params).items()
        }
    )


def score(spec: SearchSpec, trial: Trial) -> str:
    pairs = zip(spec.objective, means.values(trial), strict=False)
    values = " ".join(f"{short(objective.metric)}={value}" for objective, value in pairs)
    return f"{values} (mean of {means.basis(trial.repeats)})" if trial.repeats else values


def tally(counts: Counter[State]) -> str:
    return ", ".join(f"{counts[state]} {state}" for state in State if counts[state]) or "no trials"
