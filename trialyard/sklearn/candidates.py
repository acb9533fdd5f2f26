"""Proposes the candidates of a SearchCV, and learns from their scores."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from trialyard.ask_and_tell import NothingToAsk, Search
from trialyard.errors import InputError
from trialyard.spec.distributions import Distribution, choice
from trialyard.spec.foreign_distributions import as_distribution, is_distribution
from trialyard.spec.records import Trial

FEW = 6  # This many numbers among other options are as soon learnt one by one.


class Candidates:
    """`asked` has the parameters of each candidate so far. A candidate's number is its index there."""

    def __init__(self, distributions: Mapping[str, Any] | Sequence[Mapping[str, Any]], seed: int) -> None:
        grids = [distributions] if isinstance(distributions, Mapping) else distributions
        if not grids or not all(isinstance(grid, Mapping) for grid in grids):
            raise InputError("give a dict of parameters, or a list of one or more such.", ("param_distributions",))
        self.asked: list[dict[str, Any]] = []
        self._grids = [{name: _Parameter(name, grid[name]) for name in sorted(grid)} for grid in grids]
        branches = [
            {"_name": str(index)} | {_key(name): parameter.searched for name, parameter in grid.items()}
            for index, grid in enumerate(self._grids)
        ]
        self._space = branches[0] if len(branches) == 1 else {"grid": choice(branches)}
        self._seed = seed
        self._scorers: list[str] = []  # those that lead the search. They are known once a candidate has scores.
        self._trials: list[Trial] = []
        self._failed: list[int] = []
        self._start(objectives=1)

    def ask(self, most: int) -> range:
        """The numbers of some new candidates. There are fewer than `most` only if the space is used up."""
        first = len(self.asked)
        for _ in range(most):
            try:
                self._trials.append(self._search.ask())
            except NothingToAsk:
                break
            params = self._trials[-1].params.get("grid", self._trials[-1].params)
            grid = self._grids[int(params["_name"])]
            self.asked.append({name: parameter.value(params[_key(name)]) for name, parameter in grid.items()})
        return range(first, len(self.asked))

    def tell(self, number: int, scores: Mapping[str, float]) -> None:
        """`scores` has the mean of each scorer that is to lead the search. It is empty if a fit failed."""
        # A scorer that gives nothing where others do, such as roc_auc for three classes, must not fail every candidate.
        if not self._scorers and (finite := [name for name, score in scores.items() if math.isfinite(score)]):
            self._scorers = finite
            if len(finite) > 1:
                self._start(objectives=len(finite))
        if self._scorers:
            self._search.tell(self._trials[number], [scores.get(name, math.nan) for name in self._scorers])
        else:
            self._failed.append(number)
            self._search.tell(self._trials[number], None)

    def _start(self, objectives: int) -> None:
        """Makes the search, and takes over the candidates so far. None of those has a result."""
        self._search = Search(
            self._space,
            mode="maximize",
            seed=self._seed,
            objective=[f"score_{index}" for index in range(objectives)],
            starting_points=[trial.params for trial in self._trials],
        )
        self._trials = [self._search.ask() for _ in self._trials]
        for number in self._failed:
            self._search.tell(self._trials[number], None)


class _Parameter:
    """To scikit-learn, whatever has no `rvs` is a list of options, and each option is passed on as it is.

    So an option that is not a number is searched by a label, and can never be read as a part of the space.
    """

    def __init__(self, name: str, given: Any) -> None:
        self._options: dict[str, Any] = {}  # by the repr of what is searched in their place
        try:
            self.searched = self._read(given)
        except InputError as error:
            raise InputError(error.message, ("param_distributions", name)) from None

    def value(self, searched: Any) -> Any:
        return self._options[repr(searched)] if self._options else searched

    def _read(self, given: Any) -> Distribution:
        if is_distribution(given) or hasattr(given, "rvs"):
            distribution = as_distribution(given)
            if distribution.type != "choice":
                return distribution
            given = distribution.value
        if isinstance(given, str | Mapping | Set) or not isinstance(given, Iterable):
            raise InputError(f"expected a list or a distribution, not {given!r:.60}. Put the options in a list.")
        options = list(given)
        labels = list(map(_label, options, range(len(options))))
        # 1 and 1.0 are two options, as in max_features, so a label is looked up by its text.
        self._options = dict(zip(map(repr, labels), options, strict=True))
        numbers = [label for label in labels if not isinstance(label, str)]
        if FEW < len(numbers) < len(labels):  # In [None, 1, 2, ..., 50], the numbers keep their order as a branch.
            return choice([choice(numbers), *(label for label in labels if isinstance(label, str))])
        return choice(labels)


def _label(option: Any, index: int) -> str | float:
    """A number stands for itself. Other plain options that are equal get the same text, and so count once."""
    option = option.item() if isinstance(option, np.generic) else option
    if type(option) in (int, float) and math.isfinite(option):
        number: float = option
        return number
    return repr(option) if option is None or type(option) in (bool, float, str) else f"option {index}"


def _key(name: str) -> str:
    """Keeps a parameter's name from meaning something in a search space, as `_name` does."""
    return f"param {name}"
