"""A simulated clock, and a runtime for the manager that has no threads and never really waits."""

import heapq
import itertools
import random

from trialyard.manager.runtime import Runtime

EPOCH = 1_800_000_000.0


class Clock:
    """The time of the simulated world, with all that is to happen in it."""

    def __init__(self, seed=0):
        self.now = 0.0
        self.random = random.Random(seed)
        self._actions = []
        self._numbers = itertools.count()

    def wall_time(self):
        return EPOCH + self.now

    def at(self, time, action):
        heapq.heappush(self._actions, (time, next(self._numbers), action))

    def run_until(self, time, is_over=lambda: False):
        while self._actions and self._actions[0][0] <= time:
            due_at, _, action = heapq.heappop(self._actions)
            self.now = max(self.now, due_at)
            action()
            if is_over():
                return
        self.now = max(self.now, time)


class SimulatedRuntime(Runtime):
    """A job takes effect after a random delay, and its event arrives after another. So calls overtake each other."""

    def __init__(self, clock, latency_s):
        super().__init__()
        self.clock = clock
        self.latency_s = latency_s
        self.is_closed = False
        self._began_at = clock.now

    def wall_time(self):
        return self.clock.wall_time()

    def executor(self, name, max_threads):
        return SimulatedExecutor(self, is_serial=max_threads == 1)

    def sleep(self, seconds):
        """The manager's machine is suspended, while the world goes on."""
        self._began_at += seconds
        self.clock.now += seconds

    def close(self):
        self.is_closed = True
        return super().close()

    def _wait(self, timeout_s):
        if not self._inbox:
            self.clock.run_until(self.clock.now + timeout_s + 1e-6, is_over=lambda: bool(self._inbox))

    def _read_clock(self):
        self.now = self.clock.now - self._began_at


class SimulatedExecutor:
    def __init__(self, runtime, is_serial):
        self._runtime = runtime
        self._is_serial = is_serial

    def submit(self, job):
        def run():
            event = job()
            if event is not None and self._is_serial:
                self._runtime.post(event)
            elif event is not None:
                self._later(lambda: self._runtime.post(event))

        self._later(run)

    def close(self):
        pass

    def _later(self, action):
        """What a manager has not done by the time it ends is never done, as its threads end with it."""
        runtime, clock = self._runtime, self._runtime.clock
        delay_s = runtime.latency_s * (1 if self._is_serial else clock.random.expovariate(1))
        clock.at(clock.now + delay_s, lambda: runtime.is_closed or action())
