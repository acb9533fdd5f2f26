"""Brings the trials that are given as a warm start into the form that a search takes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from trialyard.spec.records import Trial
from trialyard.spec.search import Objective


def in_direction(trial: Trial, theirs: Sequence[Objective], ours: Sequence[Objective]) -> Trial:
    """Negates the values whose objective had the opposite direction, so that the better result stays the better."""
    if not trial.values:
        return trial
    parts = zip(trial.values, theirs, ours, strict=True)
    return replace(trial, values=tuple(value * before.sign * now.sign for value, before, now in parts))


def by_experiment(trials: Iterable[Trial]) -> list[list[Trial]]:
    """Takes apart one list of several experiments' trials.

    A `Search` puts its name in each trial's id. Otherwise the next experiment begins where a number comes again.
    """
    experiments: dict[object, list[Trial]] = {}
    numbers: set[int] = set()
    count = 0
    for trial in trials:
        named = re.fullmatch(r"([0-9a-f]{6})-\d+", trial.id)
        if not named:
            if trial.sequence in numbers:
                count, numbers = count + 1, set()
            numbers.add(trial.sequence)
        experiments.setdefault(named[1] if named else count, []).append(trial)
    return list(experiments.values())
