"""Times a workload's steps, and turns the times into figures. It knows no framework."""

from __future__ import annotations

import math
import statistics
import time
from typing import Any, Callable, NamedTuple, Protocol

from trialyard import trial
from trialyard.models.devices import Found, peak_tflops
from trialyard.models.errors import Refused

BATCHES = 4  # are made before the first step, kept on the device, and taken in turn
PERCENTILES = (50, 90, 95, 99)
SERIES = 100  # at most so many single steps are reported


class Workload(NamedTuple):
    """The counts are of one step, on all devices together."""

    step: Callable[[int], Any]  # starts that step; gives the loss if it trains
    samples: int
    flops: int = 0
    tokens: int = 0
    launches: int = 0
    trains: bool = False


class Runtime(Protocol):
    """A framework on its devices. Every rank makes the same calls."""

    found: Found
    version: str
    reports: bool  # true on one rank

    def workload(self, name: str, settings: dict[str, Any]) -> Workload: ...

    def wait(self, result: Any) -> None:
        """Returns when the device has finished the step."""

    def gather(self, values: list[float]) -> list[list[float]]:
        """Every rank's values."""

    def close(self) -> None: ...


def measure(runtime: Runtime, work: Workload, settings: dict[str, Any]) -> dict[str, float]:
    warmup, steps, duration = settings["warmup"], settings["steps"], settings["duration"]
    for index in range(warmup):
        runtime.wait(work.step(index))
    runtime.gather([0.0])  # so that the ranks start together
    times, dispatches, losses = [], [], []
    end = time.perf_counter() + duration
    for index in range(steps):
        start = time.perf_counter()
        result = work.step(warmup + index)
        dispatched = time.perf_counter()
        runtime.wait(result)
        times.append(time.perf_counter() - start)
        dispatches.append(dispatched - start)
        if work.trains:
            losses.append(float(result))
            if runtime.reports and (index + 1) % max(steps // 10, 1) == 0:
                trial.report(step=index + 1, loss=statistics.fmean(losses[-BATCHES:]))
        # A rank that stopped by its own clock would leave the others waiting for it.
        if duration and any(late for (late,) in runtime.gather([float(time.perf_counter() >= end)])):
            break

    peak = settings.get("peak_tflops") or peak_tflops(runtime.found.name, settings.get("precision", ""))
    by_rank = runtime.gather(times)
    results = figures(by_rank, work, runtime.found.number, peak)
    if work.launches:
        results["dispatch_us"] = 1e6 * statistics.fmean(_slowest(runtime.gather(dispatches))) / work.launches
    if work.trains:
        last = [loss for rank in runtime.gather(losses[-BATCHES:]) for loss in rank]
        if not all(map(math.isfinite, last)):
            raise Refused("the loss is not finite, so the training has diverged: lower lr, or use bf16 or fp32")
        results["loss"] = statistics.fmean(last)
    if runtime.reports:  # from these, `compare` tells a single run's noise
        for index in range(0, len(times), math.ceil(len(times) / SERIES)):
            one = figures([[rank[index]] for rank in by_rank], work, runtime.found.number, peak)
            trial.report({name: value for name, value in one.items() if "_ms_p" not in name}, step=index + 1)
    return results


def figures(seconds_by_rank: list[list[float]], work: Workload, devices: int, peak: float | None) -> dict[str, float]:
    seconds = sorted(_slowest(seconds_by_rank))
    mean = statistics.fmean(seconds)
    results = {"step_time_ms": 1e3 * mean}
    for percent in PERCENTILES:
        results[f"step_time_ms_p{percent}"] = 1e3 * seconds[math.ceil(percent * len(seconds) / 100) - 1]
    results["throughput"] = work.samples / mean
    if work.tokens:
        results["tokens_per_s"] = work.tokens / mean
    if work.launches:
        results["launch_us"] = 1e6 * mean / work.launches
    if work.flops:
        results["tflops"] = work.flops / mean / devices / 1e12
        if peak:
            results["mfu"] = results["tflops"] / peak
    return results


def _slowest(by_rank: list[list[float]]) -> list[float]:
    return [max(step) for step in zip(*by_rank)]
