"""When a suite's runs are due. Nothing here waits: cron or Airflow does that."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from trialyard.spec.suite import Run
from trialyard.suites.suite import Suite

# Any two time zones differ by a multiple of this, so a cron in any zone that wakes so often meets every start.
WAKE_MINUTES = 15


@dataclass(frozen=True)
class Clock:
    cron: str
    zone: str

    def __str__(self) -> str:
        return f"{self.cron} {self.zone}"

    def starts(self, after: datetime) -> Iterator[datetime]:
        """The first of each date, on the zone's clocks. A time that they leap over moves to the end of the leap."""
        day = after.astimezone(ZoneInfo(self.zone)).date() - timedelta(1)
        while start := next(CronSim(self.cron, self._end_of(day)), None):
            if start.astimezone(UTC) > after:
                yield start
            day = start.date()

    def due(self, now: datetime) -> date | None:
        """The date of a start since the last waking. An earlier one was missed, and is not made up."""
        now = now.astimezone(UTC)
        start = next(self.starts(now - timedelta(minutes=WAKE_MINUTES)), None)
        return start.date() if start and start <= now else None

    def wakings(self) -> range:
        """The minutes of each hour at which to ask whether it is due."""
        return range(min(self._parsed().minutes) % WAKE_MINUTES, 60, WAKE_MINUTES)

    def is_daily_at_most(self) -> bool:
        return len(self._parsed().minutes) * len(self._parsed().hours) == 1

    def _parsed(self) -> CronSim:
        return CronSim(self.cron, datetime.min)

    def _end_of(self, day: date) -> datetime:
        return datetime.combine(day, time(23, 59, 59, fold=1), ZoneInfo(self.zone))


@dataclass(frozen=True)
class Slot:
    """The runs of one channel that start together."""

    channel: str | None
    clock: Clock
    runs: list[Run]


def slots(suite: Suite, runs: Sequence[Run]) -> list[Slot]:
    found: dict[tuple[str | None, Clock], list[Run]] = {}
    for run in runs:
        if schedule := suite.schedules.get(run.id):
            found.setdefault((run.channel, Clock(str(schedule.cron), schedule.time_zone)), []).append(run)
    return [Slot(channel, clock, members) for (channel, clock), members in found.items()]


def upcoming(some: Sequence[Slot], after: datetime, count: int) -> list[tuple[datetime, Slot]]:
    """The next `count` starts of each slot, in order."""
    each = [[(start, slot) for start in itertools.islice(slot.clock.starts(after), count)] for slot in some]
    return list(heapq.merge(*each, key=lambda pair: pair[0].timestamp()))
