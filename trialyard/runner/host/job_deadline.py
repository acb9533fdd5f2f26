"""Keeps trials out of a job that would reach its time limit before they end."""

from __future__ import annotations

import contextlib
import math
import os
import time

from trialyard.runner.protocol import Ended, Start

ENDS_AT = "TRIALYARD_ENDS_AT"  # When the job ends, in Unix time by this machine's clock.
FRESH_S = 120.0  # A first trial that starts by then has had the whole job.
SLACK_S = 60.0  # Slurm's signals may come that much early


class JobDeadline:
    """Assumes that the runner has one trial at a time, and that all the experiment's jobs share its root."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._began = time.time()
        self._ends_at = float(os.environ.get(ENDS_AT) or math.inf)
        self._attempt: str | None = None  # The latest to be admitted.
        self._admitted = self._began
        self._fresh = True
        self._longest_s = 0.0

    def admits(self, order: Start) -> bool:
        """A trial that has outlasted one job gets a fresh one. Others are judged by the longest so far."""
        if order["attempt"] == self._attempt:  # It was admitted before, and has had to wait for something else.
            return True
        now = time.time()
        self._fresh = self._attempt is None and now - self._began < FRESH_S
        self._attempt, self._admitted = order["attempt"], now
        left_s = self._ends_at - now
        if self._fresh or left_s >= (order.get("limit") or math.inf):
            return True
        return left_s > 2 * self._longest_s and not os.path.exists(self._mark(order["attempt"]))

    def note_end(self, event: Ended) -> None:
        """Adds `jobEnded` to the event of an attempt that the job's time limit has ended."""
        now = time.time()
        self._longest_s = max(self._longest_s, now - self._admitted)
        if event["cause"] != "preempted" or now < self._ends_at - min(SLACK_S, (self._ends_at - self._began) / 20):
            return
        with contextlib.suppress(OSError), open(self._mark(event["attempt"]), "w"):
            pass
        event["jobEnded"] = "too short" if self._fresh else "used up"

    def _mark(self, attempt: str) -> str:
        return os.path.join(self._root, "trials", attempt.rpartition(".")[0], "outlasted-a-job")
