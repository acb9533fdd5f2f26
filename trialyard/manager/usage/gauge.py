"""Gives a running manager its usage and its time left, and stores them for `status` and the dashboard."""

from trialyard.analysis.usage import FACT, Usage
from trialyard.manager.scheduler import Parts
from trialyard.manager.usage.meter import Meter
from trialyard.manager.usage.time_left import RECENT, Outlook, TimeLeft


class Gauge:
    def __init__(self, parts: Parts, meter: Meter) -> None:
        self.latest = Usage()
        self.time_left = TimeLeft(parts.store.following(parts.tracker.count - RECENT - 1))
        self._parts = parts
        self._meter = meter

    def read(self, outlook: Outlook | None) -> None:
        """It looks at the running trials, so it is called on a timer. Without an outlook, the end is unknown."""
        store, runtime, pool, tracker, _ = self._parts
        now = runtime.wall_time()
        starts = (entry.attempt.started for entry in tracker.placed.values() if entry.attempt)
        running_s = [max(0.0, now - started) for started in starts if started is not None]
        usage = self._meter.usage(pool.leases.values(), running_s)
        if outlook:
            outlook = outlook._replace(to_start=outlook.to_start + len(tracker) - len(running_s))
            left_s = self.time_left.estimate(runtime.now, usage.trial_s, running_s, outlook)
            usage = usage._replace(left_s=left_s, may_end_sooner=outlook.may_end_sooner and left_s is not None)
        self.latest = usage
        self._meter.save()
        store.set_facts(**{FACT: usage})
