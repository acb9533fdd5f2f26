"""One of a study's parameters, and how its values become the tuner's numbers and positions."""

import functools
import itertools
import math
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from trialyard.search.models.cube import Axis
from trialyard.spec.distributions import choice
from trialyard.spec.python_space import convert
from trialyard.spec.space import Choice, Space

# A range that changed this often in the latest trials is taken to follow from other parameters, and not from an edit.
CHANGES, LATEST = 3, 30


class _Scale:
    """One distribution as an axis of the tuner. `written` is its form in a file."""

    def __init__(self, distribution: Any) -> None:
        space = convert({"x": distribution}).space
        self.written = space["x"]
        self.domain = Space(space).dimensions[0].domain
        self.axis = Axis(self.domain)


class _Options(_Scale):
    def __init__(self, distribution: CategoricalDistribution) -> None:
        # Optuna cannot tell equal choices apart, such as 1 and True, so they count once.
        indices = sorted({int(distribution.to_internal_repr(one)) for one in distribution.choices})
        self._options = [distribution.choices[index] for index in indices]
        self._comparable = list(map(comparable, self._options))
        ordered = all(isinstance(one, int | float) and math.isfinite(one) for one in self._options)
        super().__init__(choice(self._options if ordered else map(str, indices)))

    def value(self, position: float) -> Any:
        return self._options[int(self.axis.value(position))]

    def number(self, value: Any) -> float | None:
        try:
            return self._comparable.index(comparable(value))
        except ValueError:
            return None


class _Numbers(_Scale):
    def __init__(self, distribution: FloatDistribution | IntDistribution) -> None:
        super().__init__(distribution)
        self._distribution = distribution

    def value(self, position: float) -> Any:
        number = self.axis.value(position)
        value = self.domain.options[int(number)] if isinstance(self.domain, Choice) else number
        return int(value) if isinstance(self._distribution, IntDistribution) else float(value)

    def number(self, value: Any) -> float | None:
        low, high, step = self._distribution.low, self._distribution.high, self._distribution.step
        try:
            number = self._distribution.to_internal_repr(value)
        except ValueError:  # It is NaN, or no number at all.
            return None
        if not low <= number <= high:
            return None
        return round((number - low) / (step or 1)) if isinstance(self.domain, Choice) else self.domain.snap(number)


_numbers = functools.lru_cache(maxsize=256)(_Numbers)
_SHARE = _numbers(FloatDistribution(0, 1))


class Parameter:
    """It is modelled in its latest range, and trials outside that are left out.

    But a range may follow from other parameters, as in `suggest_int("b", 0, a)`. Then it is `relative`: what is
    modelled is the position of the value within whichever range its trial had.
    """

    def __init__(self, distribution: BaseDistribution) -> None:
        self._distributions: dict[int, BaseDistribution] = {}  # by the trial's number, in the order seen
        self._latest = distribution
        self._scale = scale_of(distribution)
        self.relative = False

    def see(self, trial: int, distribution: BaseDistribution) -> None:
        self._distributions.setdefault(trial, distribution)

    def update(self) -> None:
        """Call after `see`, and before anything else."""
        recent = list(itertools.islice(reversed(self._distributions.values()), LATEST))
        if recent[0] != self._latest:
            self._latest, self._scale = recent[0], scale_of(recent[0])
        numeric = not any(isinstance(one, CategoricalDistribution) for one in recent)
        self.relative = numeric and sum(a != b for a, b in itertools.pairwise(recent)) >= CHANGES

    @property
    def modelled(self) -> _Options | _Numbers:
        return _SHARE if self.relative else self._scale

    def scale(self, distribution: BaseDistribution) -> _Options | _Numbers:
        return self._scale if distribution == self._latest else scale_of(distribution)

    def number(self, value: Any, distribution: BaseDistribution | None, planned: float | None) -> float | None:
        """The tuner's number for a trial's value, or None if that is out of range, or its range is not yet known."""
        if not self.relative:
            return self._scale.number(value)
        if distribution is None:
            return None
        own = self.scale(distribution)
        # Many positions give one integer. The model has to learn of the very one that it chose, or it would try again.
        if planned is not None and own.value(planned) == value:
            return planned
        number = own.number(value)
        return None if number is None else own.axis.position(number)


def scale_of(distribution: BaseDistribution) -> _Options | _Numbers:
    return _Options(distribution) if isinstance(distribution, CategoricalDistribution) else _numbers(distribution)


def comparable(value: Any) -> Any:
    """A journal storage gives back a list for a tuple. And a list finds a NaN only if it is the very same object."""
    if isinstance(value, list | tuple):
        return list(map(comparable, value))
    return math.nan if isinstance(value, float) and math.isnan(value) else value
