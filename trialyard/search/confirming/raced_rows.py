"""Where the runs of `confirm` are among the rows of a ranking, and which of them count."""

import bisect
from collections.abc import Callable, Sequence

from trialyard.search.confirming.race import Race, latest_runs
from trialyard.spec.records import Trial
from trialyard.spec.search import SearchSpec


class RacedRows:
    """`sequences` has the number of each row's trial, in ascending order, and `load` gives the trials of some rows."""

    def __init__(
        self,
        spec: SearchSpec,
        runs: Sequence[Trial],
        sequences: Sequence[int],
        load: Callable[[Sequence[int]], list[Trial]],
    ) -> None:
        self._sequences = sequences
        self.race: Race | None = None  # the one that the ranking goes by
        self.fresh: set[int] = set()  # the rows of the runs by which a raced setting counts
        self.origins: dict[int, int] = {}  # by the row of each run, that of its setting in the search
        first_rows: dict[int | None, int] = {}  # They stand in for an origin that is not among the rows.
        for run in runs:
            row = self._row_of(run.sequence)
            first = first_rows.setdefault(run.confirms, row)
            self.origins[row] = next(iter(self._rows_of([run.confirms or 0])), first)
        if latest := latest_runs(spec, runs):
            numbers = sorted({run.confirms or 0 for run in latest})
            found = {origin.sequence: origin for origin in load(self._rows_of(numbers))}
            race = Race(spec, {number: found.get(number) for number in numbers}, latest)
            if race.counts:
                self.race = race
                raced = (one for one in race.entrants if one.results and not one.is_excluded)
                self.fresh = {self._row_of(run.sequence) for one in raced for run in one.runs}

    @property
    def leaders(self) -> list[int]:
        """The leading rows of the race's leaders, best first."""
        return [self._row_of(one.results[0].sequence) for one in self.race.leaders] if self.race else []

    @property
    def failing(self) -> list[int]:
        """The rows in the search of the settings whose fresh runs have all failed."""
        entrants = self.race.entrants if self.race else []
        return self._rows_of([one.number for one in entrants if not (one.results or one.is_stable)])

    def _row_of(self, sequence: int) -> int:
        return bisect.bisect_left(self._sequences, sequence)

    def _rows_of(self, numbers: Sequence[int]) -> list[int]:
        """Leaves out the trials that are not among the rows."""
        pairs = ((self._row_of(number), number) for number in numbers)
        return [row for row, number in pairs if row < len(self._sequences) and self._sequences[row] == number]
