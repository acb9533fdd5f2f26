"""The real runtime's threads."""

import math
import threading

import pytest

from trialyard.manager.events import JobCrashed, Notice
from trialyard.manager.runtime import Runtime


@pytest.fixture
def runtime():
    runtime = Runtime()
    yield runtime
    runtime.close()


def events(runtime, count):
    found = []
    while len(found) < count:
        found += runtime.next_events(60)
    return found


def threads(name):
    return [thread for thread in threading.enumerate() if thread.name == name]


def test_jobs_that_block_each_get_a_thread_and_leave_it_to_the_next_ones(runtime):
    executor, all_there = runtime.executor("blocking", math.inf), threading.Barrier(20)
    for _ in range(3):
        for _ in range(20):
            executor.submit(lambda: Notice(str(all_there.wait())))
        assert {event.text for event in events(runtime, 20)} == set(map(str, range(20)))
    started = threads("blocking")
    assert len(started) == 20
    executor.close()
    for thread in started:
        thread.join()


def test_one_thread_keeps_the_order_and_outlives_a_job_that_crashes(runtime):
    executor = runtime.executor("serial", 1)
    for job in (lambda: Notice("first"), lambda: 1 / 0, lambda: None, lambda: Notice("last")):
        executor.submit(job)
    first, crash, last = events(runtime, 3)
    assert (first.text, type(crash), last.text, len(threads("serial"))) == ("first", JobCrashed, "last", 1)
    executor.close()
