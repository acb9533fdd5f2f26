"""Tells whether a plan would only repeat a complete trial.

Plans that differ may come to the same trial: one may have a parameter that is never asked for, and two positions may
give one integer. But an objective that gets the same answers asks the same questions, so that can be looked up.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from trialyard.optuna.parameter import Parameter, comparable


@dataclass(slots=True)
class Paths:
    """A tree of the questions that trials asked, with a branch for each answer."""

    _question: tuple[str, BaseDistribution] | None = None  # None where a trial asked no more
    _by_answer: dict[str, "Paths"] = field(default_factory=dict)

    def add(self, trial: FrozenTrial) -> None:
        node = self
        for name, distribution in trial.distributions.items():
            if distribution.single():
                continue
            if node._question and node._question[0] != name:  # The objective has been edited.
                node._by_answer.clear()
            node._question = name, distribution
            node = node._by_answer.setdefault(repr(comparable(trial.params[name])), Paths())

    def repeats(self, positions: Mapping[str, float], parameters: Mapping[str, Parameter]) -> bool:
        node: Paths | None = self
        while node and node._question:
            name, distribution = node._question
            if name not in positions:
                return False
            parameter = parameters[name]
            scale = parameter.scale(distribution) if parameter.relative else parameter.modelled
            node = node._by_answer.get(repr(comparable(scale.value(positions[name]))))
        return node is not None and node is not self
