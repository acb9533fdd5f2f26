"""The manager's clock, timers and threads. Nothing else in the manager sleeps or starts a thread.

All state belongs to the thread that runs the loop. Whatever may block is given to an `Executor` as a job, and the job
returns an event for the loop. Tests replace this class with one that has a simulated clock.
"""

import contextlib
import heapq
import itertools
import queue
import selectors
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from trialyard.manager.events import Event, Interrupted, JobCrashed

ASLEEP_S = 2.0  # A longer gap between two looks at the clock means that the process was not running.
# A flood of reports must not keep the loop from committing, or from hearing a stop.
BATCH_SIZE = 200
BATCH_S = 0.1
GROW_AFTER_S = 0.01  # A pool gets more threads when its jobs take longer than this, so a burst of quick ones adds none.

Job = Callable[[], Event | None]


class Executor(Protocol):
    def submit(self, job: Job) -> None:
        """Never blocks. Jobs start in the order in which they were given."""

    def close(self) -> None:
        """Lets its threads end, once the jobs that it has are done."""


@dataclass(eq=False)
class Timer:
    due_at: float
    function: Callable[[], None] | None

    def cancel(self) -> None:
        self.function = None


class Runtime:
    def __init__(self) -> None:
        self.now = 0.0  # Seconds spent awake, so a laptop that sleeps uses up no budget and loses no worker.
        self._looked_at = time.monotonic()
        self._inbox: deque[Event] = deque()
        self._timers: list[tuple[float, int, Timer]] = []
        self._timer_numbers = itertools.count()
        self._selector = selectors.DefaultSelector()
        self._is_waiting = False
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)
        self.watch(self._wake_reader.fileno(), lambda: self._wake_reader.recv(4096))

    def wall_time(self) -> float:
        return time.time()

    def post(self, event: Event, wake: bool = True) -> None:
        """The only method that other threads and signal handlers may call. Without `wake`, it may wait for a tick."""
        self._inbox.append(event)
        if wake and self._is_waiting:
            self._is_waiting = False
            with contextlib.suppress(OSError):
                self._wake_writer.send(b".")

    def executor(self, name: str, max_threads: float) -> Executor:
        return _ThreadPool(name, max_threads, self)

    def call_later(self, delay_s: float, function: Callable[[], None]) -> Timer:
        timer = Timer(self.now + delay_s, function)
        heapq.heappush(self._timers, (timer.due_at, next(self._timer_numbers), timer))
        return timer

    def watch(self, fd: int, function: Callable[[], object]) -> None:
        """Calls `function` in the loop whenever there is something to read."""
        self._selector.register(fd, selectors.EVENT_READ, function)

    def unwatch(self, fd: int) -> None:
        self._selector.unregister(fd)

    def next_events(self, timeout_s: float) -> Iterator[Event]:
        """Waits for an event or a timer, runs the timers that are due, and gives a batch of events."""
        if self._timers:
            timeout_s = min(timeout_s, self._timers[0][0] - self.now)
        self._wait(max(timeout_s, 0))
        self._read_clock()
        while self._timers and self._timers[0][0] <= self.now:
            timer = heapq.heappop(self._timers)[2]
            if timer.function:
                timer.function()
        batch_ends_at = self.now + BATCH_S
        for _ in range(BATCH_SIZE):
            if not self._inbox or self.now > batch_ends_at:
                break
            yield self._inbox.popleft()
            self._read_clock()

    @contextlib.contextmanager
    def signals_posted(self) -> Iterator[None]:
        """Only the main thread can catch signals. In any other, the manager is stopped by a request."""
        has_come = False

        def caught(number: int, _: object) -> None:
            nonlocal has_come
            self.post(Interrupted(is_repeated=has_come and number == signal.SIGINT))
            has_come = True

        numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
        handlers = {number: signal.signal(number, caught) for number in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def close(self) -> list[Event]:
        """Gives the events that have not been handled."""
        self._selector.close()
        self._wake_reader.close()
        self._wake_writer.close()
        return list(self._inbox.copy())

    def _wait(self, timeout_s: float) -> None:
        self._is_waiting = True  # Set before the inbox is looked at, so that no event can slip in between.
        readable = self._selector.select(0 if self._inbox else timeout_s)
        self._is_waiting = False
        for key, _ in readable:
            key.data()

    def _read_clock(self) -> None:
        before, self._looked_at = self._looked_at, time.monotonic()
        if self._looked_at - before < ASLEEP_S:
            self.now += self._looked_at - before


class _ThreadPool:
    """Unlike the standard library's pool, it has daemon threads. A call that hangs cannot keep the process alive."""

    def __init__(self, name: str, max_threads: float, runtime: Runtime) -> None:
        self._name = name
        self._max_threads = max_threads
        self._runtime = runtime
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished_jobs = 0
        self._finished_lately = 0
        self._timer: Timer | None = None

    def submit(self, job: Job) -> None:
        with self._lock:
            self._unfinished_jobs += 1
        self._jobs.put(job)
        if not self._threads:
            self._start_thread()
        if self._timer is None:
            self._watch_backlog()

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)

    def _threads_lacking(self) -> int:
        return int(max(0, min(self._unfinished_jobs, self._max_threads) - self._threads))

    def _watch_backlog(self) -> None:
        self._finished_lately = 0
        self._timer = self._runtime.call_later(GROW_AFTER_S, self._grow) if self._threads_lacking() else None

    def _grow(self) -> None:
        """By one thread for each that has finished no job meanwhile, so at most to twice its size."""
        for _ in range(min(self._threads_lacking(), self._threads - self._finished_lately)):
            self._start_thread()
        self._watch_backlog()

    def _start_thread(self) -> None:
        self._threads += 1
        threading.Thread(target=self._work, name=self._name, daemon=True).start()

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                event = job()
            except BaseException as error:
                event = JobCrashed(error)
            # The count drops first, so that the job that follows from the event finds this thread free.
            with self._lock:
                self._unfinished_jobs -= 1
                self._finished_lately += 1
            if event is not None:
                self._runtime.post(event)


def error_of(function: Callable[..., object], *arguments: object) -> Exception | None:
    """Makes the call. A job hands its error to the loop as part of its event."""
    try:
        function(*arguments)
    except Exception as error:
        return error
    return None


def backoff_s(failures: int, longest_s: float = 30.0) -> float:
    return float(min(longest_s, 0.25 * 2 ** min(failures, 10)))
