"""Gives each report its place on the trial's curve, so that none overwrites or outranks a later one."""

from __future__ import annotations

from collections import defaultdict
from typing import Iterator, NamedTuple

from trialyard.runner.metrics.values import Values


class Placed(NamedTuple):
    rank: int
    step: float | None  # None for a final result
    values: Values
    was_final: bool = False  # These values were given as final before, and are now a point on the curve.


class Position:
    """How far one rank has come with one metric."""

    last: float | None = None  # The highest step on the curve.
    given: float | None = None  # The step that the trial gave last.
    offset: float = 0  # What is added to the trial's steps to give the curve's.

    @classmethod
    def after(cls, given: float, last: float) -> Position:
        """Where it stands once the trial's step `given` has become the curve's step `last`."""
        position = cls()
        position.given, position.last, position.offset = given, last, last - given
        return position

    def at(self, step: float) -> float:
        """A step that goes back begins a new fold or phase. One that is repeated overwrites its report."""
        if self.last is not None and step != self.given and step + self.offset <= self.last:
            self.offset = self.last if step > 0 else self.last + 1 - step
        self.given = step
        self.last = step + self.offset if self.last is None else max(self.last, step + self.offset)
        return step + self.offset

    def next(self) -> float:
        self.last = 0 if self.last is None else self.last + 1
        self.given = None
        return self.last


class Curves:
    """Gives steps to the reports of one source, as the order between two sources is not known.

    Each metric is followed by itself, since one may count batches while another counts epochs.
    """

    def __init__(self) -> None:
        self._positions: dict[tuple[int, str], Position] = defaultdict(Position)
        self._finals: dict[str, dict[int, float | str]] = {}  # The final results, by name and then by rank.
        self._unnumbered: set[str] = set()  # The names whose reports without a step have proved to be a curve.

    def place(self, rank: int, step: float | None, values: Values) -> Iterator[Placed]:
        """A result without a step is final until its rank gives another. From then on they are a curve."""
        by_step: dict[float | None, Values] = {}
        for name, value in values.items():
            position = self._positions[rank, name]
            if step is None and rank in self._finals.get(name, ()):
                self._unnumbered.add(name)
                for other, earlier in self._finals.pop(name).items():
                    yield Placed(other, self._positions[other, name].next(), {name: earlier}, was_final=True)
            if step is not None:
                by_step.setdefault(position.at(step), {})[name] = value
            elif name not in self._unnumbered:
                self._finals.setdefault(name, {})[rank] = value
                by_step.setdefault(None, {})[name] = value
            else:
                by_step.setdefault(position.next(), {})[name] = value
        for placed_step, placed_values in by_step.items():
            yield Placed(rank, placed_step, placed_values)
